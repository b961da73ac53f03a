"""A message arrives complete, or its loss is detected."""

import json

import numpy as np
import pytest

from clicktide.core.arrays import RaggedArray
from clicktide.core.record_batch import RecordBatch
from clicktide.core.stream_batch import StreamBatch
from clicktide.ingest.progress import ReadProgress
from clicktide.storage.codec import encode_msgpack
from clicktide.storm import wire
from clicktide.storm.wire import Frame, FrameLossError, Receiver, Sender

EPOCH = 5
WATERMARKS = [10, 20, 30]


@pytest.fixture(autouse=True)
def use_small_frames(monkeypatch):
    monkeypatch.setattr(wire, "FRAME_BYTES", 600)


def generate_batch(watermark):
    random = np.random.default_rng(watermark)
    rows = RecordBatch(
        second=np.full(50, watermark - 1, np.uint32),
        key=random.integers(0, 2**64, 50, np.uint64),
        fields=random.integers(0, 2**22, (50, 3), np.uint32),
        items=RaggedArray.from_lengths(np.full(50, 2), random.integers(0, 99, (100, 2), np.uint32)),
    )
    return StreamBatch(watermark, {"impressions": rows})


def generate_frames(epoch=EPOCH):
    """Return the frames of three messages from a new sender, after a round trip through JSON."""
    frames = []
    sender = Sender("impressions/0", 0, epoch, frames.append)
    for watermark in WATERMARKS:
        sender.send_batch(generate_batch(watermark), 7, [ReadProgress("impressions", latest_ms=watermark)])
    assert len(frames) >= 6
    values = [*frame for frame in frames]
    assert all(type(value) is str or (type(value) in (int, bool) and abs(value) < 2**63) for value in values)
    return [Frame(*json.loads(json.dumps(frame))) for frame in frames]


def encode_columns(batch):
    return {name: encode_msgpack(column) for name, column in batch["impressions"].columns.items()}


def test_messages_arrive_complete_and_other_epochs_are_dropped():
    receiver = Receiver(EPOCH)
    frames = generate_frames(EPOCH - 1) + generate_frames()
    messages = [*receiver.receive_messages([frame]) for frame in frames]
    assert [message.batch.watermark for message in messages] == WATERMARKS
    assert [message.progress_reports[0].latest_ms for message in messages] == WATERMARKS
    for message in messages:
        assert encode_columns(message.batch) == encode_columns(generate_batch(message.batch.watermark))


@pytest.mark.parametrize("lost_index", range(5))
def test_lost_frame_fails_every_later_receive(lost_index):
    receiver = Receiver(EPOCH)
    frames = generate_frames()
    del frames[lost_index]
    for received_frames in (frames, []):
        with pytest.raises(FrameLossError, match="from impressions/0"):
            receiver.receive_messages(received_frames)


def test_restarted_sender_is_detected_even_if_its_sequence_numbers_match():
    with pytest.raises(FrameLossError):
        Receiver(EPOCH).receive_messages(generate_frames()[:3] + generate_frames()[3:])
