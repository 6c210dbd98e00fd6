"""Training extracts the same features as the live detector, on the same frames."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from clips import create_detector, get_face_box, replace_detections, run_detector

from vad_ros import Detection, Detections, Frame, Settings, VadError
from vad_ros.benchmarks.video_perturbations import cover_mouths, replace_pixels, restamp_frames
from vad_ros.core import SECOND
from vad_ros.cues.body.backends import BACKBONE_FILENAME, OnnxBackend
from vad_ros.cues.body.dynamic_images import BodyGeometry
from vad_ros.cues.mouth.features import PATCH_PLANES
from vad_ros.model.bundle import get_default_model_directory
from vad_ros.recordings.bags.writer import STAMP_OFFSET_NS, write_frames_to_bag
from vad_ros.recordings.corpus import Clip
from vad_ros.recordings.labels.annotations import Annotations, write_annotations
from vad_ros.recordings.recording import read_annotated_frames
from vad_ros.recordings.results import Decision
from vad_ros.training.clip_samples import extract_clip_samples
from vad_ros.training.cross_validation import UNLABELED
from vad_ros.training.feature_extraction import extract_corpus_samples
from vad_ros.training.feature_replay import (
    ReplayedDecision,
    create_replay_detector,
    replay_decisions,
)
from vad_ros.training.mouth.sequences import SequenceType

BACKBONE_PATH = get_default_model_directory() / BACKBONE_FILENAME
DEMO_WIDTH_PX = 176
ONE_WINDOW_FRAMES = 14


def write_clip(directory, recorded_frames):
    """Write a bag, and labels in which everyone speaks from frame 30, or from half way."""
    recorded_frames = list(recorded_frames)
    first_speaking_index = min(30, len(recorded_frames) // 2)
    annotations = Annotations()
    for frame_index, _, detections, *_ in recorded_frames:
        if detections is None:
            continue
        annotations.boxes[frame_index] = detections.people
        for detection in detections.people:
            annotations.labels[detection.id][frame_index] = frame_index >= first_speaking_index
    directory.mkdir(exist_ok=True)
    write_annotations(directory / 'labels.csv', annotations)
    write_frames_to_bag(directory / 'bag', recorded_frames, class_id='face', jpeg=False)
    return Clip('a', directory / 'bag', directory / 'labels.csv', group='a')


def extract_samples(clip, seed=0):
    return extract_clip_samples(clip, BodyGeometry(), OnnxBackend(BACKBONE_PATH), seed)


def list_body_windows(feature_frames):
    return [window for frame in feature_frames for window in frame.features['body'].values()]


def count_distinct_features(windows):
    return len({window.feature_variants.tobytes() for window in windows})


def tile_four_people(recorded_frame):
    """Repeat the person four times. The last is undetected for a while, which resets its state."""
    face = get_face_box(recorded_frame)
    person_count = 3 if 90 <= recorded_frame.frame_index < 106 else 4
    detections = [
        Detection(face.translate(DEMO_WIDTH_PX * index, 0), f'p{index}')
        for index in range(person_count)
    ]
    frame = replace(recorded_frame.frame, pixels=np.hstack([recorded_frame.frame.pixels] * 4))
    return recorded_frame._replace(frame=frame, detections=Detections(frame.stamp, detections))


def run_live_detector(clip, **settings):
    """Return each decision on the clip's pixels, with its fusion features."""
    decisions = []
    with create_detector(**settings) as detector:
        for recorded_frame in read_annotated_frames(clip.open_recording(), clip.read_annotations()):
            result = detector.process_input(recorded_frame.to_sensor_input())
            for status in result.statuses or ():
                decision = Decision(recorded_frame.frame_index, status)
                features = result.fusion_features[status.person_id]
                decisions.append(ReplayedDecision(decision, features))
    return decisions


def run_replay_detector(feature_frames, **settings):
    """Return each decision on the recorded features, with its fusion features."""
    with create_replay_detector(Settings(box_kind='face', device='cpu', **settings)) as detector:
        return list(replay_decisions(detector, feature_frames))


@pytest.mark.parametrize('detection_stride', [2, 3, 10])
def test_sparse_boxes_give_labeled_steps_at_live_stamps(talking_clip, tmp_path, detection_stride):
    def get_sparse_detections(recorded_frame):
        if recorded_frame.frame_index % detection_stride != 0:
            return None
        return recorded_frame.detections.people

    recorded_frames = list(replace_detections(talking_clip[:61], get_sparse_detections))
    clip = write_clip(tmp_path, recorded_frames)
    # H.264 can freeze a nearly static video, which then has no steps, so several seeds are needed.
    samples_by_seed = [extract_samples(clip, seed) for seed in range(3)]
    live_decisions = run_detector(recorded_frames, cues='mouth')

    recorded_sequence = samples_by_seed[0].mouth_sequences[0]
    # The first decision has no step, because motion needs a previous frame.
    expected_stamps = [STAMP_OFFSET_NS + status.stamp for _, status in live_decisions[1:]]
    assert recorded_sequence.stamps.tolist() == expected_stamps
    assert np.mean(recorded_sequence.labels != UNLABELED) > 0.8

    augmented_sequences = [
        sequence for samples in samples_by_seed for sequence in samples.mouth_sequences[1:]
    ]
    augmented_types = {sequence.sequence_type for sequence in augmented_sequences}
    assert augmented_types == set(SequenceType) - {SequenceType.RECORDED}
    intervals_ns = [np.median(np.diff(sequence.stamps)) for sequence in augmented_sequences]
    assert min(intervals_ns) < 0.07 * SECOND
    assert {example.label for example in samples_by_seed[0].body_examples} == {0, 1}


