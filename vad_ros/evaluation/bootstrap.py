"""Compute metrics over a population of people, and their bootstrap confidence intervals."""

import math
import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from vad_ros.core import State
from vad_ros.evaluation.blocks import Block, compute_block_f1, to_block_arrays
from vad_ros.evaluation.metrics import (
    compute_auc_from_ranks,
    compute_dense_ranks,
    compute_f1,
    divide_or_nan,
)
from vad_ros.evaluation.timing import TurnTiming

SECONDS_PER_MINUTE = 60
_RESAMPLE_COUNT = 1000
_RESAMPLE_SEED = 0
_INTERVAL_QUANTILES = (0.025, 0.975)  # A 95% interval.


class FloorCounts(NamedTuple):
    """How many blocks a person spent in each role, and in how many of those they held the floor."""

    held_as_sole_speaker: int = 0
    sole_speaker: int = 0
    held_as_listener: int = 0
    listener: int = 0  # Silent while another person speaks.


class BootstrapUnit(NamedTuple):
    """The data that is resampled as a whole: one person, or one time range of a person."""

    blocks: Sequence[Block]
    timing: TurnTiming
    floor_counts: FloorCounts = FloorCounts()


class BootstrapPopulation:
    """Computes the metrics of `evaluation.json`, with each unit counted any number of times."""

    def __init__(self, units: Sequence[BootstrapUnit]) -> None:
        """Flatten `units` into arrays, so that a bootstrap resample only has to reweight them.

        A unit is what the bootstrap draws as a whole: one person, or one time range of a person. It
        has a label and a prediction for each block of 10 frames.
        """
        blocks = [block for unit in units for block in unit.blocks]
        arrays = to_block_arrays(blocks)
        self._labels = arrays.labels
        self._predictions = arrays.predictions
        self._probability_ranks = compute_dense_ranks(arrays.probabilities)
        self._is_unknown = np.array([block.state is State.UNKNOWN for block in blocks])

        self._unit_indices = np.arange(len(units))
        block_counts = [len(unit.blocks) for unit in units]
        self._unit_index_by_block = np.repeat(self._unit_indices, block_counts)
        self._floor_counts = np.array([unit.floor_counts for unit in units])
        self._timings = [unit.timing for unit in units]

        # F1 is undefined for a unit without labeled speech.
        speaker_indices = [
            index for index, unit in enumerate(units) if any(block.label for block in unit.blocks)
        ]
        self._speaker_indices = np.array(speaker_indices, int)
        self.speaker_f1_scores = np.array(
            [compute_block_f1(units[index].blocks) for index in speaker_indices]
        )

    def compute_metrics(self, draw_counts: np.ndarray | None = None) -> dict[str, float]:
        """Return the metrics by their key in `evaluation.json`. An undefined metric is NaN.

        Unit i (a person, or a time range of one) counts `draw_counts[i]` times, or once by default.
        `floor_right` and `floor_wrong` are the fractions of time in which a sole speaker and a
        listener, respectively, held the conversational floor. The delays are medians in seconds.
        """
        if draw_counts is None:
            draw_counts = np.ones(len(self._unit_indices), int)
        timings = [self._timings[index] for index in np.repeat(self._unit_indices, draw_counts)]
        false_start_count = sum(timing.false_start_count for timing in timings)
        duration_s = sum(timing.duration_s for timing in timings)
        floor_counts = FloorCounts(*(draw_counts @ self._floor_counts))
        return {
            'mean_f1': self._compute_mean_f1(draw_counts),
            **self._compute_pooled_metrics(draw_counts),
            'false_starts_per_minute': divide_or_nan(
                SECONDS_PER_MINUTE * false_start_count, duration_s
            ),
            'floor_right': divide_or_nan(
                floor_counts.held_as_sole_speaker, floor_counts.sole_speaker
            ),
            'floor_wrong': divide_or_nan(floor_counts.held_as_listener, floor_counts.listener),
            'onset_delay': _compute_median(collect_onset_delays(timings)),
            'offset_delay': _compute_median(collect_offset_delays(timings)),
        }

    def _compute_mean_f1(self, draw_counts: np.ndarray) -> float:
        """Return the mean F1 of the units (people, or time ranges) that have labeled speech.

        Unit i has the weight `draw_counts[i]`. The result is NaN if no such unit was drawn.
        """
        speaker_counts = draw_counts[self._speaker_indices]
        return divide_or_nan(speaker_counts @ self.speaker_f1_scores, speaker_counts.sum())

    def _compute_pooled_metrics(self, draw_counts: np.ndarray) -> dict[str, float]:
        """Return metrics over the 10-frame blocks of all units (people, or time ranges) together.

        Each block of unit i counts `draw_counts[i]` times. `unknown` is the fraction of blocks
        whose state is UNKNOWN. An undefined metric is NaN.
        """
        weights = draw_counts[self._unit_index_by_block].astype(float)
        true_positives = weights @ (self._labels & self._predictions)
        positives = weights @ self._labels
        predicted_positives = weights @ self._predictions
        return {
            'f1': compute_f1(self._labels, self._predictions, weights) if positives else math.nan,
            'auc': compute_auc_from_ranks(self._labels, self._probability_ranks, weights),
            'precision': divide_or_nan(true_positives, predicted_positives),
            'recall': divide_or_nan(true_positives, positives),
            'unknown': divide_or_nan(weights @ self._is_unknown, weights.sum()),
        }


def collect_onset_delays(timings: Iterable[TurnTiming]) -> list[float]:
    """Return the seconds from each labeled start of speech to its detection; infinity if missed."""
    return [delay_s for timing in timings for delay_s in timing.onset_delays_s.values()]


def collect_offset_delays(timings: Iterable[TurnTiming]) -> list[float]:
    """Return the seconds from each labeled end of speech to its detection; infinity if missed."""
    return [delay_s for timing in timings for delay_s in timing.offset_delays_s.values()]


def draw_resamples(unit_count: int) -> list[np.ndarray]:
    """Return seeded bootstrap resamples of `unit_count` items, such as people or folds.

    Each is an array of shape (unit_count,) with the number of times that each item was drawn. A
    single item cannot be resampled, and gives an empty list.
    """
    if unit_count == 1:
        return []
    rng = np.random.default_rng(_RESAMPLE_SEED)
    probabilities = [1 / unit_count] * unit_count
    return list(rng.multinomial(unit_count, probabilities, _RESAMPLE_COUNT))


def compute_confidence_interval(resampled_values: Sequence[float]) -> list[float]:
    """Return the 95% percentile interval as [low, high], ignoring NaN, or [] without any values."""
    values = sorted(value for value in resampled_values if not math.isnan(value))
    if not values:
        return []
    last_index = len(values) - 1
    return [values[round(quantile * last_index)] for quantile in _INTERVAL_QUANTILES]


def _compute_median(values: Sequence[float]) -> float:
    return statistics.median(values) if values else math.nan
