"""Real Storm and Kafka on this machine, for the tests, the benchmarks and experiments.

python scripts/cluster.py --fetch            download what they need
scripts/isolated python scripts/cluster.py   start both, and open a shell in which `sparse submit` reaches them
"""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import psutil
import yaml
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic

from clicktide.core.user_cache import get_user_cache_directory
from clicktide.storm.local.jars import STORM_VERSION, fetch_flux_jars, fetch_jars, fetch_storm_jars
from clicktide.storm.local.jvm import JvmProcess, find_free_port, start_zookeeper, wait_for_port

ROOT = Path(__file__).resolve().parent.parent
WHEEL_DIRECTORY = get_user_cache_directory() / "wheels"
FAST_STARTUP_OPTIONS = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")
DAEMON_PORTS = {"nimbus": 6627, "supervisor": 6628}
MAX_MESSAGE_BYTES = 8 << 20
WORKER_LOG4J_CONFIG = """<Configuration><Appenders>
<File name="log" fileName="${sys:workers.artifacts}/${sys:storm.id}/${sys:worker.port}/worker.log">
<PatternLayout pattern="%d %level %msg%n"/></File></Appenders>
<Loggers><Root level="info"><AppenderRef ref="log"/></Root></Loggers></Configuration>"""


def fetch_worker_jars():
    return fetch_jars(f"storm-worker-{STORM_VERSION}", [f"org.apache.storm:storm-client:{STORM_VERSION}"])


def fetch_kafka_jars():
    return fetch_jars("kafka-4.4.0", ["org.apache.kafka:kafka_2.13:4.4.0", "org.slf4j:slf4j-simple:1.7.36"])


def fetch_dependencies():
    """Download all that the cluster tests need, since they run without a network."""
    fetch_storm_jars()
    fetch_flux_jars()
    fetch_worker_jars()
    fetch_kafka_jars()
    subprocess.run(["lein", "deps"], cwd=ROOT, env=os.environ | {"LEIN_ROOT": "1"}, check=True)
    requirements = ROOT / "virtualenvs" / "ctr.txt"
    fetched_requirements = WHEEL_DIRECTORY / f"for-python-{sys.version_info.minor}.txt"
    if not fetched_requirements.exists() or fetched_requirements.read_text() != requirements.read_text():
        packages = ("-r", requirements, "pip", "setuptools==69.5.1")  # `sparse` installs the last two first
        command = [sys.executable, "-m", "pip", "wheel", "--quiet", "--wheel-dir", WHEEL_DIRECTORY, *packages]
        subprocess.run(command, check=True)
        shutil.copy(requirements, fetched_requirements)


def is_network_isolated():
    active_interfaces = [name for name, interface in psutil.net_if_stats().items() if interface.isup]
    return sys.platform == "linux" and active_interfaces == ["lo"]


class StormCluster:
    """ZooKeeper, Nimbus on its default port, and a supervisor with four slots. Their files are in `home`."""

    def __init__(self, home, environment=None):
        self.home = home
        self._environment = environment or {}
        self._resources = ExitStack()

    def __enter__(self):
        if not is_network_isolated():
            raise RuntimeError("Nimbus would be open to the network. Run this through scripts/isolated.")
        zookeeper_port = find_free_port()
        self._write_config(zookeeper_port)
        self._resources.enter_context(closing(start_zookeeper(fetch_storm_jars(), self.home, zookeeper_port)))
        wait_for_port(zookeeper_port, "ZooKeeper")
        for daemon, port in DAEMON_PORTS.items():
            self._start_daemon(daemon)
            wait_for_port(port, daemon)
        return self

    def __exit__(self, *_):
        self._resources.close()

    def read_worker_logs(self, topology):
        return "".join(path.read_text() for path in self.home.glob(f"logs/workers-artifacts/{topology}-*/*/worker.log"))

    def list_processes(self, topology):
        """Return (class name, process) for each worker JVM and Python component of `topology`."""
        processes = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                arguments = process.cmdline()
                is_worker = "org.apache.storm.daemon.worker.Worker" in arguments
                is_log_writer = "org.apache.storm.LogWriter" in arguments
                is_in_topology = any(argument.startswith(f"-Dstorm.id={topology}-") for argument in arguments)
                if is_worker and is_in_topology and not is_log_writer:
                    processes.append(("Worker", process))
                    processes += [("".join(child.cmdline()).split(".")[-1], child) for child in process.children()]
        return processes

    def _write_config(self, zookeeper_port):
        for name in ("conf", "log4j2", "logs"):
            (self.home / name).mkdir(parents=True)
        (self.home / "lib-worker").symlink_to(fetch_worker_jars())
        (self.home / "log4j2" / "worker.xml").write_text(WORKER_LOG4J_CONFIG)
        settings = {
            "storm.zookeeper.servers": ["127.0.0.1"],
            "storm.zookeeper.port": zookeeper_port,
            "nimbus.seeds": ["localhost"],
            "storm.local.hostname": "localhost",
            "storm.local.dir": str(self.home / "local"),
            "supervisor.slots.ports": [6700, 6701, 6702, 6703],
        }
        (self.home / "conf" / "storm.yaml").write_text(yaml.safe_dump(settings))

    def _start_daemon(self, daemon):
        search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        jvm = JvmProcess(
            [fetch_storm_jars() / "*", self.home / "conf"],
            *FAST_STARTUP_OPTIONS,
            f"-Dstorm.home={self.home}",
            f"-Dstorm.log.dir={self.home / 'logs'}",
            f"-Ddaemon.name={daemon}",
            f"org.apache.storm.daemon.{daemon}.{daemon.title()}",
            stdout=self._resources.enter_context((self.home / "logs" / f"{daemon}.out").open("w")),
            env=os.environ | {"PATH": search_path} | self._environment,
            cwd=self.home,
        )
        self._resources.enter_context(closing(jvm))


