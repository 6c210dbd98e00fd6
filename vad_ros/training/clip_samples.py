"""Extract all training samples of a clip in one pass over its frames."""

import itertools
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from vad_ros.core import SECOND, Box, Detection, Settings
from vad_ros.cues.base import InferenceBackend
from vad_ros.cues.body.dynamic_images import BodyGeometry
from vad_ros.cues.mouth.features import extract_mouth_features
from vad_ros.evaluation.replay import TrackingReplay
from vad_ros.recordings.corpus import Clip
from vad_ros.recordings.labels.annotations import Annotations
from vad_ros.recordings.recording import RecordedFrame, Recording, read_annotated_frames
from vad_ros.tracking.visibility import DETECTOR_TIMEOUT_NS
from vad_ros.training.body.dataset import (
    BodyExample,
    WindowFeatureExtractor,
    collect_body_examples,
    is_usable_for_body_training,
)
from vad_ros.training.feature_replay import FeatureFrame, FeatureRecorder
from vad_ros.training.labels import Labels, flatten_labels, is_conversation
from vad_ros.training.mouth.augmentation import AugmentedVideo, FaceAugmenter
from vad_ros.training.mouth.sequences import MouthSequence, SequenceType, build_mouth_sequences
from vad_ros.training.occlusion_augmentation import SyntheticMask

# A clip that is not a conversation needs more silence than this to get a masked version.
_MIN_SILENT_FRACTION_FOR_MASKING = 0.1
_ROTATION_ESTIMATION_FRAMES = 30


@dataclass
class ClipSamples:
    """Everything that training uses of one clip.

    Attributes:
        labels: The clip's labels, with short gaps filled.
        original_frames: The features of the clip as it was recorded.
        masked_frames: The features of the clip with a mask painted over every mouth. It is empty
            unless the clip is a conversation, or shows upper bodies and includes silence.
        degraded_videos: Each face as a simulated low-quality camera records it.
        body_examples: The labeled windows for the body classifier.
        mouth_sequences: The recorded sequences for the mouth networks, and then the augmented ones.
    """

    labels: Labels
    original_frames: list[FeatureFrame]
    masked_frames: list[FeatureFrame]
    degraded_videos: list[AugmentedVideo]
    body_examples: list[BodyExample]
    mouth_sequences: list[MouthSequence]


class _BoxPair(NamedTuple):
    """Two consecutive annotated boxes of one person, and their frame indices."""

    start_index: int
    stop_index: int
    start_box: Box
    stop_box: Box


def extract_clip_samples(
    clip: Clip, geometry: BodyGeometry, backend: InferenceBackend, seed: int
) -> ClipSamples:
    """Decode `clip` once, and return the features of its original and augmented versions.

    A masked version has a synthetic mask painted over every mouth. The random draws depend only on
    `seed` and the clip's name.
    """
    rng = np.random.default_rng([seed, zlib.crc32(clip.name.encode(errors='replace'))])
    recording = clip.open_recording()
    annotations = clip.read_annotations()
    recorded_frames = _rotate_upright(recording, annotations)
    max_gap_frames = DETECTOR_TIMEOUT_NS / SECOND * recording.frame_rate
    dense_annotations = _interpolate_annotations(annotations, max_gap_frames)
    labels = dict(dense_annotations.labels)

    body_augmentation_rng = rng if is_usable_for_body_training(clip) else None
    original_recorder = _create_recorder(geometry, backend, body_augmentation_rng)
    masked_recorder = _create_recorder(geometry, backend, None)
    needs_masked_version = _needs_masked_version(clip, labels)
    masks = defaultdict[str, SyntheticMask](lambda: SyntheticMask(rng))
    face_augmenter = FaceAugmenter(dense_annotations, rng)
    augmented_videos: list[AugmentedVideo] = []
    for recorded_frame in recorded_frames:
        original_recorder.record_frame(recorded_frame)
        augmented_videos += face_augmenter.add_frame(recorded_frame)
        if needs_masked_version:
            faces = dense_annotations.boxes.get(recorded_frame.frame_index, ())
            masked_recorder.record_frame(_paint_masks(recorded_frame, faces, masks))

    original_frames = original_recorder.feature_frames
    mouth_sequences = build_mouth_sequences(original_frames, labels, SequenceType.RECORDED)
    for video in augmented_videos:
        mouth_sequences += video.build_sequences()
    return ClipSamples(
        labels=labels,
        original_frames=original_frames,
        masked_frames=masked_recorder.feature_frames,
        degraded_videos=[
            video for video in augmented_videos if video.sequence_type is SequenceType.DEGRADED
        ],
        body_examples=collect_body_examples(original_frames, labels),
        mouth_sequences=mouth_sequences,
    )


