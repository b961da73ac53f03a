"""Wait for a job that runs on Storm, by polling the Learner's control file."""

from clicktide.storm.control import read_control_state
from clicktide.training.state_directory import StateDirectory
from support import START_SECOND, get_latest_metadata, wait_until


def wait_for_control(job, condition=lambda control: True, timeout_seconds=60):
    """Return the first control state that meets `condition`."""

    def read_matching_state():
        control = read_control_state(StateDirectory(job.state))
        return control if control and condition(control) else None

    return wait_until(read_matching_state, timeout_seconds)


def wait_for_watermark(job, offset_seconds, after_epoch=0, timeout_seconds=60):
    """Wait until the Learner is more than `offset_seconds` into the logs, in an epoch after `after_epoch`."""

    def has_advanced(control):
        return control.epoch > after_epoch and control.input_watermark > START_SECOND + offset_seconds

    return wait_for_control(job, has_advanced, timeout_seconds)


def wait_for_final_model(job, timeout_seconds=120):
    wait_for_control(job, lambda control: control.is_finished, timeout_seconds)
    return get_latest_metadata(job)
