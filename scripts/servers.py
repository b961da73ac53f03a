"""Servers on loopback that can be stopped and restarted."""

import subprocess

from clicktide.storm.local.jvm import find_free_port, wait_for_port


class Server:
    """Runs `command`, which listens on `port`, for the duration of a `with` block."""

    def __init__(self, port, *command):
        self.port = port
        self._command = [str(argument) for argument in command]

    def start(self):
        self._process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        wait_for_port(self.port, self._command[0])

    def stop(self):
        self._process.kill()
        self._process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()


def create_redis_server(directory, *options):
    port = find_free_port()
    return Server(
        port, "redis-server", "--bind", "127.0.0.1", "--port", port, "--dir", directory, "--save", "", *options
    )
