"""The threshold grid search, and the recommendation that is derived from it."""

import math

import numpy as np
import pytest
from clips import run_detector

from vad_ros import Settings
from vad_ros.benchmarks.video_corruptions import (
    add_face_masks,
    cover_faces_with_hair,
    drop_detections,
)
from vad_ros.benchmarks.video_perturbations import convert_to_person_boxes
from vad_ros.evaluation.clip_result import ClipResult
from vad_ros.evaluation.threshold_search import (
    ConfusionCounts,
    build_candidate_settings,
    replay_states,
)
from vad_ros.evaluation.timing import TurnTiming
from vad_ros.evaluation.tuning import tune_thresholds
from vad_ros.model.bundle import load_model
from vad_ros.turns.hysteresis import EvidenceStep

CANDIDATES = build_candidate_settings(Settings())


def occlude_face_briefly(recorded_frames):
    return [
        *add_face_masks(recorded_frames[:30]),
        *convert_to_person_boxes(recorded_frames[30:70]),
        *cover_faces_with_hair(recorded_frames[70:80]),
        *convert_to_person_boxes(recorded_frames[80:]),
    ]


def collect_statuses(recorded_frames, **settings):
    decisions = run_detector(recorded_frames, box_kind='person', **settings)
    return [decision.status for decision in decisions]


@pytest.mark.parametrize('corrupt_frames', [drop_detections, occlude_face_briefly])
def test_replayed_states_match_detector_under_other_thresholds(talking_clip, corrupt_frames):
    recorded_frames = list(corrupt_frames(talking_clip))
    strict_thresholds = {'start_threshold': 0.9, 'stop_threshold': 0.65}
    default_statuses = collect_statuses(recorded_frames)
    strict_statuses = collect_statuses(recorded_frames, **strict_thresholds)

    steps = [EvidenceStep.from_status(status) for status in default_statuses]
    replayed_states = replay_states(steps, Settings(**strict_thresholds), load_model().thresholds)

    assert replayed_states == [status.state for status in strict_statuses]
    assert replayed_states != [status.state for status in default_statuses]


def create_grid_counts(default_counts, counts_by_candidate):
    """Return one person's grid search, with `default_counts` for every unlisted candidate index."""
    return np.array(
        [counts_by_candidate.get(index, default_counts) for index in range(len(CANDIDATES))]
    )


def tune_on_counts(grid_counts_by_person, max_false_start_rate=math.inf):
    """Tune the default settings on one recording with a labeled minute of each person."""
    result = ClipResult('clip', '', [])
    for person_index, grid_counts in enumerate(grid_counts_by_person):
        result.grid_search_counts[str(person_index)] = grid_counts
        result.timings[str(person_index)] = TurnTiming([], [], duration_s=60.0)
    return tune_thresholds([result], ['clip'], Settings(), max_false_start_rate)


def assert_candidate_recommended(tuning, candidate_index):
    for name in ('start_threshold', 'stop_threshold', 'max_pause'):
        assert tuning['recommended'][name] == getattr(CANDIDATES[candidate_index], name)


def test_false_start_limit_determines_recommendation():
    default_counts = ConfusionCounts(80, 20, 20, false_starts=2)
    best_f1_counts = ConfusionCounts(95, 15, 5, false_starts=3)
    no_false_start_counts = ConfusionCounts(70, 2, 30, false_starts=0)
    grid_counts = create_grid_counts(default_counts, {5: best_f1_counts, 9: no_false_start_counts})

    assert_candidate_recommended(tune_on_counts([grid_counts] * 3), 5)

    limited_tuning = tune_on_counts([grid_counts] * 3, max_false_start_rate=1)
    assert_candidate_recommended(limited_tuning, 9)
    assert limited_tuning['recommended']['false_starts_per_minute'] == 0


def test_unreachable_false_start_limit_is_reported():
    grid_counts = create_grid_counts(ConfusionCounts(80, 20, 20, false_starts=2), {})
    tuning = tune_on_counts([grid_counts] * 3, max_false_start_rate=1)
    assert 'did not keep' in tuning['verdict']


def test_gain_that_does_not_generalize_to_other_people_is_not_recommended():
    default_counts = ConfusionCounts(80, 20, 20, false_starts=0)
    better_counts = ConfusionCounts(100, 0, 0, false_starts=0)
    worse_counts = ConfusionCounts(70, 20, 30, false_starts=0)
    first_person = create_grid_counts(default_counts, {5: better_counts, 9: worse_counts})
    second_person = create_grid_counts(default_counts, {5: worse_counts, 9: better_counts})
    assert_candidate_recommended(tune_on_counts([first_person, second_person]), 0)


def test_single_person_gets_no_recommendation():
    default_counts = ConfusionCounts(80, 20, 20, false_starts=0)
    better_counts = ConfusionCounts(100, 0, 0, false_starts=0)
    tuning = tune_on_counts([create_grid_counts(default_counts, {5: better_counts})])
    assert 'two people' in tuning['verdict']
