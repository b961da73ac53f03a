import pytest

from clicktide import LockedError
from clicktide.core.watermarks import ResumePoint
from clicktide.storm.control import ControlChannel, EpochPlan
from clicktide.training.state_directory import StateDirectory


def test_superseded_learner_is_fenced(tmp_path):
    old_channel = ControlChannel(StateDirectory(tmp_path), "old")
    new_channel = ControlChannel(StateDirectory(tmp_path), "new")
    old_epoch = old_channel.claim_epoch(EpochPlan(ResumePoint(), {}))
    new_epoch = new_channel.claim_epoch(EpochPlan(ResumePoint(9), {}))
    new_channel.write_progress(new_epoch, 9, {})
    assert old_channel.read_state() is None
    assert new_channel.read_state().epoch == new_epoch
    assert new_channel.read_plan(new_epoch).resume_point.max_watermark == 9
    with pytest.raises(LockedError, match="Another Learner"):
        old_channel.require_current_epoch(old_epoch)
