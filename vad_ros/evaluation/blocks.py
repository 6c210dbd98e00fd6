"""Pair decisions with labels in blocks of 10 frames, and compute metrics over the blocks."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vad_ros.core import State
from vad_ros.evaluation.metrics import compute_auc, compute_f1, divide_or_nan
from vad_ros.recordings.results import Decision

BLOCK_FRAMES = 10
CALIBRATION_BIN_COUNT = 10
_METRIC_DECIMALS = 3


@dataclass(frozen=True, slots=True)
class Block:
    """The ground truth and the prediction for one person over `BLOCK_FRAMES` frames."""

    label: bool  # True if the person is labeled as speaking.
    probability: float
    state: State
    is_listener: bool  # True if the person never speaks in the recording.
    age_frames: int  # From the person's first labeled frame to the start of the block.
    person_id: str
    block_index: int  # The index of the block's first frame, divided by `BLOCK_FRAMES`.
    has_floor: bool = False

    @property
    def is_misclassified(self) -> bool:
        """Whether the predicted state is the opposite of the label. UNKNOWN never is."""
        opposite_state = State.SILENT if self.label else State.SPEAKING
        return self.state is opposite_state


class BlockArrays(NamedTuple):
    """Arrays with one element per block."""

    labels: np.ndarray
    predictions: np.ndarray  # True where the state is SPEAKING.
    probabilities: np.ndarray


def build_blocks(
    decisions: Iterable[Decision], labels: Mapping[str, Mapping[int, bool]]
) -> list[Block]:
    """Split each person's labeled frames into blocks of 10 frames, counting from frame 0.

    `labels` is True for speaking, by person id and frame index. A block's prediction is the newest
    decision inside it. A block without a decision is UNKNOWN, with probability 0.
    """
    newest_statuses = {
        (status.person_id, frame_index // BLOCK_FRAMES): status for frame_index, status in decisions
    }
    blocks = []
    for person_id, frame_labels in labels.items():
        is_listener = not any(frame_labels.values())
        first_frame_index = min(frame_labels, default=0)
        for block_index, label in _compute_majority_labels(frame_labels).items():
            status = newest_statuses.get((person_id, block_index))
            block = Block(
                label=label,
                probability=status.probability if status else 0.0,
                state=status.state if status else State.UNKNOWN,
                is_listener=is_listener,
                age_frames=block_index * BLOCK_FRAMES - first_frame_index,
                person_id=person_id,
                block_index=block_index,
                has_floor=bool(status.has_floor) if status else False,
            )
            blocks.append(block)
    return blocks


def _compute_majority_labels(frame_labels: Mapping[int, bool]) -> dict[int, bool]:
    """Return whether most frames of each 10-frame block are labeled as speaking, by block index.

    `frame_labels` is keyed by frame index. The result is in ascending order. A tie is False.
    """
    labels_by_block = defaultdict[int, list[bool]](list)
    for frame_index, label in frame_labels.items():
        labels_by_block[frame_index // BLOCK_FRAMES].append(label)
    return {
        block_index: labels.count(True) > labels.count(False)
        for block_index, labels in sorted(labels_by_block.items())
    }


def count_speaking_blocks(blocks: Iterable[Block]) -> int:
    """Return the number of blocks that are labeled as speaking."""
    return sum(1 for block in blocks if block.label)


def to_block_arrays(blocks: Sequence[Block]) -> BlockArrays:
    """Return the labels, predictions and probabilities, each of shape (len(blocks),)."""
    return BlockArrays(
        labels=np.array([block.label for block in blocks], bool),
        predictions=np.array([block.state is State.SPEAKING for block in blocks], bool),
        probabilities=np.array([block.probability for block in blocks]),
    )


def compute_block_auc(blocks: Sequence[Block]) -> float:
    """Return the ROC AUC of the speech probabilities, or NaN unless both labels occur."""
    arrays = to_block_arrays(blocks)
    return compute_auc(arrays.labels, arrays.probabilities)


def compute_block_f1(blocks: Sequence[Block]) -> float:
    """Return the F1 of the SPEAKING state. UNKNOWN counts as not speaking."""
    arrays = to_block_arrays(blocks)
    return compute_f1(arrays.labels, arrays.predictions)


def compute_state_fraction(blocks: Sequence[Block], state: State) -> float:
    """Return the fraction of `blocks` that have `state`, or NaN if there are no blocks."""
    matching_count = sum(1 for block in blocks if block.state is state)
    return divide_or_nan(matching_count, len(blocks))


def compute_block_metrics(blocks: Sequence[Block]) -> dict[str, float]:
    """Return rounded metrics of 10-frame blocks, keyed as in manifests and accuracy tables.

    `missed` is the fraction of speech predicted SILENT, `false` the fraction of silence predicted
    SPEAKING, and `unknown` the fraction of all blocks that are UNKNOWN. An undefined metric is NaN.
    """
    speaking_blocks = [block for block in blocks if block.label]
    silent_blocks = [block for block in blocks if not block.label]
    metrics = {
        'auc': compute_block_auc(blocks),
        'f1': compute_block_f1(blocks) if speaking_blocks else math.nan,
        'recall': compute_state_fraction(speaking_blocks, State.SPEAKING),
        'missed': compute_state_fraction(speaking_blocks, State.SILENT),
        'false': compute_state_fraction(silent_blocks, State.SPEAKING),
        'unknown': compute_state_fraction(blocks, State.UNKNOWN),
    }
    return {name: round(value, _METRIC_DECIMALS) for name, value in metrics.items()}


def compute_calibration_error(blocks: Sequence[Block]) -> float:
    """Return the expected calibration error, over probability bins of equal width.

    A bin's summed residual is its size times (mean probability - fraction labeled as speaking).
    """
    arrays = to_block_arrays(blocks)
    residuals = arrays.probabilities - np.where(arrays.labels, 1.0, 0.0)
    bin_indices = (arrays.probabilities * CALIBRATION_BIN_COUNT).astype(int)
    bin_indices = np.minimum(bin_indices, CALIBRATION_BIN_COUNT - 1)
    residual_by_bin = np.bincount(bin_indices, residuals)
    return float(np.abs(residual_by_bin).sum() / len(blocks))
