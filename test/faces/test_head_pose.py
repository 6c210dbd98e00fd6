"""Tests of the effect of head yaw on statuses."""

import math

import numpy as np
import pytest
from clips import compute_state_fraction, run_detector

from vad_ros import Reason, State
from vad_ros.benchmarks.video_corruptions import cover_faces_with_hair
from vad_ros.benchmarks.video_perturbations import convert_to_person_boxes
from vad_ros.recordings.corpus import read_corpus
from vad_ros.recordings.recording import read_annotated_frames


@pytest.fixture(scope='module')
def profile_clip(shared_directory):
    """Three people who eat and talk at a table. Two of them are in profile."""
    clips = read_corpus(shared_directory / 'corpus')
    clip = next(clip for clip in clips if clip.name == 'find/011')
    return list(read_annotated_frames(clip.open_recording(), clip.read_annotations()))[:150]


@pytest.fixture(scope='module')
def profile_decisions(profile_clip):
    """The decisions on `profile_clip`, by box kind."""
    return {
        'face': run_detector(profile_clip, box_kind='face'),
        'person': run_detector(convert_to_person_boxes(profile_clip), box_kind='person'),
    }


@pytest.mark.parametrize('box_kind', ['face', 'person'])
def test_ambiguous_lip_motion_in_profile_is_unknown_with_reason(profile_decisions, box_kind):
    decisions = profile_decisions[box_kind]
    profile_statuses = [status for _, status in decisions if status.reason is Reason.PROFILE]

    assert len(profile_statuses) > 0.1 * len(decisions)
    assert all(status.state is State.UNKNOWN for status in profile_statuses)
    assert all(status.probability > 0 for status in profile_statuses)
    assert compute_state_fraction(decisions, State.SILENT) > 0.1


def test_frontal_face_never_has_profile_reason(talking_clip):
    assert Reason.PROFILE not in {status.reason for _, status in run_detector(talking_clip)}


def test_frontal_face_is_facing_camera(talking_clip):
    assert all(status.facing > 0.5 for _, status in run_detector(talking_clip[:50]))


def test_faces_in_profile_are_not_facing_camera(profile_decisions):
    statuses = [status for _, status in profile_decisions['face']]
    not_facing_fractions = [
        np.mean([status.facing < 0.5 for status in statuses if status.person_id == person_id])
        for person_id in ('0', '1', '2')
    ]
    assert sorted(not_facing_fractions)[1] > 0.9


def test_facing_is_unknown_for_back_of_head(talking_clip):
    decisions = run_detector(cover_faces_with_hair(talking_clip[:20]), box_kind='person')
    assert math.isnan(decisions[-1].status.facing)
