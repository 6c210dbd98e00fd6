"""Count one person's errors under a grid of thresholds, without running the detector again."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vad_ros.core import Settings, State
from vad_ros.evaluation.blocks import BLOCK_FRAMES, Block
from vad_ros.evaluation.timing import measure_turn_timing
from vad_ros.model.thresholds import DecisionThresholds, compute_hysteresis_thresholds
from vad_ros.turns.hysteresis import EvidenceStep, compute_states

TUNED_SETTING_NAMES = ('start_threshold', 'stop_threshold', 'max_pause')
_START_THRESHOLDS = (0.45, 0.55, 0.65, 0.75, 0.83, 0.9, 0.95, 0.98)
_STOP_THRESHOLDS = (0.2, 0.35, 0.5, 0.65)
_MAX_PAUSES_S = (0.1, 0.2, 0.4, 0.8)


class LabeledTrack(NamedTuple):
    """One person's recorded evidence and ground truth."""

    steps: Sequence[EvidenceStep]
    decision_frames: Sequence[int]  # The frame index of each step.
    frame_labels: Mapping[int, bool]
    blocks: Sequence[Block]


class ConfusionCounts(NamedTuple):
    """One row of the grid search. The first three fields count blocks, and the last turns."""

    true_positives: int
    false_positives: int
    false_negatives: int
    false_starts: int


def get_tuned_values(settings: Settings) -> dict[str, float]:
    """Return the values of the settings that the grid search varies, by name."""
    return {name: getattr(settings, name) for name in TUNED_SETTING_NAMES}


def build_candidate_settings(settings: Settings) -> list[Settings]:
    """Return copies of `settings` for a grid of start thresholds, stop thresholds and pauses.

    They are sorted by L1 distance from the current values, which therefore come first. A search
    that takes the first of equally good candidates thus makes the smallest change.
    """
    current_values = tuple(get_tuned_values(settings).values())
    grid = {current_values}
    for start_threshold, stop_threshold, max_pause_s in itertools.product(
        _START_THRESHOLDS, _STOP_THRESHOLDS, _MAX_PAUSES_S
    ):
        if stop_threshold <= start_threshold:
            grid.add((start_threshold, stop_threshold, max_pause_s))

    def compute_sort_key(values: tuple[float, ...]) -> tuple[float, tuple[float, ...]]:
        distance = np.abs(np.subtract(values, current_values)).sum()
        return distance, values

    return [
        replace(settings, start_threshold=start, stop_threshold=stop, max_pause=max_pause_s)
        for start, stop, max_pause_s in sorted(grid, key=compute_sort_key)
    ]


def replay_states(
    steps: Sequence[EvidenceStep], settings: Settings, decision_thresholds: DecisionThresholds
) -> list[State]:
    """Return the state that the detector would output at each step under `settings`.

    A step is one person's recorded speech probability and observation condition, such as a clear or
    an occluded mouth. Each condition has its own hysteresis thresholds.
    """
    conditions = {step.condition for step in steps}
    thresholds_by_condition = {
        condition: compute_hysteresis_thresholds(settings, condition, decision_thresholds)
        for condition in conditions
    }
    return compute_states(steps, thresholds_by_condition)


def run_grid_search(
    track: LabeledTrack,
    candidates: Sequence[Settings],
    decision_thresholds: DecisionThresholds,
    frame_times_s: np.ndarray,
    frame_period_s: float,
) -> np.ndarray:
    """Recompute one person's states under each of `candidates`, and count the errors.

    Return an integer array of shape (len(candidates), 4), whose rows are `ConfusionCounts`. A step
    is one recorded decision, and each 10-frame block takes the state of its newest step.
    `frame_times_s` covers the entire recording.
    """
    step_indices = _find_newest_steps(track)
    labels = np.array([block.label for block in track.blocks], bool)
    rows = []
    for settings in candidates:
        states = replay_states(track.steps, settings, decision_thresholds)
        # A block without a step has index -1, which selects the appended UNKNOWN.
        block_states = np.array([*states, State.UNKNOWN])[step_indices]
        predictions = block_states == State.SPEAKING
        timing = measure_turn_timing(
            track.frame_labels, track.decision_frames, states, frame_times_s, frame_period_s
        )
        counts = ConfusionCounts(
            true_positives=int(np.count_nonzero(predictions & labels)),
            false_positives=int(np.count_nonzero(predictions & ~labels)),
            false_negatives=int(np.count_nonzero(~predictions & labels)),
            false_starts=timing.false_start_count,
        )
        rows.append(counts)
    return np.array(rows)


def _find_newest_steps(track: LabeledTrack) -> np.ndarray:
    """Return, for each 10-frame block, the index in `track.steps` of its newest decision.

    The index is -1 for a block without a decision.
    """
    step_index_by_block = {
        frame_index // BLOCK_FRAMES: step_index
        for step_index, frame_index in enumerate(track.decision_frames)
    }
    return np.array([step_index_by_block.get(block.block_index, -1) for block in track.blocks], int)
