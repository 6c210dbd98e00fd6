"""Refit the body classifier's SVM and the fusion weights to recordings of one scene."""

import itertools
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from vad_ros.core import InputError
from vad_ros.core.math import compute_sigmoid
from vad_ros.cues.base import BODY_ONLY, OCCLUDED
from vad_ros.cues.body.classifier import BodyClassifier
from vad_ros.model.bundle import ModelBundle, save_model
from vad_ros.model.fusion import WEIGHT_SIGNS, FusionWeights
from vad_ros.recordings.corpus import Clip
from vad_ros.training.body.dataset import BodyDataset
from vad_ros.training.body.train import SOURCE_SAMPLE_COUNT, SUBSPACE_DIMENSIONS, select_best_svm
from vad_ros.training.clip_samples import ClipSamples
from vad_ros.training.cross_validation import (
    FOLD_COUNT,
    NO_FOLD,
    UNLABELED,
    compute_balanced_weights,
)
from vad_ros.training.fusion import FusionDataset, build_fusion_datasets, create_unit_weights
from vad_ros.training.labels import list_labeled_frames
from vad_ros.training.out_of_fold import OutOfFoldReplay

_SVM_PENALTIES = (1e-4, 1e-3, 1e-2, 1e-1)
_REFITTED_CONDITIONS = (OCCLUDED, BODY_ONLY)
# The base weights count as much as this many independent decisions with features of unit size.
_PRIOR_SAMPLE_COUNT = 30.0
# This many consecutive decisions carry about as much information as one independent decision.
_CORRELATED_DECISION_COUNT = 12
# Each label needs this many windows in every training split, to span the largest subspace.
_MIN_WINDOWS_PER_LABEL = SUBSPACE_DIMENSIONS[-1] // 2 + 1


class SceneFit(NamedTuple):
    """A classifier fitted to one scene alone, its out-of-fold AUC, and fusion weights for it."""

    classifier: BodyClassifier
    fusion_weights: FusionWeights
    auc: float


def ensure_enough_groups(clips: Sequence[Clip]) -> list[Clip]:
    """Return clips in at least `FOLD_COUNT` groups.

    If `clips` have fewer groups, each clip is cut into frame ranges with about equal numbers of
    labels, and the ranges with the same index form a group.
    """
    if len({clip.group for clip in clips}) >= FOLD_COUNT:
        return list(clips)
    return [part for clip in clips for part in _split_clip_by_fold(clip)]