def _create_recorder(
    geometry: BodyGeometry, backend: InferenceBackend, augmentation_rng: np.random.Generator | None
) -> FeatureRecorder:
    """Return a recorder of mouth and body features.

    Unless `augmentation_rng` is None, the recorder also keeps features of augmented body images.
    """
    window_extractor = WindowFeatureExtractor(geometry, backend, augmentation_rng)
    return FeatureRecorder(
        {'mouth': extract_mouth_features, 'body': window_extractor.extract_features}
    )


def _needs_masked_version(clip: Clip, labels: Labels) -> bool:
    """Return whether to also extract the clip with a synthetic mask painted over every mouth.

    This applies to conversations (several people, of whom at least one speaks), and to clips that
    train the body cue if more than `_MIN_SILENT_FRACTION_FOR_MASKING` of their labels are silent.
    """
    if is_conversation(labels):
        return True
    all_labels = flatten_labels(labels)
    has_silence = all_labels.count(False) > _MIN_SILENT_FRACTION_FOR_MASKING * len(all_labels)
    return has_silence and is_usable_for_body_training(clip)


def _paint_masks(
    recorded_frame: RecordedFrame, faces: Iterable[Detection], masks: Mapping[str, SyntheticMask]
) -> RecordedFrame:
    """Return a copy of the frame with `masks[face.id]` painted over each of `faces`."""
    pixels = recorded_frame.frame.pixels.copy()
    for face in faces:
        masks[face.id].paint_face(pixels, face.box)
    return recorded_frame._replace(frame=replace(recorded_frame.frame, pixels=pixels))


def _rotate_upright(recording: Recording, annotations: Annotations) -> Iterator[RecordedFrame]:
    """Rotate the boxes of `annotations` in place, and return the annotated frames rotated to match.

    Frames before the first box and after the last box are dropped. Tracking chooses the rotation
    from the first `_ROTATION_ESTIMATION_FRAMES` remaining frames.
    """
    last_frame_index = max(annotations.boxes, default=-1)
    tracking = TrackingReplay(Settings(box_kind='face'))
    recorded_frames: Iterator[RecordedFrame] = read_annotated_frames(recording, annotations)
    recorded_frames = itertools.takewhile(
        lambda recorded_frame: recorded_frame.frame_index <= last_frame_index, recorded_frames
    )
    recorded_frames = itertools.dropwhile(
        lambda recorded_frame: recorded_frame.detections is None, recorded_frames
    )
    first_frames = list(itertools.islice(recorded_frames, _ROTATION_ESTIMATION_FRAMES))
    for recorded_frame in first_frames:
        tracking.track_frame(recorded_frame)
    quarter_turns = tracking.pipeline.quarter_turns

    image_bounds = Box(0, 0, recording.width, recording.height)
    for detections in annotations.boxes.values():
        # `first_frames` refer to these same lists, so they get the rotated boxes too.
        detections[:] = [
            Detection(detection.box.rotate_90(quarter_turns, image_bounds), detection.id)
            for detection in detections
        ]
    return (
        recorded_frame._replace(frame=recorded_frame.frame.rotate_90(quarter_turns))
        for recorded_frame in itertools.chain(first_frames, recorded_frames)
    )


def _interpolate_annotations(annotations: Annotations, max_gap_frames: float) -> Annotations:
    """Fill the frames that a slow detector skipped, between boxes up to `max_gap_frames` apart.

    A filled frame gets an interpolated box, and a label if both ends of the gap have the same one.
    """
    boxes_by_person = defaultdict[str, list[tuple[int, Box]]](list)
    for frame_index, detections in sorted(annotations.boxes.items()):
        for detection in detections:
            boxes_by_person[detection.id].append((frame_index, detection.box))

    dense_annotations = Annotations()
    for person_id, indexed_boxes in boxes_by_person.items():
        labels = annotations.labels.get(person_id, {})
        for start_index, stop_index, start_box, stop_box in _pair_boxes(indexed_boxes):
            gap_frames = stop_index - start_index
            filled_count = gap_frames if gap_frames <= max_gap_frames else 1
            start_label = labels.get(start_index)
            is_label_constant = start_label == labels.get(stop_index)
            for offset in range(filled_count):
                box = start_box.interpolate(stop_box, offset / gap_frames)
                dense_annotations.boxes[start_index + offset].append(Detection(box, person_id))
                if start_label is not None and (offset == 0 or is_label_constant):
                    dense_annotations.labels[person_id][start_index + offset] = start_label
    return dense_annotations


def _pair_boxes(indexed_boxes: Sequence[tuple[int, Box]]) -> Iterator[_BoxPair]:
    """Pair each box with the next. The last box is paired with itself, one frame later."""
    last_index, last_box = indexed_boxes[-1]
    padded_boxes = [*indexed_boxes, (last_index + 1, last_box)]
    for (start_index, start_box), (stop_index, stop_box) in itertools.pairwise(padded_boxes):
        yield _BoxPair(start_index, stop_index, start_box, stop_box)
