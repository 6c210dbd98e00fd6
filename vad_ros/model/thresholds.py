"""Derive the hysteresis thresholds for each observation condition from the model and settings."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from vad_ros.core import Settings
from vad_ros.core.math import compute_logit, compute_sigmoid
from vad_ros.cues.base import AUDIO_VISUAL, CLEAR, PARTLY_OCCLUDED
from vad_ros.turns.hysteresis import HysteresisThresholds

HYSTERESIS_MARGIN_LOGIT = 0.25  # On each side of a band's edge, so that states do not flicker.
MIN_SPEECH_DURATION_S = 0.1  # Parting, licking or pursing the lips takes less time than this.


class AbstentionBand(NamedTuple):
    """The range of speech logits for which the state is UNKNOWN."""

    low: float
    high: float


class DecisionThresholds(NamedTuple):
    """A model's abstention band for each observation condition.

    `default_start` and `default_stop` are the probabilities that this model uses while the
    settings `start_threshold` and `stop_threshold` have their default values.
    """

    bands: Mapping[str, AbstentionBand]
    default_start: float = Settings.start_threshold
    default_stop: float = Settings.stop_threshold

    @classmethod
    def from_manifest(cls, manifest: Mapping[str, Any]) -> DecisionThresholds:
        """Read the thresholds from a model's manifest.

        `limits` maps each observation condition (such as an occluded mouth) to the low and high
        logit between which the state is UNKNOWN. The optional `usual_thresholds` holds the default
        start and stop probabilities.
        """
        bands = {
            condition: AbstentionBand(*map(float, edges))
            for condition, edges in manifest['limits'].items()
        }
        if 'usual_thresholds' not in manifest:
            return cls(bands)
        default_start, default_stop = manifest['usual_thresholds']
        return cls(bands, float(default_start), float(default_stop))


_AUDIO_VISUAL_THRESHOLDS = DecisionThresholds({AUDIO_VISUAL: AbstentionBand(-1.75, 0.95)})
"""Chosen out of fold for the voice network, whose logits have the same scale in every model."""


def compute_hysteresis_thresholds(
    settings: Settings, condition: str, decision_thresholds: DecisionThresholds
) -> HysteresisThresholds:
    """Return the thresholds for an observation `condition`, such as an occluded mouth.

    The condition's `band` is the range of speech logits that gives UNKNOWN. `band.low` gives the
    SILENT thresholds, and `band.high` the SPEAKING thresholds. Both are shifted by the logit
    difference between `base_thresholds` and the defaults in `Settings`. A clear or partly occluded
    mouth uses `base_thresholds` for SPEAKING, as does a condition without a band.
    """
    if condition == AUDIO_VISUAL:  # The voice network's logits have the same scale in every model.
        decision_thresholds = _AUDIO_VISUAL_THRESHOLDS
    base_thresholds = _get_base_thresholds(settings, decision_thresholds)
    band = decision_thresholds.bands.get(condition)
    if band is None:
        return base_thresholds

    start_shift = compute_logit(base_thresholds.start) - compute_logit(Settings.start_threshold)
    silence_start = compute_sigmoid(band.low + start_shift - HYSTERESIS_MARGIN_LOGIT)
    silence_stop = compute_sigmoid(band.low + start_shift + HYSTERESIS_MARGIN_LOGIT)
    if condition == CLEAR:  # With a clear mouth, any probability below `stop` is SILENT.
        silence_start = max(silence_start, base_thresholds.stop)
        silence_stop = max(silence_stop, base_thresholds.stop)
    if condition in (CLEAR, PARTLY_OCCLUDED):
        return base_thresholds._replace(
            silence_start=silence_start,
            silence_stop=silence_stop,
            min_duration_on_s=MIN_SPEECH_DURATION_S,
            is_relative=True,
        )

    start = compute_sigmoid(band.high + start_shift + HYSTERESIS_MARGIN_LOGIT)
    stop_edge_logit = (
        band.high + compute_logit(base_thresholds.stop) - compute_logit(Settings.stop_threshold)
    )
    stop = compute_sigmoid(stop_edge_logit - HYSTERESIS_MARGIN_LOGIT)
    return HysteresisThresholds(
        start=start,
        stop=min(stop, start),
        min_duration_off_s=base_thresholds.min_duration_off_s,
        silence_start=silence_start,
        silence_stop=silence_stop,
        allows_early_onset=condition == AUDIO_VISUAL,
    )


def _get_base_thresholds(
    settings: Settings, decision_thresholds: DecisionThresholds
) -> HysteresisThresholds:
    """Return the start and stop thresholds of `settings`, before any per-condition adjustment.

    A threshold that has its default value is replaced by the model's default from
    `decision_thresholds`.
    """
    start = settings.start_threshold
    if start == Settings.start_threshold:
        start = decision_thresholds.default_start
    stop = settings.stop_threshold
    if stop == Settings.stop_threshold:
        stop = decision_thresholds.default_stop
    return HysteresisThresholds(start, stop, min_duration_off_s=settings.max_pause)