def _split_clip_by_fold(clip: Clip) -> list[Clip]:
    """Cut `clip` into up to `FOLD_COUNT` frame ranges with about equal numbers of labels.

    Each part's group is its index, so that cross-validation can assign it to its own fold.
    """
    frame_indices = list_labeled_frames(clip.read_annotations().labels)
    if not frame_indices:
        return []
    boundaries = [
        frame_indices[len(frame_indices) * fold // FOLD_COUNT] for fold in range(FOLD_COUNT)
    ]
    boundaries.append(frame_indices[-1] + 1)
    return [
        replace(clip, group=str(fold), frame_range=range(start, stop))
        for fold, (start, stop) in enumerate(itertools.pairwise(boundaries))
        if start < stop
    ]


def refit_to_scene(
    model: ModelBundle,
    clips: Sequence[Clip],
    samples: Sequence[ClipSamples],
    *,
    seed: int,
    job_count: int,
) -> SceneFit:
    """Return a body classifier fitted to `clips` alone, refitted fusion weights, and the AUC.

    Only the fusion weights for an occluded or unobserved mouth change. They and the AUC come from
    out-of-fold SVM decision values. `samples` has the extracted features of each of `clips`.
    """
    base_classifier = BodyClassifier.from_directory(model.directory)
    examples = [clip_samples.body_examples for clip_samples in samples]
    dataset = BodyDataset.from_examples(clips, examples)
    training_splits = [dataset.exclude_fold(fold) for fold in (NO_FOLD, *range(FOLD_COUNT))]
    for training_split in training_splits:
        _check_window_counts(training_split)
    classifier, *fold_classifiers = [
        _replace_source_features(base_classifier, training_split, seed)
        for training_split in training_splits
    ]
    selection = select_best_svm(classifier, fold_classifiers, dataset, None, _SVM_PENALTIES)

    with tempfile.TemporaryDirectory() as temporary_directory:
        fold_directories = [Path(temporary_directory, str(fold)) for fold in range(FOLD_COUNT)]
        base_files = model.read_files()
        # Placeholder weights make the fold models compute every fusion feature.
        manifest = {**model.manifest, 'fusion': create_unit_weights()}
        for directory, fold_classifier in zip(
            fold_directories, selection.fold_classifiers, strict=True
        ):
            save_model(directory, base_files | fold_classifier.to_files(), manifest)
        replay = OutOfFoldReplay(clips, samples, fold_directories, job_count)
        fusion_datasets = build_fusion_datasets(replay, _REFITTED_CONDITIONS)
    fusion_weights = refit_fusion_weights(fusion_datasets, model.fusion_weights)
    return SceneFit(selection.classifier, fusion_weights, round(selection.auc, 3))


def _check_window_counts(dataset: BodyDataset) -> None:
    """Raise `InputError` if silence or speech has fewer than `_MIN_WINDOWS_PER_LABEL` windows."""
    for label in (0, 1):
        if np.count_nonzero(dataset.labels == label) < _MIN_WINDOWS_PER_LABEL:
            raise InputError(
                '--refit-fusion needs upper bodies in speech and in silence, for at least ten '
                'seconds each, spread through the recordings'
            )


def _replace_source_features(
    classifier: BodyClassifier, dataset: BodyDataset, seed: int
) -> BodyClassifier:
    """Return `classifier` with a label-balanced resample of `dataset` as its source domain.

    The source domain is the stored set of labeled features to which the SVM is fitted. The SVM is
    not refitted here.
    """
    sample_count = len(dataset.labels)
    probabilities = compute_balanced_weights(np.zeros(sample_count), dataset.labels)
    rng = np.random.default_rng(seed)
    indices = rng.choice(sample_count, SOURCE_SAMPLE_COUNT // 2, p=probabilities)
    return replace(
        classifier,
        source_features=dataset.original_features[indices],
        source_labels=dataset.labels[indices],
    )


def refit_fusion_weights(
    datasets: Mapping[str, FusionDataset], base_weights: FusionWeights
) -> FusionWeights:
    """Return fusion weights fitted to `datasets`, which is keyed by observation condition.

    The fit is a sign-constrained logistic regression with a Gaussian prior at `base_weights`. Only
    the weights for an occluded (`OCCLUDED`) or unobserved (`BODY_ONLY`) mouth change.
    """
    if not datasets:
        return base_weights
    prior_mean = np.array([base_weights[name] for name in WEIGHT_SIGNS])
    features = np.concatenate([dataset.features for dataset in datasets.values()])
    labels = np.concatenate([dataset.labels for dataset in datasets.values()])
    sample_weights = np.concatenate(
        [compute_balanced_weights(dataset.sources, dataset.labels) for dataset in datasets.values()]
    )
    effective_sample_count = np.count_nonzero(labels != UNLABELED) / _CORRELATED_DECISION_COUNT
    sample_weights *= effective_sample_count / sample_weights.sum()
    prior_precision = _PRIOR_SAMPLE_COUNT / 4  # One decision's Fisher information is at most 1/4.

    def compute_loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the weighted cross-entropy plus the Gaussian prior's penalty, and its gradient."""
        logits = features @ weights
        change = weights - prior_mean
        cross_entropy = sample_weights @ (np.logaddexp(0, logits) - labels * logits)
        loss = cross_entropy + prior_precision / 2 * change @ change
        data_gradient = features.T @ (sample_weights * (compute_sigmoid(logits) - labels))
        return loss, data_gradient + prior_precision * change

    bounds = [_get_weight_bounds(name, base_weights[name]) for name in WEIGHT_SIGNS]
    solution = minimize(compute_loss_and_gradient, prior_mean, jac=True, bounds=bounds)
    return dict(zip(WEIGHT_SIGNS, solution.x.tolist(), strict=True))


def _get_weight_bounds(name: str, base_weight: float) -> tuple[float | None, float | None]:
    """Return the lower and upper bound of a refitted weight. `None` means unbounded.

    A weight's `name` starts with its observation condition, if it has one. Outside
    `_REFITTED_CONDITIONS`, the weight is fixed at `base_weight`.
    """
    if not name.startswith(_REFITTED_CONDITIONS):
        return base_weight, base_weight
    if WEIGHT_SIGNS[name] > 0:
        return 0, None
    if WEIGHT_SIGNS[name] < 0:
        return None, 0
    return None, None
