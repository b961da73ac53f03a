"""Base classes for spouts and bolts that do their work on a separate thread.

Storm kills a worker if a component does not respond for 30 s, and compiling, planning or checkpointing can take longer.
So the main thread only exchanges messages with Storm. The workarounds for pystorm's bugs are all in this module.
"""

import logging
import os
import queue
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from typing import Any

from pystorm.component import Component
from streamparse import Bolt, Spout

from clicktide.core.errors import ClicktideError, StormError, format_error
from clicktide.storm.submission import load_submitted_pipeline
from clicktide.storm.wire import Frame
from clicktide.training.state_directory import StateDirectory

_EMIT_TIMEOUT_SECONDS = 0.02
_RECEIVE_TIMEOUT_SECONDS = 0.1
_MAX_RETRY_DELAY_SECONDS = 30
_SHUTDOWN_TIMEOUT_SECONDS = 20
_MAX_QUEUED_FRAMES = 64
_logger = logging.getLogger(__name__)


class _ThreadedComponent(Component):
    """A component whose `run_task` runs on its own thread.

    Attributes:
        stop_event: Set when the process must exit.
        task_index: This task's index among those of its component.
        task_count: The number of tasks of its component.
        topology_id: Storm's ID of this submission of the topology.
        pipeline: The submitted pipeline.
        state: The pipeline's state directory.
    """

    def __init__(self, **options: Any) -> None:
        # pystorm's redirection of stdout does not work on Python 3, and any print would break the protocol.
        # It keeps only the stream's buffer, which would be closed if the stream were garbage collected.
        self._protocol_stream = os.fdopen(os.dup(1), "w")
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        super().__init__(output_stream=self._protocol_stream, rdb_signal=None, **options)  # no debugger
        self.stop_event = threading.Event()
        self._task_thread = threading.Thread(target=self._run_with_retries, daemon=True)

    def run_task(self) -> None:
        """Do the component's work until `stop_event` is set. It is called again after a `ClicktideError`."""
        raise NotImplementedError

    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        """Start the task's thread. pystorm calls this with the topology's configuration and the task's context."""
        logging.getLogger("clicktide").setLevel(logging.INFO)
        logging.getLogger("bolts").setLevel(logging.INFO)
        logging.captureWarnings(True)  # Storm does not drain stderr
        task_ids = self._list_task_ids(self.component_name)
        self.task_index = task_ids.index(self.task_id)
        self.task_count = len(task_ids)
        self.topology_id = storm_conf["storm.id"]
        signal.signal(signal.SIGTERM, lambda *_: threading.Thread(target=self._exit, args=[0]).start())
        self._task_thread.start()

    def list_task_names(self, component: str) -> list[str]:
        """Return COMPONENT/INDEX for each task of `component`."""
        return [f"{component}/{index}" for index in range(len(self._list_task_ids(component)))]

    def _list_task_ids(self, component: str) -> list[int]:
        return sorted(int(task_id) for task_id, name in self.context["task->component"].items() if name == component)

    def _run_with_retries(self) -> None:
        """Report an expected error and retry with backoff. Exiting would restart every component of the worker."""
        for attempt in count():
            try:
                self._load_pipeline()
                self.run_task()
                return
            except (ClicktideError, OSError) as error:
                _logger.error("%s", format_error(error))
                self.send_message({"command": "error", "msg": format_error(error)})  # for Storm's UI
            except Exception:
                _logger.exception("%s failed.", self.component_name)
                os._exit(1)
            if self.stop_event.wait(min(2**attempt, _MAX_RETRY_DELAY_SECONDS)):
                return

    def _load_pipeline(self) -> None:
        self.pipeline = load_submitted_pipeline(self.storm_conf)
        self.state = StateDirectory.from_pipeline(self.pipeline)
        if not self.state.path.is_dir():
            raise StormError(
                f"The worker on {socket.gethostname()} cannot find the state directory {self.state.path}. "
                "It must exist, and every supervisor must mount it at that path."
            )

    def _exit(self, status_code: int) -> None:
        """Stop the task and exit, on SIGTERM or when the worker is gone. The Learner uses the time to checkpoint."""
        self.stop_event.set()
        self._task_thread.join(_SHUTDOWN_TIMEOUT_SECONDS)
        os._exit(status_code)


class ThreadedSpout(_ThreadedComponent, Spout):
    """A spout that emits the frames that its task sends. `options` go to pystorm.

    Tuples have IDs only so that Storm's pending limit protects its heap. A failed tuple is not replayed by itself.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._outgoing_frames: queue.Queue[Frame] = queue.Queue(_MAX_QUEUED_FRAMES)
        self._tuple_ids = count()

    def send_frame(self, frame: Frame) -> None:
        """Queue `frame` for emission. Block while the queue is full, unless the process is stopping."""
        while not self.stop_event.is_set():
            with suppress(queue.Full):
                self._outgoing_frames.put(frame, timeout=_EMIT_TIMEOUT_SECONDS)
                return

    def next_tuple(self) -> None:
        """Emit the next queued frame, if one arrives within a short timeout. Storm calls this in a loop."""
        with suppress(queue.Empty):
            frame = self._outgoing_frames.get(timeout=_EMIT_TIMEOUT_SECONDS)
            self.emit(list(frame), tup_id=next(self._tuple_ids))


class ThreadedBolt(_ThreadedComponent, Bolt):
    """A bolt that queues incoming frames for its task. `options` go to pystorm.

    Tuples are acknowledged on receipt. The spouts' `InFlightLimiter` bounds the length of the queue.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._incoming_frames: queue.SimpleQueue[Frame] = queue.SimpleQueue()

    def process(self, tup: Any) -> None:
        """Queue the frame in the tuple `tup`. Storm calls this for each tuple."""
        self._incoming_frames.put(Frame(*tup.values))

    def receive_frames(self) -> Iterator[list[Frame]]:
        """Yield each batch of new frames, or an empty one after a short timeout, until the process stops."""
        while not self.stop_event.is_set():
            frames = []
            with suppress(queue.Empty):
                frames.append(self._incoming_frames.get(timeout=_RECEIVE_TIMEOUT_SECONDS))
            yield frames + [self._incoming_frames.get() for _ in range(self._incoming_frames.qsize())]

    def send_frame(self, frame: Frame) -> None:
        """Emit `frame`, without anchoring it to an input tuple."""
        self.emit(list(frame), anchors=[])
