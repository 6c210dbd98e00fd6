"""The debounce timer."""

from vad_ros.core.time import DebounceTimer


def test_inactive_timer_never_elapses():
    timer = DebounceTimer()
    timer.update(False, 100)
    assert timer.start_stamp is None
    assert not timer.has_elapsed(200, duration_ns=0)


def test_duration_is_inclusive_and_measured_from_first_active_stamp():
    timer = DebounceTimer()
    timer.update(True, 0)
    timer.update(True, 40)
    assert timer.start_stamp == 0
    assert not timer.has_elapsed(49, duration_ns=50)
    assert timer.has_elapsed(50, duration_ns=50)


def test_one_inactive_sample_restarts_the_timer():
    timer = DebounceTimer()
    timer.update(True, 10)
    timer.update(False, 20)
    timer.update(True, 30)
    assert timer.start_stamp == 30


def test_reset_deactivates_the_timer():
    timer = DebounceTimer()
    timer.update(True, 10)
    timer.reset()
    assert not timer.has_elapsed(1000, duration_ns=1)
