"""Start long-running `clicktide` commands, and send requests to `clicktide serve`."""

import json
import subprocess
import threading
import urllib.error
import urllib.request
from contextlib import contextmanager

from fake_publisher import ROWS
from support import CLI_COMMAND


@contextmanager
def start_cli(*arguments, **options):
    """Yield the process of a command, and kill it when the block ends."""
    with subprocess.Popen([*CLI_COMMAND, *map(str, arguments)], **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def start_server(models):
    """Serve `models` on a free loopback port, and yield an `HttpClient` for it."""
    with start_cli("serve", models, "--port", 0, stderr=subprocess.PIPE, text=True) as server:
        line = server.stderr.readline()
        assert "http://127.0.0.1:" in line, line + server.stderr.read()
        yield HttpClient(line.split()[-1])


class HttpClient:
    def __init__(self, url):
        self.url = url

    def request(self, path, body=None):
        """GET `path`, or POST `body` to it, and return the status code and the decoded response."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        try:
            with urllib.request.urlopen(self.url + path, data) as response:
                text = response.read().decode()
                return response.status, json.loads(text) if text.startswith("{") else text
        except urllib.error.HTTPError as error:
            return error.code, json.load(error)

    def get_version(self):
        return self.request("/health")[1]["version"]

    @contextmanager
    def send_continuous_requests(self):
        """Yield the list of responses to /predict, which grows until the block ends."""
        responses = []
        stop = threading.Event()

        def send_requests():
            while not stop.is_set():
                try:
                    responses.append(self.request("/predict", {"rows": ROWS}))
                except OSError as error:
                    responses.append((0, error))

        thread = threading.Thread(target=send_requests)
        thread.start()
        try:
            yield responses
        finally:
            stop.set()
            thread.join()
