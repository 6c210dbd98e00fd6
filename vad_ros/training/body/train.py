"""Train the papers' body classifier, and select its hyperparameters by cross-validation."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

from vad_ros.core import InputError
from vad_ros.cues.body.autoencoder import EPOCH_COUNT, fit_encoders
from vad_ros.cues.body.classifier import BodyClassifier, compute_fc1_features
from vad_ros.cues.body.subspace_alignment import (
    DomainStatistics,
    Hyperplane,
    SubspaceAlignment,
    fit_aligned_svm,
)
from vad_ros.evaluation.metrics import compute_auc
from vad_ros.recordings.corpus import Clip
from vad_ros.training.body.dataset import BodyDataset, BodyExample
from vad_ros.training.body.fc1 import fit_fc1
from vad_ros.training.config import TrainingConfig
from vad_ros.training.cross_validation import FOLD_COUNT, NO_FOLD, compute_balanced_weights
from vad_ros.utils.parallel import run_in_parallel

SUBSPACE_DIMENSIONS = (5, 10, 15, 20, 25, 30)
SVM_PENALTIES = tuple(10.0**exponent for exponent in range(-4, 5))  # Candidates for C.
SOURCE_SAMPLE_COUNT = 1536  # The most windows that a model stores as its source domain.

_AUTOENCODER_SAMPLE_COUNT = 600
_TOTAL_SAMPLE_WEIGHT = 100  # In the logit slope's regression, relative to its L2 penalty.
_MIN_LOGIT_SLOPE = 0.01


class BodyFit(NamedTuple):
    """The result of training the body classifier.

    Attributes:
        classifier: The classifier that is trained on all clips.
        fold_classifiers: For each fold, a classifier that is trained on the other folds.
        auc: The out-of-fold AUC on single windows.
        logit_slope: Scales an SVM score to a logit. Without an intercept, the boundary stays at 0.
    """

    classifier: BodyClassifier
    fold_classifiers: Sequence[BodyClassifier]
    auc: float
    logit_slope: float


class SvmSelection(NamedTuple):
    """Classifiers with the best hyperparameters, and their out-of-fold scores and AUC."""

    classifier: BodyClassifier
    fold_classifiers: Sequence[BodyClassifier]
    scores: np.ndarray
    auc: float


def train_body_classifier(
    clips: Sequence[Clip],
    examples_by_clip: Sequence[Sequence[BodyExample]],
    config: TrainingConfig,
    job_count: int,
) -> BodyFit:
    """Train fc1, the autoencoders and the SVM on all clips, and again without each fold.

    fc1 is the fully connected layer on the ResNet50 features. The result also has the slope that
    converts an SVM decision value to a logit, fitted out of fold.
    """
    dataset = BodyDataset.from_examples(clips, examples_by_clip)
    _check_fold_coverage(dataset)
    tasks = [
        functools.partial(_fit_feature_layers, dataset.exclude_fold(fold), config)
        for fold in (NO_FOLD, *range(FOLD_COUNT))
    ]
    classifier, *fold_classifiers = run_in_parallel(
        'Body cue: fc1 and autoencoders', job_count, tasks
    )
    sample_weights = compute_balanced_weights(dataset.sources, dataset.labels)
    selection = select_best_svm(
        classifier, fold_classifiers, dataset, sample_weights, SVM_PENALTIES
    )

    regression = LogisticRegression(fit_intercept=False)
    regression.fit(selection.scores[:, None], dataset.labels, _TOTAL_SAMPLE_WEIGHT * sample_weights)
    logit_slope = max(float(regression.coef_[0, 0]), _MIN_LOGIT_SLOPE)
    return BodyFit(selection.classifier, selection.fold_classifiers, selection.auc, logit_slope)


def _check_fold_coverage(dataset: BodyDataset) -> None:
    """Raise `InputError` unless both labels remain when any one fold is excluded."""
    for label, label_name in enumerate(('silent', 'speaking')):
        if len(set(dataset.folds[dataset.labels == label])) < 2:
            raise InputError(
                f'too few groups show the upper body of a person labelled {label_name}: '
                'cross-validation needs them in at least 2 folds; add groups'
            )


def _fit_feature_layers(dataset: BodyDataset, config: TrainingConfig) -> BodyClassifier:
    """Return a classifier with fc1, the encoders and a source domain, but a placeholder SVM.

    fc1 is the fully connected layer on the ResNet50 features. The source domain is a random subset
    of at most `SOURCE_SAMPLE_COUNT` examples, to which `select_best_svm` later fits the SVM.
    """
    torch.set_num_threads(1)
    sample_weights = compute_balanced_weights(dataset.sources, dataset.labels)
    fc1, _ = fit_fc1(dataset.feature_variants, dataset.labels, sample_weights, seed=config.seed)

    sample_count = len(dataset.labels)
    source_indices = np.random.default_rng(config.seed).choice(
        sample_count, min(sample_count, SOURCE_SAMPLE_COUNT), replace=False, p=sample_weights
    )
    source_features = dataset.original_features[source_indices]
    encoders = fit_encoders(
        compute_fc1_features(fc1, source_features[:_AUTOENCODER_SAMPLE_COUNT]),
        seed=config.seed,
        epoch_count=max(round(EPOCH_COUNT * min(config.step_scale, 1.0)), 1),
    )
    classifier = BodyClassifier(
        fc1=fc1,
        encoders=encoders,
        hyperplane=Hyperplane(np.zeros(0), 0.0),
        subspace_dimension=0,
        svm_c=0.0,
        source_features=source_features,
        source_labels=dataset.labels[source_indices],
    )
    # The round trip gives the weights their stored half precision before the SVM is fitted to them.
    return BodyClassifier.from_tensors(classifier.to_tensors())


def select_best_svm(
    classifier: BodyClassifier,
    fold_classifiers: Sequence[BodyClassifier],
    dataset: BodyDataset,
    sample_weights: np.ndarray | None,
    svm_penalties: Sequence[float],
) -> SvmSelection:
    """Refit every SVM with the subspace dimension and C that give the best out-of-fold AUC.

    `classifier` is trained on all of `dataset`, and `fold_classifiers[i]` without fold i.
    `svm_penalties` are the candidates for C, and `sample_weights` weight the AUC.
    """
    latent_features_by_fold = [
        fold_classifier.compute_latent_features(dataset.original_features[dataset.folds == fold])
        for fold, fold_classifier in enumerate(fold_classifiers)
    ]

    def compute_out_of_fold_scores(subspace_dimension: int, svm_c: float) -> np.ndarray:
        """Return each example's decision value from an SVM that is fitted without its fold."""
        scores = np.empty(len(dataset.labels))
        for fold, fold_classifier in enumerate(fold_classifiers):
            hyperplane = fit_source_only_svm(fold_classifier, subspace_dimension, svm_c)
            scores[dataset.folds == fold] = hyperplane.compute_score(latent_features_by_fold[fold])
        return scores

    auc_by_candidate = {}
    for candidate in itertools.product(SUBSPACE_DIMENSIONS, svm_penalties):
        scores = compute_out_of_fold_scores(*candidate)
        auc_by_candidate[candidate] = compute_auc(dataset.labels, scores, sample_weights)
    best_candidate = max(auc_by_candidate, key=lambda candidate: auc_by_candidate[candidate])
    return SvmSelection(
        classifier=_replace_svm(classifier, *best_candidate),
        fold_classifiers=[
            _replace_svm(fold_classifier, *best_candidate) for fold_classifier in fold_classifiers
        ],
        scores=compute_out_of_fold_scores(*best_candidate),
        auc=auc_by_candidate[best_candidate],
    )


def _replace_svm(
    classifier: BodyClassifier, subspace_dimension: int, svm_c: float
) -> BodyClassifier:
    """Return `classifier` with these hyperparameters, and an SVM that is fitted with them."""
    hyperplane = fit_source_only_svm(classifier, subspace_dimension, svm_c)
    return replace(
        classifier, hyperplane=hyperplane, subspace_dimension=subspace_dimension, svm_c=svm_c
    )


def fit_source_only_svm(
    classifier: BodyClassifier, subspace_dimension: int, svm_c: float
) -> Hyperplane:
    """Fit an SVM to the classifier's stored training features, without domain adaptation.

    Those features (the source domain) also serve as the target domain of the subspace alignment.
    """
    latent_features = classifier.source_latent_features
    source_domain = DomainStatistics.from_features(latent_features)
    alignment = SubspaceAlignment(subspace_dimension, source_domain, source_domain)
    return fit_aligned_svm(latent_features, classifier.source_labels, alignment, svm_c)
