"""Tests of the association of detections with tracks."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vad_ros import Box, Detection, Reason
from vad_ros.core import SECOND
from vad_ros.tracking.tracker import Tracker

MESSAGE_PERIOD_NS = SECOND // 10


def create_detection(x, external_id=''):
    return Detection(Box.from_center(x, 200, 80, 200), external_id)


def add_message(tracker, message_index, detections):
    stamp = message_index * MESSAGE_PERIOD_NS
    tracker.associate_detections(detections, stamp, stamp)


def track_messages(messages):
    """Return the final x coordinate of each track, by person id."""
    tracker = Tracker()
    for message_index, detections in enumerate(messages):
        add_message(tracker, message_index, detections)
    return {track.person_id: track.box_motion.box.x for track in tracker.tracks}


def test_unique_external_ids_become_person_ids():
    messages = [
        [create_detection(100, 'a'), create_detection(300, 'b')],
        [create_detection(305, 'b'), create_detection(95, 'a')],
    ]
    assert track_messages(messages) == {'a': 95, 'b': 305}


@pytest.mark.parametrize('external_id', ['', 'person'])
def test_empty_or_duplicate_external_ids_are_replaced(external_id):
    messages = [
        [create_detection(100, external_id), create_detection(300, external_id)],
        [create_detection(305, external_id), create_detection(95, external_id)],
        [create_detection(310, external_id)],
    ]
    assert track_messages(messages) == {'track1': 95, 'track2': 310}


def test_crossing_tracks_keep_their_ids():
    messages = [
        [create_detection(100 + 25 * index), create_detection(410 - 25 * index)]
        for index in range(13)
    ]
    assert track_messages(messages) == {'track1': 400, 'track2': 110}


def test_external_id_that_jumps_starts_new_generation():
    tracker = Tracker()
    add_message(tracker, 0, [create_detection(100, 'a')])
    (track,) = tracker.tracks
    first_generation = track.generation

    add_message(tracker, 1, [create_detection(105, 'a')])
    assert track.generation == first_generation

    add_message(tracker, 2, [create_detection(500, 'a')])
    assert tracker.tracks == [track]
    assert track.generation != first_generation
    assert track.state_start_stamp == 2 * MESSAGE_PERIOD_NS


@pytest.mark.parametrize(
    ('first_reason', 'second_reason', 'expected_generation_count'),
    [
        (Reason.NONE, Reason.NONE, 1),
        (Reason.NO_FACE, Reason.TOO_DARK, 1),
        (Reason.OVERLAP, Reason.FROZEN, 1),
        (Reason.NONE, Reason.TOO_SMALL, 2),
        (Reason.NO_FACE, Reason.NONE, 2),
        (Reason.NO_FACE, Reason.OVERLOAD, 2),
    ],
)
def test_generation_changes_with_validity_or_face_tracking_even_at_one_stamp(
    first_reason, second_reason, expected_generation_count
):
    tracker = Tracker()
    add_message(tracker, 0, [create_detection(100)])
    (track,) = tracker.tracks

    generations = set()
    for reason in (first_reason, second_reason):
        track.set_invalid_reason(reason, stamp=0)
        generations.add(track.generation)

    assert len(generations) == expected_generation_count


@given(
    st.lists(
        st.lists(
            st.builds(
                create_detection, st.integers(0, 600), st.sampled_from(['', '', 'a', 'b', 'track1'])
            ),
            max_size=5,
        ),
        max_size=20,
    )
)
def test_person_ids_are_unique_and_generated_ids_are_never_reused(messages):
    tracker = Tracker()
    tracks_by_generated_id = {}
    for message_index, detections in enumerate(messages):
        stamp = message_index * SECOND // 2
        tracker.remove_stale_tracks(min_update_stamp=stamp - SECOND // 2)
        tracker.associate_detections(detections, stamp, stamp)

        assert len({track.person_id for track in tracker.tracks}) == len(tracker.tracks)
        for track in tracker.tracks:
            if track.person_id != track.external_id:
                first_owner = tracks_by_generated_id.setdefault(track.person_id, track)
                assert first_owner is track


@pytest.mark.parametrize('numbering', ['always_new', 'shuffled'])
def test_unstable_external_ids_fall_back_to_position(numbering):
    rng = np.random.default_rng(0)
    tracker = Tracker()
    id_sequences = []
    for message_index in range(40):
        if numbering == 'always_new':
            id_numbers = 3 * message_index + np.arange(3)
        else:
            id_numbers = rng.permutation(3)
        detections = [
            create_detection(100 + 200 * index + message_index, f'id{id_number}')
            for index, id_number in enumerate(id_numbers)
        ]
        add_message(tracker, message_index, detections)
        tracks_by_x = sorted(tracker.tracks, key=lambda track: track.box_motion.box.x)
        id_sequences.append([track.person_id for track in tracks_by_x])

    assert len(id_sequences[0]) == 3
    assert id_sequences == [id_sequences[0]] * 40


def test_single_new_id_from_stable_detector_creates_new_track():
    messages = [[create_detection(100, 'a')]] * 9 + [[create_detection(100, 'b')]]
    assert track_messages(messages) == {'a': 100, 'b': 100}
