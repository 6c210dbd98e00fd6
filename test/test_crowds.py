"""With many people, each costs less, and the cost is spread over the frames."""

import itertools
from collections import Counter
from typing import NamedTuple

import pytest
from clips import create_detector, detects_speech_onset

from vad_ros.benchmarks.synthetic_scenes import generate_crowd_scene
from vad_ros.core import SECOND
from vad_ros.cues.body.cue import BodyCue
from vad_ros.cues.body.window import BodyWindow
from vad_ros.evaluation.replay import replay_recording

SMALL_GROUP_SIZE = 3
CROWD_SIZE = 12


class CrowdRun(NamedTuple):
    """The decisions on a scene, and (stamp, person_id) for each face search and body window."""

    decisions: list
    face_searches: list
    body_windows: list


def run_crowd_scene(talking_clip, person_count):
    face_searches = []
    body_windows = []
    extract_body_features = BodyCue.extract_features

    def record_work(cue, cue_input):
        windows = extract_body_features(cue, cue_input)
        stamp = cue_input.tracked_frame.stamp
        for track in cue_input.tracked_frame.tracks:
            if track.face_search_stamp == stamp:
                face_searches.append((stamp, track.person_id))
            if isinstance(windows.get(track), BodyWindow):
                body_windows.append((stamp, track.person_id))
        return windows

    scene = generate_crowd_scene(talking_clip, '720p', person_count, frame_rate_hz=25)
    with pytest.MonkeyPatch.context() as patch, create_detector(box_kind='person') as detector:
        patch.setattr(BodyCue, 'extract_features', record_work)
        decisions = list(replay_recording(detector, itertools.islice(scene, 95)))
    return CrowdRun(decisions, face_searches, body_windows)


@pytest.fixture(scope='module')
def small_group(talking_clip):
    return run_crowd_scene(talking_clip, SMALL_GROUP_SIZE)


@pytest.fixture(scope='module')
def crowd(talking_clip):
    return run_crowd_scene(talking_clip, CROWD_SIZE)


def test_face_searches_are_scheduled_round_robin_from_the_first_frame(crowd):
    search_count_by_stamp = Counter(stamp for stamp, _ in crowd.face_searches)
    assert max(search_count_by_stamp.values()) == 4
    early_ids = {person_id for stamp, person_id in crowd.face_searches if stamp < SECOND // 4}
    assert len(early_ids) == CROWD_SIZE


def test_crowd_has_fewer_searches_and_windows_per_person(small_group, crowd):
    size_ratio = CROWD_SIZE / SMALL_GROUP_SIZE
    assert len(crowd.face_searches) < 0.85 * size_ratio * len(small_group.face_searches)
    assert len(crowd.body_windows) < 0.8 * size_ratio * len(small_group.body_windows)


def test_speech_is_detected_in_a_crowd_with_both_cues(crowd):
    for person_id in ('p(0, 0)', 'p(256, 480)'):
        assert detects_speech_onset(crowd.decisions, person_id, deadline_s=2.6)
    later_cues = {status.cues for _, status in crowd.decisions if status.stamp > 1.2 * SECOND}
    assert later_cues == {('body', 'mouth')}
