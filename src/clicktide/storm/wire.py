"""Send batches as Storm tuples, with sequence numbers by which a receiver detects any loss.

Storm's multilang protocol is JSON. So a message is msgpack, compressed with Zstandard, split into frames, and encoded
as URL-safe base64.
"""

import base64
import secrets
import time
from collections.abc import Callable
from compression import zstd
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from clicktide.core.stream_batch import StreamBatch
from clicktide.ingest.progress import ReadProgress
from clicktide.storage.codec import decode_msgpack, encode_msgpack
from clicktide.storm.index_codec import EncodedIndices

FRAME_BYTES = 3 << 16  # 256 kB as base64. Storm's queues count tuples, so each must be small
KEEP_ALIVE_SECONDS = 1
_LOSS_REPORT = -1  # the sequence number of a frame that reports a loss upstream of its sender


class Frame(NamedTuple):
    """The fields of a tuple. Only strings, booleans and 64-bit integers survive serialization between workers.

    Attributes:
        shard: The index of the receiving task, on which tuples are grouped.
        sender: The name of the sending task and log.
        epoch: The epoch in which it was sent.
        incarnation_id: Distinguishes a sender from the one that it replaced, whose sequence numbers it repeats.
        sequence_number: Counts the sender's frames from 0.
        is_last: Whether it ends a message.
        payload: A part of the compressed message, in base64.
    """

    shard: int
    sender: str
    epoch: int
    incarnation_id: int
    sequence_number: int
    is_last: bool
    payload: str


TUPLE_FIELDS = list(Frame._fields)


class FrameLossError(Exception):
    """Frames were lost. Their rows can be recovered only by a rewind in a new epoch."""


@dataclass
class Message:
    """A received batch.

    Attributes:
        sender: The name of the sending task and log.
        batch: The rows, with the sender's watermark.
        min_watermark: When the epoch began, every objective had been labeled up to this second.
        progress_reports: The readers' reports for these rows.
    """

    sender: str
    batch: StreamBatch
    min_watermark: int
    progress_reports: list[ReadProgress]


class _EncodedMessage(Struct):
    batch: StreamBatch  # without its `fields` columns
    fields: dict[str, EncodedIndices | str]  # by table; a string names an earlier table with the same column
    min_watermark: int
    progress_reports: list[ReadProgress]


class Sender:
    """One task's link to one receiver, for one epoch.

    Args:
        name: Identifies the link at the receiver.
        shard: The index of the receiving task.
        epoch: The epoch.
        emit: Hands a frame to Storm.

    >>> frames = []
    >>> Sender("clicks/0", shard=0, epoch=7, emit=frames.append).send_batch(StreamBatch(60), 0, [])
    >>> [(message.sender, message.batch.watermark) for message in Receiver(epoch=7).receive_messages(frames)]
    [('clicks/0', 60)]
    """

    def __init__(self, name: str, shard: int, epoch: int, emit: Callable[[Frame], None]) -> None:
        self._emit = emit
        self._next_frame = Frame(shard, name, epoch, secrets.randbits(31), sequence_number=0, is_last=False, payload="")
        self._watermark = 0
        self._min_watermark = 0
        self._progress_reports: list[ReadProgress] = []
        self._last_send_time: float | None = None

    def send_batch(self, batch: StreamBatch, min_watermark: int, progress_reports: list[ReadProgress]) -> None:
        """Send the parts of a `Message`. If they hold nothing new, send only a keep-alive, and only if one is due."""
        is_unchanged = batch.watermark == self._watermark and progress_reports == self._progress_reports
        if is_unchanged and not len(batch):
            self.send_keep_alive()
            return
        self._watermark = batch.watermark
        self._min_watermark = min_watermark
        self._progress_reports = progress_reports
        other_columns = StreamBatch(batch.watermark, {name: rows.drop("fields") for name, rows in batch.tables.items()})
        self._send_message(_EncodedMessage(other_columns, _encode_fields(batch), min_watermark, progress_reports))

    def send_keep_alive(self) -> None:
        """Send an empty message if the link has been idle. Otherwise the loss of its last frame would go undetected."""
        if self._is_keep_alive_due():
            self._send_message(_EncodedMessage(StreamBatch(self._watermark), {}, self._min_watermark, []))

    def report_frame_loss(self) -> None:
        """Make the receiver raise `FrameLossError`. Repeated calls resend the report at the keep-alive interval."""
        if self._next_frame.sequence_number != _LOSS_REPORT or self._is_keep_alive_due():
            self._next_frame = self._next_frame._replace(sequence_number=_LOSS_REPORT)
            self._last_send_time = time.monotonic()
            self._emit(self._next_frame)

    def _is_keep_alive_due(self) -> bool:
        return self._last_send_time is None or time.monotonic() - self._last_send_time >= KEEP_ALIVE_SECONDS

    def _send_message(self, message: _EncodedMessage) -> None:
        data = memoryview(zstd.compress(encode_msgpack(message), level=1))
        for start in range(0, len(data), FRAME_BYTES):
            end = start + FRAME_BYTES
            payload = base64.urlsafe_b64encode(data[start:end]).decode()
            self._emit(self._next_frame._replace(is_last=end >= len(data), payload=payload))
            self._next_frame = self._next_frame._replace(sequence_number=self._next_frame.sequence_number + 1)
        self._last_send_time = time.monotonic()


