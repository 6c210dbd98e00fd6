"""Fit each observation condition's abstention band, by running the detector's own hysteresis."""

import bisect
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from vad_ros.core import Settings, State
from vad_ros.core.math import compute_logit, compute_sigmoid
from vad_ros.cues.base import BODY_ONLY, CLEAR, LOW_QUALITY, OCCLUDED, PARTLY_OCCLUDED, PROFILE
from vad_ros.model.fusion import WEIGHT_SIGNS, FusionWeights
from vad_ros.model.thresholds import (
    AbstentionBand,
    DecisionThresholds,
    compute_hysteresis_thresholds,
)
from vad_ros.training.cross_validation import UNLABELED
from vad_ros.training.fusion import FusionDataset
from vad_ros.turns.hysteresis import EvidenceStep, compute_states

# Target error rates on the training clips. The rates on other people are somewhat higher.
MAX_FALSE_ALARM_RATES = {PROFILE: 0.09, LOW_QUALITY: 0.045, OCCLUDED: 0.045, BODY_ONLY: 0.045}
MAX_MISS_RATES = {
    PROFILE: 0.1,
    PARTLY_OCCLUDED: 0.17,
    LOW_QUALITY: 0.06,
    OCCLUDED: 0.08,
    BODY_ONLY: 0.06,
}
# The target fraction of conversations that is UNKNOWN while the mouth is clearly visible.
TARGET_CLEAR_UNKNOWN_RATE = 0.011

# A band for weak evidence reaches at least this far on both sides of the uninformative logit 0.
_MIN_HALF_WIDTH_LOGIT = 0.3
_CANDIDATE_WIDTHS_LOGIT = np.arange(0, 6, 0.05).tolist()
_STORED_DECIMALS = 2


def fit_abstention_bands(
    datasets: Mapping[str, FusionDataset],
    fusion_weights: FusionWeights,
    occluded_mouth_sources: Sequence[str],
) -> dict[str, AbstentionBand]:
    """Return the logit range in which the state is UNKNOWN, for each observation condition.

    `datasets` is keyed by condition, and a condition without data gets no band. `PROFILE` (a side
    view) and `PARTLY_OCCLUDED` use the rows of the `CLEAR` dataset that are in those conditions.
    `PARTLY_OCCLUDED` uses only the corpus directories in `occluded_mouth_sources`, or all
    directories if it is empty.
    """
    datasets = dict(datasets)
    if CLEAR in datasets:
        datasets[PROFILE] = datasets[CLEAR]
        datasets[PARTLY_OCCLUDED] = _restrict_to_sources(datasets[CLEAR], occluded_mouth_sources)
    return {
        condition: _fit_band(_BandEvaluator(condition, dataset, fusion_weights))
        for condition, dataset in datasets.items()
    }


def _restrict_to_sources(dataset: FusionDataset, sources: Sequence[str]) -> FusionDataset:
    """Return `dataset` with only the rows of `sources` labeled. Empty means all sources.

    A source is a directory of the corpus. The selected rows are marked as conversations, because
    `compute_conversation_weights` gives other rows no weight.
    """
    is_selected = np.ones(len(dataset.sources), bool)
    if sources:
        is_selected = np.isin(dataset.sources, sources)
    labels = np.where(is_selected, dataset.labels, UNLABELED)
    return dataset._replace(labels=labels, is_conversation=is_selected)


