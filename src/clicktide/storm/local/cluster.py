"""Storm's LocalCluster for `sparse run`: one JVM and a ZooKeeper on loopback, supervised until the job ends."""

import os
import queue
import re
import signal
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from clicktide.core.errors import StormError
from clicktide.storm.control import read_control_state
from clicktide.storm.local.jars import fetch_flux_jars, fetch_storm_jars
from clicktide.storm.local.jvm import JvmProcess, find_free_port, is_process_running, start_zookeeper, wait_for_port
from clicktide.storm.submission import LOG_PREFIX
from clicktide.training.state_directory import StateDirectory

_LOG4J_CONFIG = """<Configuration><Appenders><Console name="out">
<PatternLayout pattern="%level %enc{%msg %throwable{3}}{CRLF}%n" alwaysWriteExceptions="false"/>
</Console></Appenders><Loggers><Root level="info"><AppenderRef ref="out"/></Root></Loggers></Configuration>"""
_COMPONENT_LOG_PATTERN = re.compile(
    rf"(?P<level>\w+) ShellLog pid:(?P<pid>\d+), name:(?P<component>\S+) {LOG_PREFIX}(?P<message>.*)", re.DOTALL
)
# When a component dies in local mode, Storm logs these errors in a loop instead of exiting.
_COMPONENT_DEATH_PATTERN = re.compile(
    r"ERROR (?P<message>.*(Async loop died|Halting process|ShellBolt died|Error when launching|subprocess).*)",
    re.DOTALL,
)
_MAX_RUN_SECONDS = 10**9  # the maximum of a Java long overflows in Storm
_STOP_TIMEOUT_SECONDS = 30
_POLL_INTERVAL_SECONDS = 0.1


def run_local_cluster(
    jar_path: str, flux_path: str, work_directory: Path, state: StateDirectory, should_stop: Callable[[], bool]
) -> bool:
    """Run the topology, printing its components' log, and return whether it learned the logs to their end.

    Args:
        jar_path: The topology's jar.
        flux_path: The topology's definition for Flux.
        work_directory: An empty directory for Storm's files.
        state: The pipeline's state directory, in which the Learner reports that it has finished.
        should_stop: Polled. Once it returns True, the Learner checkpoints and publishes, and the cluster stops.

    Raises:
        StormError: Storm exited, a component died, or a component logged an error.
    """
    earlier_control = read_control_state(state)

    def is_finished() -> bool:
        control = read_control_state(state)
        return control is not None and control.is_finished and control != earlier_control

    zookeeper_port = find_free_port()
    with closing(start_zookeeper(fetch_storm_jars(), work_directory, zookeeper_port)):
        wait_for_port(zookeeper_port, "ZooKeeper")
        with closing(_start_storm(jar_path, flux_path, work_directory, zookeeper_port)) as storm:
            log = _StormLog(storm)
            log.start_reading()
            while not is_finished() and not should_stop():
                log.process_next_line()
            if not is_finished() and log.learner_pid:
                _stop_learner(log.learner_pid)
    return is_finished()


def _start_storm(jar_path: str, flux_path: str, work_directory: Path, zookeeper_port: int) -> JvmProcess:
    log4j_path = work_directory / "log4j2.xml"
    log4j_path.write_text(_LOG4J_CONFIG)
    properties = {
        "storm.jar": jar_path,
        "storm.local.sleeptime": _MAX_RUN_SECONDS,
        "storm.local.zookeeper": f"127.0.0.1:{zookeeper_port}",
        "storm.options": "storm.local.hostname=localhost",
        "log4j2.configurationFile": log4j_path,
        "java.io.tmpdir": work_directory,
    }
    return JvmProcess(
        [jar_path, fetch_storm_jars() / "*", fetch_flux_jars() / "*"],
        *(f"-D{key}={value}" for key, value in properties.items()),
        *("org.apache.storm.LocalCluster", "org.apache.storm.flux.Flux", "--no-splash", flux_path),
        cwd=work_directory,
        # A STORM_ variable could point Storm at a configured cluster.
        env={name: value for name, value in os.environ.items() if not name.startswith("STORM_")},
        stdout=subprocess.PIPE,
        errors="replace",
    )


def _stop_learner(pid: int) -> None:
    """Send SIGTERM, on which the Learner checkpoints and publishes, and wait for it to exit."""
    deadline = time.monotonic() + _STOP_TIMEOUT_SECONDS
    if is_process_running(pid):
        os.kill(pid, signal.SIGTERM)
    while is_process_running(pid) and time.monotonic() < deadline:
        time.sleep(_POLL_INTERVAL_SECONDS)


class _StormLog:
    """The output of the Storm JVM, which is its only report of failures."""

    def __init__(self, storm: JvmProcess) -> None:
        self.learner_pid: int | None = None
        self._output = storm.process.stdout or ()
        self._lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()  # None marks the end
        self._recent_lines: deque[str] = deque(maxlen=15)

    def start_reading(self) -> None:
        threading.Thread(target=self._read_lines, daemon=True).start()

    def process_next_line(self) -> None:
        """Wait briefly for a line. Print it if a component logged it, and raise `StormError` if it is a failure."""
        try:
            line = self._lines.get(timeout=_POLL_INTERVAL_SECONDS)
        except queue.Empty:
            return
        if line is None:
            raise StormError("Storm exited. The end of its log:\n" + "\n".join(self._recent_lines))
        self._recent_lines.append(line[:500])
        if record := _COMPONENT_LOG_PATTERN.match(line):
            if record["level"] == "ERROR":
                raise StormError(record["message"])
            if record["component"] == "learner":
                self.learner_pid = int(record["pid"])
            print(record["message"], flush=True)
        elif death := _COMPONENT_DEATH_PATTERN.match(line):
            raise StormError(f"A process of the topology died. Storm logged: {death['message'][:3000]}")

    def _read_lines(self) -> None:
        for line in self._output:
            self._lines.put(line.replace("\\n", "\n").rstrip())
        self._lines.put(None)
