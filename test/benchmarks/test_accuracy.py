"""The shipped model's accuracy on the reference corpus and on the demo video."""

import itertools
import math
from functools import partial

import pytest
from clips import add_still_photograph, create_detector, run_detector

from vad_ros import Settings
from vad_ros.benchmarks import video_perturbations
from vad_ros.benchmarks.accuracy import compute_clip_blocks, group_validation_clips
from vad_ros.benchmarks.accuracy_cases import ACCURACY_CASES, AccuracyCase
from vad_ros.benchmarks.event_latency import measure_event_latency
from vad_ros.core import SECOND
from vad_ros.evaluation.blocks import build_blocks, compute_block_metrics
from vad_ros.model.bundle import load_model
from vad_ros.recordings.corpus import read_corpus

MAX_MISS_RATE = 0.2
MAX_FALSE_ALARM_RATE = 0.12
CORRUPTED_FRAME_COUNT = 75  # The first 3 s of a conversation, in the recovery runs.


@pytest.fixture(scope='module')
def corpus(shared_directory):
    return read_corpus(shared_directory / 'corpus')


@pytest.fixture(scope='module')
def conversation_clips(corpus):
    return [clip for clip in corpus if clip.name in ('find/025', 'find/071')]


def evaluate_case(clips, case):
    """Return the block metrics of the shipped model on `clips` under `case`."""
    blocks = []
    for clip in clips:
        blocks += compute_clip_blocks(clip, Settings(device='cpu'), case)
    assert len(blocks) > 200
    return compute_block_metrics(blocks)


def corrupt_first_frames(recording, corruption):
    """Apply `corruption` to the first `CORRUPTED_FRAME_COUNT` frames, and leave the rest clear."""
    recorded_frames = iter(recording)
    yield from corruption(itertools.islice(recorded_frames, CORRUPTED_FRAME_COUNT))
    yield from video_perturbations.convert_to_person_boxes(recorded_frames)


@pytest.mark.slow
@pytest.mark.parametrize('source', ['find', 'ucf101'])
def test_shipped_model_matches_the_metrics_in_its_manifest(corpus, source):
    settings = Settings(box_kind='face', device='cpu')
    blocks = []
    for clip in group_validation_clips(corpus)[source]:
        blocks += compute_clip_blocks(clip, settings, AccuracyCase())
    metrics = compute_block_metrics(blocks)

    expected_metrics = load_model().manifest['validation'][source]['default']
    assert metrics['auc'] == pytest.approx(expected_metrics['auc'], abs=0.01)
    assert metrics == pytest.approx(expected_metrics, abs=0.02)
    assert metrics['missed'] <= MAX_MISS_RATE
    assert metrics['false'] <= MAX_FALSE_ALARM_RATE


@pytest.mark.slow
@pytest.mark.parametrize(
    ('case_name', 'min_recall'),
    [
        ('Camera upside down', 0.87),
        ('Shaken and blurred', 0.7),
        ('17 px faces', 0.92),
        ('Everyone masked', 0.86),
        ('Dim', 0.68),
        ('17 px faces, in H.264', 0.53),
        ('Frozen after a second', 0.04),  # Only the speech of the first second is visible.
    ],
)
def test_degraded_video_keeps_recall_and_error_bounds(conversation_clips, case_name, min_recall):
    metrics = evaluate_case(conversation_clips, ACCURACY_CASES[case_name])
    assert metrics['recall'] >= min_recall
    assert metrics['missed'] <= MAX_MISS_RATE
    assert metrics['false'] <= MAX_FALSE_ALARM_RATE


@pytest.mark.slow
@pytest.mark.parametrize(
    ('case_name', 'min_recovery_recall'),
    [
        ('5 fps', 0.73),
        ('Backs turned', 0.67),
        ('Heads out of the picture', 0.66),
        ('No person in the box', 0.7),
    ],
)
def test_unusable_video_keeps_error_bounds_and_detection_recovers(
    conversation_clips, case_name, min_recovery_recall
):
    """UNKNOWN is correct throughout these cases, so recall is bounded after the corruption ends."""
    case = ACCURACY_CASES[case_name]
    metrics = evaluate_case(conversation_clips, case)
    if case.is_silent:
        assert metrics['false'] == 0
    else:
        assert metrics['missed'] <= MAX_MISS_RATE
        assert metrics['false'] <= MAX_FALSE_ALARM_RATE

    recovery_case = AccuracyCase(partial(corrupt_first_frames, corruption=case.perturbation))
    assert evaluate_case(conversation_clips, recovery_case)['recall'] >= min_recovery_recall


@pytest.fixture(scope='module')
def labeled_demo_scene(talking_clip):
    """The demo clip looped twice beside a photograph, and the labels of both people.

    The labels are model-labelled: the speaker is silent before frame 54, and speaks from frame 60.
    """
    source_indices = [*range(120), *range(118, 0, -1)] * 2
    speaker_labels = {
        frame_index: source_index >= 60
        for frame_index, source_index in enumerate(source_indices)
        if not 54 <= source_index < 60
    }
    labels = {'talker': speaker_labels, 'still': dict.fromkeys(speaker_labels, False)}
    scene = add_still_photograph([talking_clip[source_index] for source_index in source_indices])
    return list(video_perturbations.restamp_frames(scene, SECOND // 30)), labels


@pytest.mark.parametrize(
    'perturbation',
    [
        iter,
        video_perturbations.add_sensor_noise,
        video_perturbations.pan_camera,
        video_perturbations.halve_frame_rate,
    ],
)
def test_shipped_model_is_accurate_on_the_demo_clip(labeled_demo_scene, perturbation):
    recorded_frames, labels = labeled_demo_scene
    decisions = run_detector(perturbation(recorded_frames))
    metrics = compute_block_metrics(build_blocks(decisions, labels))
    assert metrics['auc'] > 0.97
    assert metrics['f1'] > 0.8


@pytest.mark.parametrize(
    'thresholds',
    [{'start_threshold': 1.0}, {'start_threshold': 0, 'stop_threshold': 0}],
    ids=['never_starts', 'starts_before_the_utterance'],
)
def test_missed_or_premature_start_has_infinite_latency(corpus, thresholds):
    clip = next(clip for clip in corpus if clip.label_source == 'word_alignment')
    with create_detector(cues=('mouth',), **thresholds) as detector:
        assert measure_event_latency(detector, clip).started.decision_s == math.inf