class Receiver:
    """All of one task's incoming links, for the epoch `epoch`. See `Sender` for an example."""

    def __init__(self, epoch: int) -> None:
        self._epoch = epoch
        self._loss_description = ""
        self._expected_frames: dict[str, tuple[int, int]] = {}  # by sender: its incarnation and next sequence number
        self._partial_messages: dict[str, list[bytes]] = {}

    def receive_messages(self, frames: list[Frame]) -> list[Message]:
        """Return the messages that `frames` complete. Frames of other epochs are dropped.

        Raises:
            FrameLossError: A frame is missing, now or in any earlier call.
        """
        messages = []
        for frame in frames:
            if frame.epoch != self._epoch or self._loss_description:
                continue
            expected = self._expected_frames.get(frame.sender, (frame.incarnation_id, 0))
            if (frame.incarnation_id, frame.sequence_number) != expected:
                direction = "to" if frame.sequence_number == _LOSS_REPORT else "from"
                self._loss_description = f"Tuples {direction} {frame.sender} were lost"
                continue
            self._expected_frames[frame.sender] = frame.incarnation_id, frame.sequence_number + 1
            self._partial_messages.setdefault(frame.sender, []).append(base64.urlsafe_b64decode(frame.payload))
            if frame.is_last:
                messages.append(_decode_message(frame.sender, b"".join(self._partial_messages.pop(frame.sender))))
        if self._loss_description:
            raise FrameLossError(self._loss_description)
        return messages


def _encode_fields(batch: StreamBatch) -> dict[str, EncodedIndices | str]:
    encoded: dict[str, EncodedIndices | str] = {}
    for name, rows in batch.tables.items():
        if "fields" in rows.columns:  # objectives with the same `wait` label the same impressions
            equal_tables = (other for other in encoded if np.array_equal(batch[other]["fields"], rows["fields"]))
            encoded[name] = next(equal_tables, None) or EncodedIndices.encode(rows["fields"])
    return encoded


def _decode_message(sender: str, data: bytes) -> Message:
    message = decode_msgpack(zstd.decompress(data), _EncodedMessage)
    tables = message.batch.tables
    for name, encoded in message.fields.items():
        fields = tables[encoded]["fields"] if isinstance(encoded, str) else encoded.decode()
        tables[name] = tables[name].assign(fields=fields)
    return Message(sender, message.batch, message.min_watermark, message.progress_reports)