def test_low_frame_rate_is_rejected_with_cause(talking_clip, tmp_path):
    clip = write_clip(tmp_path, restamp_frames(talking_clip[:40], SECOND // 3))
    with pytest.raises(VadError, match='5 fps or more'):
        extract_corpus_samples(
            [clip], BodyGeometry(), BACKBONE_PATH, seed=0, cache_directory=tmp_path, job_count=1
        )


def test_synthetic_masks_are_independent_of_image_encoding(talking_clip, tmp_path):
    def extract_masked_features(encoding, convert_pixels):
        recorded_frames = []
        for recorded_frame in talking_clip[:ONE_WINDOW_FRAMES]:
            pixels = convert_pixels(recorded_frame.frame)
            frame = Frame(recorded_frame.frame.stamp, pixels, encoding)
            recorded_frames.append(recorded_frame._replace(frame=frame))
        frames = extract_samples(write_clip(tmp_path / encoding, recorded_frames)).masked_frames
        (window,) = list_body_windows(frames)
        return window.feature_variants, frames[2].features['mouth']['driver'].patch

    bgr_features, bgr_patch = extract_masked_features('bgr8', lambda frame: frame.pixels)
    rgb_features, _ = extract_masked_features('rgb8', lambda frame: frame.to_rgb(frame.pixels))
    _, gray_patch = extract_masked_features('mono8', lambda frame: frame.to_gray(frame.pixels))

    assert np.array_equal(bgr_features, rgb_features)
    first_plane = PATCH_PLANES.index('mouth_appearance')
    appearance_error = bgr_patch[first_plane:] - gray_patch[first_plane:].astype(int)
    assert np.abs(appearance_error).mean() < 1  # Only rounding differs.


def test_replay_matches_live_detector_for_masked_faces(
    talking_clip, model_with_svm_weight, tmp_path
):
    """With occluded mouths, the live detector requests no frame skipping, as in the recording."""
    forward_and_back = restamp_frames([*talking_clip, *talking_clip[-2:70:-1]])
    clip = write_clip(tmp_path, map(tile_four_people, cover_mouths(forward_and_back)))
    feature_frames = extract_samples(clip).original_frames

    replayed_by_cues = {}
    for cues in (('body', 'mouth'), ('body',)):
        live = run_live_detector(clip, cues=cues, model=model_with_svm_weight)
        replayed = run_replay_detector(feature_frames, cues=cues, model=model_with_svm_weight)
        assert len(replayed) == len(live) > 300
        for actual, expected in zip(replayed, live, strict=True):
            assert actual.decision.end_frame == expected.decision.end_frame
            assert actual.decision.status.state == expected.decision.status.state
            assert actual.decision.status.reason == expected.decision.status.reason
            assert actual.fusion_features == pytest.approx(expected.fusion_features, abs=1e-5)
        replayed_by_cues[cues] = replayed

    # The four people share the backbone round-robin, which lengthens each one's scoring interval.
    svm_scores = [
        (decision.status.stamp, features['unmeasured_body'])
        for decision, features in replayed_by_cues['body',]
        if decision.status.person_id == 'p0'
    ]
    update_stamps = [
        stamp
        for (_, previous_score), (stamp, score) in itertools.pairwise(svm_scores)
        if score != previous_score
    ]
    assert update_stamps[1] - update_stamps[0] == 1.6 * SECOND


def test_rotated_clip_gives_same_patches_as_upright_clip(talking_clip, tmp_path):
    upright_frames = talking_clip[:ONE_WINDOW_FRAMES]
    image_bounds = upright_frames[0].frame.bounds
    rotated_frames = [
        replace_pixels(
            recorded_frame,
            recorded_frame.frame.rotate_90(1).pixels,
            lambda box: box.rotate_90(1, image_bounds),
        )
        for recorded_frame in upright_frames
    ]

    rotated_samples = extract_samples(write_clip(tmp_path / 'rotated', rotated_frames))
    upright_samples = extract_samples(write_clip(tmp_path / 'upright', upright_frames))

    rotated_patches = rotated_samples.mouth_sequences[0].patches
    assert np.array_equal(rotated_patches, upright_samples.mouth_sequences[0].patches)


def test_backbone_runs_at_live_rate_on_windows_that_are_not_examples(talking_clip, tmp_path):
    samples = extract_samples(write_clip(tmp_path, talking_clip[:70]))
    example_windows = list_body_windows(samples.original_frames)
    masked_windows = list_body_windows(samples.masked_frames)

    assert count_distinct_features(example_windows) == len(example_windows) == len(masked_windows)
    assert 1 < count_distinct_features(masked_windows) < len(masked_windows) / 2