class KafkaBroker:
    """One broker that is its own controller. `sasl_address` is a second listener that requires a password."""

    USER = "reader"
    PASSWORD = "only-for-tests"

    def __init__(self, home):
        self._home = home
        self._config_path = home / "kafka.properties"
        self._port = find_free_port()
        self.address = f"127.0.0.1:{self._port}"
        self.sasl_address = f"127.0.0.1:{find_free_port()}"

    def __enter__(self):
        self._home.mkdir(parents=True)
        self._write_config()
        format_storage = [
            *("java", *FAST_STARTUP_OPTIONS, "-cp", fetch_kafka_jars() / "*", "kafka.tools.StorageTool", "format"),
            *("--cluster-id", "clicktide-test-clustrA", "--config", self._config_path),
        ]
        subprocess.run(format_storage, check=True, capture_output=True)
        self.start()
        self.admin = AdminClient({"bootstrap.servers": self.address, "log_level": 0})
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        with (self._home / "kafka.out").open("a") as log:
            self._jvm = JvmProcess([fetch_kafka_jars() / "*"], "-Xmx1g", "kafka.Kafka", self._config_path, stdout=log)
        wait_for_port(self._port, "Kafka")

    def stop(self):
        self._jvm.close()

    def build_sasl_settings(self, password):
        """Return the keys that a pipeline's `kafka` section needs for `sasl_address`."""
        client = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "PLAIN", "sasl.username": self.USER}
        return {"brokers": self.sasl_address, "client": client | {"sasl.password": password}}

    def create_topic(self, name, partition_count=1):
        self.admin.create_topics([NewTopic(name, partition_count)])[name].result()

    def create_producer(self, **settings):
        defaults = {
            "bootstrap.servers": self.address,
            "message.max.bytes": MAX_MESSAGE_BYTES,
            "log_level": 0,
            "linger.ms": 20,
            "enable.idempotence": True,
            "queue.buffering.max.messages": 0,
        }
        return Producer(defaults | settings)

    def _write_config(self):
        controller_address = f"127.0.0.1:{find_free_port()}"
        listeners = f"PLAINTEXT://{self.address},SASL_PLAINTEXT://{self.sasl_address}"
        login = f'org.apache.kafka.common.security.plain.PlainLoginModule required user_{self.USER}="{self.PASSWORD}";'
        settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{controller_address}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"{listeners},CONTROLLER://{controller_address}",
            "advertised.listeners": listeners,
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT",
            "sasl.enabled.mechanisms": "PLAIN",
            "listener.name.sasl_plaintext.plain.sasl.jaas.config": login,
            "log.dirs": self._home / "data",
            "message.max.bytes": MAX_MESSAGE_BYTES,
            "transaction.state.log.min.isr": 1,
        }
        for internal_topic in ("offsets.topic", "transaction.state.log"):
            settings |= {f"{internal_topic}.replication.factor": 1, f"{internal_topic}.num.partitions": 1}
        self._config_path.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))


def run_with_cluster(command):
    with (
        tempfile.TemporaryDirectory() as directory,
        StormCluster(Path(directory, "storm")) as storm,
        KafkaBroker(Path(directory, "kafka")) as kafka,
    ):
        print(f"Nimbus is on {socket.gethostname()}, Kafka on {kafka.address}, and the logs in {storm.home / 'logs'}.")
        subprocess.run(command, check=False)


if __name__ == "__main__":
    if sys.argv[1:] == ["--fetch"]:
        fetch_dependencies()
    else:
        run_with_cluster(sys.argv[1:] or [os.environ.get("SHELL", "sh")])
