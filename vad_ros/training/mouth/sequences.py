"""Uninterrupted sequences of one person's mouth features, with their labels."""

from collections import defaultdict
from collections.abc import Iterable
from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np

from vad_ros.training.feature_replay import FeatureFrame
from vad_ros.training.labels import Labels, get_label

_MIN_SEQUENCE_STEPS = 4


class SequenceType(IntEnum):
    """How a sequence was produced. Every type but `RECORDED` passes through a simulated camera."""

    RECORDED = auto()
    SIMULATED_CAMERA = auto()  # A camera of normal quality, and no other change.
    DEGRADED = auto()  # A camera of low quality.
    MOVING_OCCLUDER = auto()  # A hand or an object moves around the mouth.
    MASKED = auto()  # The lower face is covered.
    FROZEN = auto()  # One frame repeats, like a photograph. It is labeled silent.
    FACE_OCCLUDED = auto()  # The whole face is covered. It is unlabeled.
    MISALIGNED_BOX = auto()  # The box contains no upright face. It is unlabeled.


class ImageQuality(NamedTuple):
    """Targets for the quality network, each from 0 (unusable) to 1 (good)."""

    brightness: float
    sharpness: float


FULL_QUALITY = ImageQuality(brightness=1.0, sharpness=1.0)


class MouthSequence(NamedTuple):
    """Consecutive steps of one track. A step is a sample frame with mouth features.

    Each array has one row per step. `labels` is int8, and `patches` and `head_features` are the
    stacked fields of `MouthFeatures`.
    """

    sequence_type: SequenceType
    quality: ImageQuality
    stamps: np.ndarray
    labels: np.ndarray
    patches: np.ndarray
    head_features: np.ndarray


def build_mouth_sequences(
    feature_frames: Iterable[FeatureFrame],
    labels: Labels,
    sequence_type: SequenceType,
    quality: ImageQuality = FULL_QUALITY,
) -> list[MouthSequence]:
    """Group each person's mouth features and labels into uninterrupted training sequences.

    A new sequence starts wherever the live detector resets its hidden state. Sequences shorter than
    `_MIN_SEQUENCE_STEPS` are dropped. `sequence_type` and `quality` describe the augmentation of
    `feature_frames`.
    """
    frames_by_sequence = defaultdict[tuple[str, int], list[FeatureFrame]](list)
    for feature_frame in feature_frames:
        for person_id in feature_frame.features['mouth']:
            state_start_stamp = feature_frame.tracks[person_id].state_start_stamp
            frames_by_sequence[person_id, state_start_stamp].append(feature_frame)

    sequences = []
    for (person_id, _), frames in frames_by_sequence.items():
        if len(frames) < _MIN_SEQUENCE_STEPS:
            continue
        step_labels = [get_label(labels, person_id, frame.frame_index) for frame in frames]
        step_features = [frame.features['mouth'][person_id] for frame in frames]
        sequence = MouthSequence(
            sequence_type=sequence_type,
            quality=quality,
            stamps=np.array([frame.stamp for frame in frames]),
            labels=np.array(step_labels, np.int8),
            patches=np.array([features.patch for features in step_features]),
            head_features=np.array([features.head_features for features in step_features]),
        )
        sequences.append(sequence)
    return sequences