class _BandEvaluator:
    """Computes the weighted error rates of candidate bands on the rows of one condition."""

    def __init__(
        self, condition: str, dataset: FusionDataset, fusion_weights: FusionWeights
    ) -> None:
        """Compute each track's fused speech probabilities on the rows that are in `condition`.

        `condition` is an observation condition, such as an occluded mouth. Each row of `dataset` is
        one decision about one person.
        """
        self.condition = condition
        is_in_condition = dataset.conditions == condition
        condition_labels = np.where(is_in_condition, dataset.labels, UNLABELED)
        weights = dataset._replace(labels=condition_labels).compute_conversation_weights()
        # A track's rows of zero weight are included, because they affect its hysteresis.
        is_in_weighted_track = np.isin(dataset.track_keys, dataset.track_keys[weights > 0])
        is_used = is_in_condition & is_in_weighted_track
        self._weights = weights[is_used]
        self._labels = dataset.labels[is_used]

        logits = dataset.features[is_used] @ [fusion_weights[name] for name in WEIGHT_SIGNS]
        self._steps_by_track = defaultdict[str, list[EvidenceStep]](list)
        for track_key, stamp, probability in zip(
            dataset.track_keys[is_used].tolist(),
            dataset.stamps[is_used].tolist(),
            compute_sigmoid(logits).tolist(),
            strict=True,
        ):
            self._steps_by_track[track_key].append(EvidenceStep(stamp, probability, condition))

    def meets_miss_target(self, band: AbstentionBand) -> bool:
        """Return whether the SILENT rate of speaking rows is within `MAX_MISS_RATES`."""
        miss_rate = self._compute_state_rate(band, State.SILENT, labels=(1,))
        return miss_rate <= MAX_MISS_RATES[self.condition]

    def meets_false_alarm_target(self, band: AbstentionBand) -> bool:
        """Return whether the SPEAKING rate of silent rows is within `MAX_FALSE_ALARM_RATES`."""
        false_alarm_rate = self._compute_state_rate(band, State.SPEAKING, labels=(0,))
        return false_alarm_rate <= MAX_FALSE_ALARM_RATES[self.condition]

    def exceeds_unknown_target(self, band: AbstentionBand) -> bool:
        """Return whether the UNKNOWN rate with `band` exceeds `TARGET_CLEAR_UNKNOWN_RATE`."""
        unknown_rate = self._compute_state_rate(band, State.UNKNOWN, labels=(0, 1))
        return unknown_rate > TARGET_CLEAR_UNKNOWN_RATE

    def _compute_state_rate(
        self, band: AbstentionBand, state: State, labels: tuple[int, ...]
    ) -> float:
        """Return the weighted fraction of the rows with any of `labels` that get `state`.

        The states come from the detector's hysteresis, with the abstention `band`. Label 0 is
        silent, and 1 is speaking.
        """
        decision_thresholds = DecisionThresholds({self.condition: band})
        thresholds = compute_hysteresis_thresholds(Settings(), self.condition, decision_thresholds)
        states = []
        for steps in self._steps_by_track.values():
            states += compute_states(steps, {self.condition: thresholds})
        weights = np.where(np.isin(self._labels, labels), self._weights, 0.0)
        return float(weights @ np.equal(states, state) / max(weights.sum(), 1e-9))


def _fit_band(evaluator: _BandEvaluator) -> AbstentionBand:
    """Return the logit range in which the state is UNKNOWN, for the evaluator's condition.

    The band is widened until the UNKNOWN rate exceeds its target (`CLEAR`), the miss rate meets its
    target (`PARTLY_OCCLUDED`), or the miss and false-alarm rates both do (other conditions).
    """
    if evaluator.condition == CLEAR:
        band = _extend_below_start_threshold(evaluator.exceeds_unknown_target)
    elif evaluator.condition == PARTLY_OCCLUDED:
        band = _extend_below_start_threshold(evaluator.meets_miss_target)
    else:
        band = _fit_weak_evidence_band(evaluator)
    return AbstentionBand(round(band.low, _STORED_DECIMALS), round(band.high, _STORED_DECIMALS))


def _extend_below_start_threshold(
    is_wide_enough: Callable[[AbstentionBand], bool],
) -> AbstentionBand:
    """Return the narrowest abstention band, in logits, that satisfies `is_wide_enough`.

    Its upper edge is fixed at the default `start_threshold`. If no band satisfies `is_wide_enough`,
    the width is the largest of `_CANDIDATE_WIDTHS_LOGIT`.
    """
    high = compute_logit(Settings.start_threshold)
    min_width = _find_min_width(lambda width: is_wide_enough(AbstentionBand(high - width, high)))
    return AbstentionBand(high - min_width, high)


def _fit_weak_evidence_band(evaluator: _BandEvaluator) -> AbstentionBand:
    """Return the abstention band, in logits, for a mouth that is poorly observed or unobserved.

    From a minimal band around 0, the upper edge is raised until the false-alarm target is met, and
    then the lower edge is lowered until the miss target is met.
    """
    max_low = -_MIN_HALF_WIDTH_LOGIT
    min_high = _MIN_HALF_WIDTH_LOGIT
    high = min_high + _find_min_width(
        lambda width: evaluator.meets_false_alarm_target(AbstentionBand(max_low, min_high + width))
    )
    low = max_low - _find_min_width(
        lambda width: evaluator.meets_miss_target(AbstentionBand(max_low - width, high))
    )
    return AbstentionBand(low, high)


def _find_min_width(is_sufficient: Callable[[float], bool]) -> float:
    """Return the smallest sufficient width in `_CANDIDATE_WIDTHS_LOGIT`, or else the largest."""
    index = bisect.bisect_left(_CANDIDATE_WIDTHS_LOGIT, True, key=is_sufficient)
    return float(_CANDIDATE_WIDTHS_LOGIT[min(index, len(_CANDIDATE_WIDTHS_LOGIT) - 1)])
