"""Start Java processes that cannot outlive their parent."""

import os
import socket
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from clicktide.core.errors import StormError

# This shell kills its process group when its standard input closes, which happens however the parent exits.
_WATCHDOG_SCRIPT = '"$@" & exec >&- 2>&-; read _; kill -KILL 0'
_ZOOKEEPER_MAIN_CLASS = "org.apache.storm.shade.org.apache.zookeeper.server.ZooKeeperServerMain"
_EXIT_TIMEOUT_SECONDS = 2


class JvmProcess:
    """A running JVM, in a process group of its own.

    Args:
        classpath: Its class path.
        arguments: The JVM's options, the main class and that class's arguments.
        popen_options: Options for `subprocess.Popen`. Standard error is merged into standard output.
    """

    def __init__(self, classpath: Sequence[Path | str], *arguments: object, **popen_options: Any) -> None:
        command = ["java", "-cp", os.pathsep.join(map(str, classpath)), *map(str, arguments)]
        self.process = subprocess.Popen(
            ["sh", "-c", _WATCHDOG_SCRIPT, "sh", *command],
            stdin=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            **popen_options,
        )

    def close(self) -> None:
        """Kill the JVM and every process that it started, and wait for them to exit."""
        assert self.process.stdin
        self.process.stdin.close()
        self.process.wait()
        deadline = time.monotonic() + _EXIT_TIMEOUT_SECONDS
        with suppress(ProcessLookupError, PermissionError):
            while time.monotonic() < deadline:
                os.killpg(self.process.pid, 0)
                time.sleep(0.02)


def find_free_port() -> int:
    """Return a loopback TCP port that is unused at the moment."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def wait_for_port(port: int, server_name: str, timeout_seconds: float = 90) -> None:
    """Wait until `server_name` accepts connections on loopback `port`. Raises `StormError` after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.1)
    raise StormError(f"{server_name} did not listen on port {port} within {timeout_seconds:g} s.")


def start_zookeeper(jar_directory: Path, data_directory: Path, port: int) -> JvmProcess:
    """Start Storm's ZooKeeper from `jar_directory`, with its files in `data_directory`, on loopback `port`.

    The one that Storm would start by itself listens on every interface.
    """
    settings = {
        "dataDir": data_directory / "zookeeper",
        "clientPort": port,
        "clientPortAddress": "127.0.0.1",
        "admin.enableServer": "false",
        "forceSync": "no",
    }
    config_path = data_directory / "zoo.cfg"
    config_path.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    arguments = ("-Xmx256m", "-XX:TieredStopAtLevel=1", _ZOOKEEPER_MAIN_CLASS, config_path)
    return JvmProcess([jar_directory / "*"], *arguments, stdout=subprocess.DEVNULL, cwd=data_directory)


def is_process_running(pid: int) -> bool:
    """Return whether a process of this user has the ID `pid`.

    >>> is_process_running(os.getpid())
    True
    """
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True
