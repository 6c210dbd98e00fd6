"""Round-robin scheduling."""

import pytest

from vad_ros.utils.scheduling import is_due, select_round_robin


@pytest.mark.parametrize(
    ('last_stamp', 'stamp', 'expected'),
    [(None, 0, True), (0, 9, False), (0, 10, True), (20, 5, False)],
)
def test_work_is_due_initially_and_after_each_full_interval(last_stamp, stamp, expected):
    assert is_due(last_stamp, stamp, interval_ns=10) is expected


def test_unserved_candidates_come_first_and_then_the_least_recently_served():
    last_stamps = {'recent': 30, 'zero': 0, 'unserved': None, 'negative': -5}
    selection = select_round_robin(last_stamps, last_stamps.get, max_count=3)
    assert selection == ['unserved', 'negative', 'zero']


def test_ties_keep_the_order_of_the_candidates():
    last_stamps = {'d': 5, 'c': None, 'b': 5, 'a': None}
    selection = select_round_robin(last_stamps, last_stamps.get, max_count=10)
    assert selection == ['c', 'a', 'd', 'b']


def test_five_candidates_at_two_per_frame_wait_at_most_three_frames():
    last_stamps = {}
    for stamp in range(20):
        for candidate in select_round_robin('abcde', last_stamps.get, max_count=2):
            last_stamps[candidate] = stamp
        waits = [stamp - last_stamps.get(candidate, -1) for candidate in 'abcde']
        assert max(waits) < 3
