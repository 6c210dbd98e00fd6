"""Sample and augment training batches from the mouth sequences."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from vad_ros.recordings.corpus import Clip
from vad_ros.training.cross_validation import UNLABELED, assign_folds, compute_balanced_weights
from vad_ros.training.mouth.sequences import MouthSequence, SequenceType

SEQUENCE_BATCH_SIZE = 12
SEQUENCE_LENGTH_STEPS = 32
QUALITY_BATCH_SIZE = 128

# The relative sampling weight of each sequence type, for the speaking networks.
_SEQUENCE_SAMPLING_WEIGHTS = {
    SequenceType.RECORDED: 2.0,
    SequenceType.SIMULATED_CAMERA: 1.5,
    SequenceType.DEGRADED: 1.0,
    SequenceType.MOVING_OCCLUDER: 0.6,
    SequenceType.MASKED: 0.4,
}
_FROZEN_FRACTION = 0.04  # Of all sampled segments. It is part of the 0.5 that silence gets.
_SPLICE_PROBABILITY = 0.008  # Per step.
_LEAD_IN_STEPS = 4  # A segment starts this long before the sampled step.

# The relative sampling weight of each sequence type, for the quality network.
_QUALITY_SAMPLING_WEIGHTS = {
    SequenceType.RECORDED: 3,
    SequenceType.SIMULATED_CAMERA: 2,
    SequenceType.DEGRADED: 3,
    SequenceType.MOVING_OCCLUDER: 0.5,
    SequenceType.MASKED: 3,
    SequenceType.FACE_OCCLUDED: 1,
    SequenceType.MISALIGNED_BOX: 2,
}
# A step's weight is its sequence's length to this power, since a long sequence is still one face.
_SEQUENCE_LENGTH_EXPONENT = -0.7

_PAUSE_LOSS_WEIGHT = 2.5
_PAUSE_STEPS_AFTER_SPEECH = 14
_PAUSE_STEPS_BEFORE_SPEECH = 6

_MAX_SHIFT_PX = 2
_LOG_GAIN_DEVIATION = 0.2


@dataclass(frozen=True)
class MouthDataset:
    """All sequences concatenated, with one row per step in every array.

    `sequence_starts` and `sequence_stops` give the half-open range of rows of each row's sequence.
    `qualities` has the two columns of `ImageQuality`.
    """

    patches: np.ndarray
    head_features: np.ndarray
    labels: np.ndarray
    sequence_types: np.ndarray
    qualities: np.ndarray
    sources: np.ndarray
    folds: np.ndarray
    sequence_starts: np.ndarray
    sequence_stops: np.ndarray
    occluded_mouth_sources: tuple[str, ...] = ()

    @classmethod
    def from_sequences(
        cls,
        clips: Sequence[Clip],
        sequences_by_clip: Sequence[Sequence[MouthSequence]],
        occluded_mouth_sources: tuple[str, ...] = (),
    ) -> MouthDataset:
        """Concatenate the sequences of all `clips`, with one row per time step.

        `occluded_mouth_sources` are the `Clip.source` values (corpus directories) whose clips
        mostly show a hand or an object at the mouth.
        """
        sequences = [
            sequence for clip_sequences in sequences_by_clip for sequence in clip_sequences
        ]
        sequence_counts = [len(clip_sequences) for clip_sequences in sequences_by_clip]
        # Each of these arrays has one element per sequence.
        lengths = np.array([len(sequence.labels) for sequence in sequences])
        stops = lengths.cumsum()
        sequence_types = np.array([sequence.sequence_type for sequence in sequences])
        qualities = np.array([sequence.quality for sequence in sequences], np.float32)
        sources = np.repeat([clip.source for clip in clips], sequence_counts)
        folds = np.repeat(assign_folds(clips), sequence_counts)
        return cls(
            patches=np.concatenate([sequence.patches for sequence in sequences]),
            head_features=np.concatenate([sequence.head_features for sequence in sequences]),
            labels=np.concatenate([sequence.labels for sequence in sequences]),
            sequence_types=np.repeat(sequence_types, lengths),
            qualities=np.repeat(qualities, lengths, axis=0),
            sources=np.repeat(sources, lengths),
            folds=np.repeat(folds, lengths),
            sequence_starts=np.repeat(stops - lengths, lengths),
            sequence_stops=np.repeat(stops, lengths),
            occluded_mouth_sources=occluded_mouth_sources,
        )

    @cached_property
    def is_unoccluded(self) -> np.ndarray:
        """Whether each row has no hand or object at the mouth, either synthetic or real."""
        has_synthetic_occluder = self.sequence_types == SequenceType.MOVING_OCCLUDER
        has_real_occluder = np.isin(self.sources, self.occluded_mouth_sources)
        return np.asarray(~has_synthetic_occluder & ~has_real_occluder)

    @cached_property
    def loss_weights(self) -> np.ndarray:
        """Each row's loss weight: `_PAUSE_LOSS_WEIGHT` for non-speech near speech, otherwise 1.

        Such pauses are scarce in the training data.
        """
        row_indices = np.arange(len(self.labels))
        is_speaking = self.labels == 1
        speaking_counts = np.concatenate([[0], is_speaking.cumsum()])
        window_starts = np.maximum(row_indices - _PAUSE_STEPS_AFTER_SPEECH, self.sequence_starts)
        window_stops = np.minimum(row_indices + _PAUSE_STEPS_BEFORE_SPEECH + 1, self.sequence_stops)
        is_near_speech = speaking_counts[window_stops] > speaking_counts[window_starts]
        is_pause = is_near_speech & ~is_speaking
        return np.asarray(np.where(is_pause, _PAUSE_LOSS_WEIGHT, 1), np.float32)

    def get_quality_targets(self, row_indices: np.ndarray) -> np.ndarray:
        """Return the quality network's targets, of shape (rows, 4).

        The columns are: mouth uncovered, face present, brightness and sharpness. Without a face,
        the other three are NaN.
        """
        sequence_types = self.sequence_types[row_indices]
        brightness, sharpness = self.qualities[row_indices].T
        faceless_types = (SequenceType.FACE_OCCLUDED, SequenceType.MISALIGNED_BOX)
        has_face = ~np.isin(sequence_types, faceless_types)
        is_uncovered = sequence_types != SequenceType.MASKED
        return np.column_stack(
            [
                np.where(has_face, is_uncovered, np.nan),
                has_face,
                np.where(has_face, brightness, np.nan),
                np.where(has_face, sharpness, np.nan),
            ]
        )

    def sample_sequence_batches(
        self, rng: np.random.Generator, batch_count: int, *, excluded_fold: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the row indices of training sequences, and whether each step starts a segment.

        Both have shape (`batch_count`, `SEQUENCE_BATCH_SIZE`, `SEQUENCE_LENGTH_STEPS`). A training
        sequence concatenates random segments (runs of consecutive rows), and a splice is the first
        step of a segment. Splices teach the network to change its output, since most clips have one
        label throughout.
        """
        probabilities = self._compute_segment_probabilities(excluded_fold)
        shape = (batch_count, SEQUENCE_BATCH_SIZE, SEQUENCE_LENGTH_STEPS)
        sampled_rows = rng.choice(len(probabilities), shape, p=probabilities)
        # Draw a segment start for every step. The loop overwrites it except at splices.
        row_indices = np.maximum(sampled_rows - _LEAD_IN_STEPS, self.sequence_starts[sampled_rows])
        is_splice = rng.random(shape) < _SPLICE_PROBABILITY
        is_splice[..., 0] = True
        for step in range(1, SEQUENCE_LENGTH_STEPS):
            previous_rows = row_indices[..., step - 1]
            next_rows = previous_rows + 1
            is_splice[..., step] |= next_rows == self.sequence_stops[previous_rows]
            is_step_spliced: np.ndarray = is_splice[..., step]
            splice_rows: np.ndarray = row_indices[..., step]
            row_indices[..., step] = np.where(is_step_spliced, splice_rows, next_rows)
        return row_indices, is_splice

    def _compute_segment_probabilities(self, excluded_fold: int) -> np.ndarray:
        """Return the probability that a training segment is sampled at each row (time step).

        Rows of `excluded_fold` get 0. Speech and silence each get a total of 0.5, of which silence
        gives `_FROZEN_FRACTION` to `FROZEN` sequences (one repeated frame). Labels are also
        balanced within each sequence type, so that no augmentation predicts the label.
        """
        is_included = self.folds != excluded_fold
        weights = np.zeros(len(self.labels))
        for sequence_type, type_weight in _SEQUENCE_SAMPLING_WEIGHTS.items():
            has_type = is_included & (self.sequence_types == sequence_type)
            type_labels = np.where(has_type, self.labels, UNLABELED)
            weights += type_weight * compute_balanced_weights(self.sources, type_labels)
        for label, label_fraction in ((0, 0.5 - _FROZEN_FRACTION), (1, 0.5)):
            has_label = self.labels == label
            weights[has_label] *= label_fraction / weights[has_label].sum()
        is_frozen = is_included & (self.sequence_types == SequenceType.FROZEN)
        weights[is_frozen] += _FROZEN_FRACTION / max(int(np.count_nonzero(is_frozen)), 1)
        return np.asarray(weights / weights.sum())

    def sample_quality_batches(self, rng: np.random.Generator, batch_count: int) -> np.ndarray:
        """Return row indices of single steps, of shape (`batch_count`, `QUALITY_BATCH_SIZE`, 1).

        They train the image-quality network. Each augmentation type has a fixed total weight,
        within which the steps of long sequences are downweighted.
        """
        step_weights = (self.sequence_stops - self.sequence_starts) ** _SEQUENCE_LENGTH_EXPONENT
        weights = np.zeros(len(self.labels))
        for sequence_type, type_weight in _QUALITY_SAMPLING_WEIGHTS.items():
            has_type = self.sequence_types == sequence_type
            weights[has_type] = type_weight * step_weights[has_type] / step_weights[has_type].sum()
        shape = (batch_count, QUALITY_BATCH_SIZE, 1)
        return rng.choice(len(weights), shape, p=weights / weights.sum())


