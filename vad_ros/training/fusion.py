"""Fit the fusion weights to the fusion features that the detector computes out of fold."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression

from vad_ros.core.settings import VISUAL_CUES
from vad_ros.cues.base import BODY_ONLY, CLEAR, LOW_QUALITY, OCCLUDED
from vad_ros.model.fusion import WEIGHT_SIGNS, FusionWeights, select_condition
from vad_ros.recordings.corpus import Clip
from vad_ros.training.clip_samples import ClipSamples
from vad_ros.training.cross_validation import UNLABELED, compute_balanced_weights
from vad_ros.training.labels import get_label, is_assumed_silent
from vad_ros.training.out_of_fold import (
    ClipVariant,
    OutOfFoldReplay,
    ReplayResult,
    VariantSelector,
    select_original,
)

_TOTAL_SAMPLE_WEIGHT_PER_CONDITION = 100.0  # A higher value weakens the L2 penalty.
_CONVERSATION_WEIGHT_FRACTION = 0.5  # This much of that weight goes to conversations alone.


class FusionDataset(NamedTuple):
    """One row for each decision that used a cue. A track's rows are contiguous and in time order.

    `features` has shape (rows, len(WEIGHT_SIGNS)), and every other field has shape (rows,).
    `conditions` has the observation condition that the detector selected for each row.
    """

    track_keys: np.ndarray
    stamps: np.ndarray
    sources: np.ndarray
    is_conversation: np.ndarray
    labels: np.ndarray
    conditions: np.ndarray
    features: np.ndarray

    def compute_conversation_weights(self) -> np.ndarray:
        """Return label-balanced sample weights, in which rows outside conversation clips get 0.

        If the conversations lack either speaking or silent rows, all rows are weighted instead.
        """
        conversation_labels = np.where(self.is_conversation, self.labels, UNLABELED)
        if _has_both_labels(conversation_labels):
            return compute_balanced_weights(self.sources, conversation_labels)
        return compute_balanced_weights(self.sources, self.labels)


class _FusionRow(NamedTuple):
    """One row of a `FusionDataset`, with the fields in the same order."""

    track_key: str
    stamp: int
    source: str
    is_conversation: bool
    label: int
    condition: str
    features: list[float]


class _ConditionSimulation(NamedTuple):
    """The enabled cues and the clip variants that produce one observation condition."""

    cue_names: tuple[str, ...]
    select_variants: VariantSelector


def _select_clear_variants(clip: Clip, samples: ClipSamples) -> list[ClipVariant]:
    """Return the unaugmented clip, or nothing if its labels are only assumed to be silent."""
    if is_assumed_silent(clip):
        return []
    return select_original(clip, samples)


def _select_degraded_variants(clip: Clip, samples: ClipSamples) -> list[ClipVariant]:
    """Return each face video from a simulated low-quality camera.

    The result is empty if the clip's labels are only assumed to be silent.
    """
    if is_assumed_silent(clip):
        return []
    return [ClipVariant(video.labels, video.feature_frames) for video in samples.degraded_videos]


def _select_masked_variants(clip: Clip, samples: ClipSamples) -> list[ClipVariant]:
    """Return the clip with synthetic masks over the mouths. Without masks, it has no frames."""
    return [ClipVariant(samples.labels, samples.masked_frames)]


def _select_original_if_masked(clip: Clip, samples: ClipSamples) -> list[ClipVariant]:
    """Return the unaugmented clip if it also has a version with masked mouths, or else nothing."""
    if not samples.masked_frames:
        return []
    return select_original(clip, samples)


_SIMULATIONS = {
    CLEAR: _ConditionSimulation(VISUAL_CUES, _select_clear_variants),
    LOW_QUALITY: _ConditionSimulation(('mouth',), _select_degraded_variants),
    OCCLUDED: _ConditionSimulation(VISUAL_CUES, _select_masked_variants),
    BODY_ONLY: _ConditionSimulation(('body',), _select_original_if_masked),
}


def create_unit_weights() -> FusionWeights:
    """Return fusion weights that are all 1, so that the cues compute every fusion feature."""
    return dict.fromkeys(WEIGHT_SIGNS, 1.0)


def build_fusion_datasets(
    replay: OutOfFoldReplay, conditions: Sequence[str] = tuple(_SIMULATIONS)
) -> dict[str, FusionDataset]:
    """Return the fusion's training data by observation condition, such as an occluded mouth.

    `_SIMULATIONS` gives the cues and clip variants to replay for each of `conditions`. A condition
    is omitted unless its replay yields both speaking and silent rows.
    """
    datasets = {}
    for condition in conditions:
        cue_names, select_variants = _SIMULATIONS[condition]
        rows = _collect_rows(replay.replay_variants(cue_names, select_variants))
        if not rows:
            continue
        dataset = FusionDataset(*map(np.array, zip(*rows, strict=True)))
        if _has_both_labels(dataset.labels):
            datasets[condition] = dataset
    return datasets


def _has_both_labels(labels: np.ndarray) -> bool:
    """Return whether `labels` contains both 0 (silent) and 1 (speaking)."""
    return {0, 1} <= set(labels)


def _collect_rows(results: Sequence[ReplayResult]) -> list[_FusionRow]:
    """Return a row for each decision that used a cue, grouped by track and in time order."""
    rows = []
    for result_index, result in enumerate(results):
        decisions_by_person = sorted(
            result.decisions, key=lambda replayed: replayed.decision.status.person_id
        )
        for (frame_index, status), features in decisions_by_person:
            if not status.cues:
                continue
            row = _FusionRow(
                track_key=f'{result_index} {status.person_id}',
                stamp=status.stamp,
                source=result.source,
                is_conversation=result.is_conversation,
                label=get_label(result.labels, status.person_id, frame_index),
                condition=select_condition(features),
                features=[features.get(name, 0.0) for name in WEIGHT_SIGNS],
            )
            rows.append(row)
    return rows


def fit_fusion_weights(datasets: Mapping[str, FusionDataset]) -> FusionWeights:
    """Return the coefficients, by name, of a label-balanced logistic regression on all `datasets`.

    `datasets` is keyed by observation condition. Rows from conversations get extra sample weight.
    In other clips, silence is mostly a speaker's pause, so a fit to those clips alone is
    underconfident about both listeners and speakers.
    """
    features = []
    labels = []
    sample_weights = []
    for dataset in datasets.values():
        row_weights = compute_balanced_weights(dataset.sources, dataset.labels)
        conversation_weights = dataset.compute_conversation_weights()
        row_weights += _CONVERSATION_WEIGHT_FRACTION * (conversation_weights - row_weights)
        is_labeled = dataset.labels != UNLABELED
        features.append(dataset.features[is_labeled])
        labels.append(dataset.labels[is_labeled])
        sample_weights.append(row_weights[is_labeled])
    coefficients = _fit_sign_constrained_regression(
        np.concatenate(features),
        np.concatenate(labels),
        _TOTAL_SAMPLE_WEIGHT_PER_CONDITION * np.concatenate(sample_weights),
    )
    return dict(zip(WEIGHT_SIGNS, coefficients.tolist(), strict=True))


def _fit_sign_constrained_regression(
    features: np.ndarray, labels: np.ndarray, sample_weights: np.ndarray
) -> np.ndarray:
    """Return logistic regression coefficients that satisfy `WEIGHT_SIGNS`.

    A coefficient of the wrong sign can only be noise, so its feature is zeroed and the fit repeats.
    """
    signs = np.array(list(WEIGHT_SIGNS.values()))
    feature_mask = np.ones(len(signs))
    while True:
        regression = LogisticRegression(fit_intercept=False, max_iter=1000)
        regression.fit(features * feature_mask, labels, sample_weights)
        coefficients: np.ndarray = regression.coef_[0] * feature_mask
        has_wrong_sign = coefficients * signs < 0
        if not has_wrong_sign.any():
            return coefficients
        feature_mask[has_wrong_sign] = 0.0
