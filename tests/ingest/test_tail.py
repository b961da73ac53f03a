"""The timeouts of a live partition."""

from types import SimpleNamespace

import numpy as np
import pytest

from clicktide.ingest.offsets import PartitionOffsets
from clicktide.ingest.tail import PartitionTail
from fake_clock import FakeClock


@pytest.mark.parametrize("has_open_transaction", [False, True])
def test_drained_partition_becomes_idle_unless_a_transaction_is_open(has_open_transaction):
    clock = FakeClock()
    partition = SimpleNamespace(get_size=lambda: 80, close=lambda: None, has_open_transaction=has_open_transaction)
    tail = PartitionTail(partition, PartitionOffsets("clicks", end=0, next_line=1), clock)
    tail.record_block(80, np.array([4000]))
    tail.mark_drained()
    clock.advance(1)
    assert tail.is_active
    clock.advance(1)
    assert tail.is_active == has_open_transaction
    assert not tail.is_blocked
    clock.advance(28)
    tail.refresh_size()
    assert tail.is_blocked == has_open_transaction