def augment_batch(
    patches: np.ndarray, head_features: np.ndarray, rng: np.random.Generator
) -> tuple[torch.Tensor, torch.Tensor]:
    """Randomly mirror and shift each sequence, and apply a random gain to each of its planes.

    `patches` has shape (sequences, steps, planes, rows, columns), and `head_features` has shape
    (sequences, steps, features). A plane is a motion or appearance channel of the mouth patch.
    Return both as tensors of the same shapes.
    """
    sequence_count, _, plane_count, row_count, column_count = patches.shape
    log_gains = rng.normal(0, _LOG_GAIN_DEVIATION, (sequence_count, 1, plane_count, 1, 1))
    gains = np.exp(log_gains).astype(np.float32)
    is_mirrored = np.asarray(rng.random(sequence_count) < 0.5)
    crop_origins = rng.integers(0, 2 * _MAX_SHIFT_PX + 1, (sequence_count, 2))

    margin = (_MAX_SHIFT_PX, _MAX_SHIFT_PX)
    padded_patches = np.pad(patches, [(0, 0), (0, 0), (0, 0), margin, margin], 'edge')
    shifted_patches = np.empty_like(patches)
    for index, (top, left) in enumerate(crop_origins):
        crop = padded_patches[index, ..., top : top + row_count, left : left + column_count]
        shifted_patches[index] = crop[..., ::-1] if is_mirrored[index] else crop

    # Plane 0 and head feature 0 are horizontal motion, which mirroring reverses.
    gains[is_mirrored, :, 0] *= -1
    head_features = head_features.copy()
    head_features[is_mirrored, :, 0] *= -1
    scaled_patches = torch.from_numpy(shifted_patches) * torch.from_numpy(gains)
    return scaled_patches, torch.from_numpy(head_features)
