from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vad_ros import Box, State, Status
from vad_ros.core import SECOND
from vad_ros.turns.events import EventType, TurnEvent, find_turn_events

BOX = Box(0, 0, 9, 9)


def create_status(person_id, state, time_s, since_s):
    return Status(person_id, time_s * SECOND, state, 0.9, since_s * SECOND, BOX, BOX)


def test_silence_gives_stopped_and_disappearance_gives_lost():
    first_statuses = [create_status(person_id, State.SPEAKING, 1, 1) for person_id in 'ab']
    second_statuses = [create_status(person_id, State.SPEAKING, 2, 1) for person_id in 'ab']
    assert find_turn_events([], first_statuses) == [
        TurnEvent(EventType.STARTED, 'a', SECOND),
        TurnEvent(EventType.STARTED, 'b', SECOND),
    ]
    assert find_turn_events(first_statuses, second_statuses) == []
    assert find_turn_events(second_statuses, [create_status('a', State.SILENT, 3, 3)]) == [
        TurnEvent(EventType.STOPPED, 'a', 3 * SECOND, 2 * SECOND),
        TurnEvent(EventType.LOST, 'b', 2 * SECOND, SECOND),
    ]


@given(
    st.lists(
        st.dictionaries(
            st.sampled_from('abc'),
            st.tuples(st.sampled_from(State), st.integers(0, 3), st.integers(0, 3)),
        )
    )
)
def test_each_start_has_exactly_one_end_for_any_statuses(decisions):
    previous_statuses = []
    speaker_ids = set()
    for decision in [*decisions, {}]:
        statuses = [
            create_status(person_id, state, since_s + age_s, since_s)
            for person_id, (state, since_s, age_s) in decision.items()
        ]
        for event in find_turn_events(previous_statuses, statuses):
            assert event.duration_ns >= 0
            if event.event_type is EventType.STARTED:
                assert event.person_id not in speaker_ids
                speaker_ids.add(event.person_id)
            else:
                assert event.person_id in speaker_ids
                speaker_ids.remove(event.person_id)
        speaking_statuses = [status for status in statuses if status.state is State.SPEAKING]
        assert speaker_ids == {status.person_id for status in speaking_statuses}
        previous_statuses = statuses


@pytest.mark.parametrize(
    ('next_statuses', 'expected_type'),
    [([create_status('a', State.SILENT, 5, 3)], EventType.STOPPED), ([], EventType.LOST)],
)
def test_end_event_is_stamped_with_the_end_of_speech(next_statuses, expected_type):
    pausing_status = replace(create_status('a', State.SPEAKING, 4, 1), pause_start_stamp=3 * SECOND)
    events = find_turn_events([pausing_status], next_statuses)
    assert events == [TurnEvent(expected_type, 'a', 3 * SECOND, 2 * SECOND)]
