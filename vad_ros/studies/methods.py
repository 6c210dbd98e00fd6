"""Train and score the method of every row of both papers, on one cross-validation fold."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from vad_ros.cues.body.adaptation import build_balanced_set
from vad_ros.cues.body.autoencoder import EPOCH_COUNT, fit_encoders
from vad_ros.cues.body.classifier import LinearLayer, apply_encoders, compute_fc1_features
from vad_ros.cues.body.subspace_alignment import (
    DomainStatistics,
    SubspaceAlignment,
    fit_aligned_svm,
    fit_svm,
)
from vad_ros.evaluation.metrics import compute_f1
from vad_ros.studies.dataset import ALEXNET_PRIMITIVE, RGB_DYNAMIC_IMAGE, StudyDataset
from vad_ros.training.body.fc1 import fit_fc1
from vad_ros.training.body.train import SUBSPACE_DIMENSIONS, SVM_PENALTIES

PRIMITIVE_TITLES = {
    'brox': 'Brox flow',
    'tvl1': 'TV-L1 flow',
    RGB_DYNAMIC_IMAGE: 'RGB dynamic image',
    'brox_di': 'Brox dynamic image',
    'tvl1_di': 'TV-L1 dynamic image',
    'dis': 'DIS flow',
    'dis_di': 'DIS dynamic image',
}

_MAX_INNER_SAMPLE_COUNT = 1500  # Hyperparameter selection subsamples to at most this many.


class SoftmaxHead(NamedTuple):
    """The trained fc1 layer, and the output layer above it that gives the speech logit."""

    fc1: LinearLayer
    output_layer: LinearLayer

    def compute_logits(self, backbone_features: np.ndarray) -> np.ndarray:
        """Return the speech logit of each row of `backbone_features`, with shape (N,)."""
        return self.output_layer(compute_fc1_features(self.fc1, backbone_features))[:, 0]


@dataclass(frozen=True)
class FoldResult:
    """The scores of the held-out windows, by row name of each table. Positive means speaking.

    `heads` holds the trained layers by primitive, if they were requested for Grad-CAM.
    """

    primitive_scores: dict[str, np.ndarray] = field(default_factory=dict)
    ablation_scores: dict[str, np.ndarray] = field(default_factory=dict)
    heads: dict[str, SoftmaxHead] = field(default_factory=dict)


@dataclass(frozen=True)
class _DomainSplit:
    """Labeled features of the training people (source), and those of the held-out fold (target)."""

    source_features: np.ndarray
    source_labels: np.ndarray
    source_fold_names: np.ndarray
    target_features: np.ndarray

    @cached_property
    def domain_statistics(self) -> tuple[DomainStatistics, DomainStatistics]:
        """The (training, held-out) feature statistics, which subspace alignment reuses."""
        return (
            DomainStatistics.from_features(self.source_features),
            DomainStatistics.from_features(self.target_features),
        )

    def encode_features(self, encoders: Sequence[LinearLayer]) -> _DomainSplit:
        """Return a copy with the training and held-out features passed through `encoders`."""
        return replace(
            self,
            source_features=apply_encoders(encoders, self.source_features),
            target_features=apply_encoders(encoders, self.target_features),
        )

    def create_inner_splits(self) -> list[tuple[_DomainSplit, np.ndarray]]:
        """Split the training set (the source) by person for 2-fold hyperparameter selection.

        Return `(split, is_speaking)` for each half, where `is_speaking` holds the labels of the
        samples that `split` holds out (its target). The source is first subsampled to at most
        `_MAX_INNER_SAMPLE_COUNT` samples.
        """
        stride = len(self.source_labels) // _MAX_INNER_SAMPLE_COUNT + 1
        features = self.source_features[::stride]
        labels = self.source_labels[::stride]
        fold_names = self.source_fold_names[::stride]
        _, fold_indices = np.unique(fold_names, return_inverse=True)
        inner_splits = []
        for parity in (0, 1):
            is_target = fold_indices % 2 == parity
            inner_split = _DomainSplit(
                source_features=features[~is_target],
                source_labels=labels[~is_target],
                source_fold_names=fold_names[~is_target],
                target_features=features[is_target],
            )
            inner_splits.append((inner_split, labels[is_target] == 1))
        return inner_splits

    def compute_svm_scores(self, svm_c: float) -> np.ndarray:
        """Fit a linear SVM on the training set, and return its held-out decision values.

        A positive value predicts speech.
        """
        svm = fit_svm(self.source_features, self.source_labels, svm_c)
        return svm.compute_score(self.target_features)

    def compute_aligned_svm_scores(self, subspace_dimension: int, svm_c: float) -> np.ndarray:
        """Return the decision values of a linear SVM for the held-out set. Positive means speaking.

        The SVM is fitted on the training set (the source), after its PCA subspace has been aligned
        with that of the held-out set (the target).
        """
        alignment = SubspaceAlignment(subspace_dimension, *self.domain_statistics)
        svm = fit_aligned_svm(self.source_features, self.source_labels, alignment, svm_c)
        return svm.compute_score(self.target_features)


def evaluate_fold(
    dataset: StudyDataset, fold_name: str, *, seed: int, step_scale: float, keep_heads: bool
) -> FoldResult:
    """Train every classifier without the people of `fold_name`, and return its outputs for them.

    Each primitive (type of network input image) gets a softmax head, and an SVM on that head's
    hidden layer, fc1. The result maps each table row name to one score (logit or SVM decision
    value) per held-out window: 10 frames of one person. With `keep_heads`, it also has the heads.

    Source means the training people, and target the held-out people. `step_scale`, capped at 1,
    multiplies the autoencoders' epoch count.
    """
    torch.set_num_threads(1)
    is_held_out = dataset.fold_names == fold_name
    result = FoldResult()
    for primitive, features in dataset.features.items():
        # Each image of a window is a sample. A flow primitive has three, whose scores are averaged.
        images_per_window = features.shape[1]
        source_variants = np.concatenate(features[~is_held_out])  # Original and augmented.
        source_labels = np.repeat(dataset.labels[~is_held_out], images_per_window)
        target_features = np.concatenate(features[is_held_out])[:, 0]  # Original only.

        head = _fit_softmax_head(source_variants, source_labels, seed)
        softmax_scores = _average_by_window(head.compute_logits(target_features), images_per_window)
        if primitive == ALEXNET_PRIMITIVE:
            result.ablation_scores['AlexNet, softmax'] = softmax_scores
            continue

        split = _DomainSplit(
            source_features=compute_fc1_features(head.fc1, source_variants[:, 0]),
            source_labels=source_labels,
            source_fold_names=np.repeat(dataset.fold_names[~is_held_out], images_per_window),
            target_features=compute_fc1_features(head.fc1, target_features),
        )
        svm_scores = _average_by_window(_tune_svm_and_predict(split), images_per_window)
        result.primitive_scores[f'{PRIMITIVE_TITLES[primitive]}, softmax'] = softmax_scores
        result.primitive_scores[f'{PRIMITIVE_TITLES[primitive]}, SVM'] = svm_scores
        if keep_heads:
            result.heads[primitive] = head

        if primitive == RGB_DYNAMIC_IMAGE:  # The ablation uses only this primitive.
            unaugmented_head = _fit_softmax_head(source_variants[:, :1], source_labels, seed)
            unaugmented_scores = unaugmented_head.compute_logits(target_features)
            result.ablation_scores['Softmax, no augmentation'] = unaugmented_scores
            result.ablation_scores['Softmax'] = softmax_scores
            result.ablation_scores['SVM'] = svm_scores
            result.ablation_scores.update(_predict_with_domain_adaptation(split, seed, step_scale))
    return result


def _fit_softmax_head(feature_variants: np.ndarray, labels: np.ndarray, seed: int) -> SoftmaxHead:
    """Train a two-layer speech classifier on frozen CNN features, with equal sample weights.

    `feature_variants` has the shape (samples, variants, feature length), where the variants are the
    original image and any augmented copies. `labels` is 1 for speaking and 0 for silent.
    """
    fc1, output_layer = fit_fc1(feature_variants, labels, np.ones(len(labels)), seed=seed)
    return SoftmaxHead(fc1, output_layer)


def _average_by_window(image_scores: np.ndarray, images_per_window: int) -> np.ndarray:
    """Return each video window's mean score. The images of a window must be consecutive."""
    return np.asarray(image_scores.reshape(-1, images_per_window).mean(axis=1))


def _predict_with_domain_adaptation(
    split: _DomainSplit, seed: int, epoch_fraction: float
) -> dict[str, np.ndarray]:
    """Train an SVM with each domain adaptation method, and predict the held-out samples.

    `split` has the labeled features of the training people (source), and the unlabeled features of
    the held-out people (target). The result maps each method name to an array with one SVM decision
    value per target sample, where positive means speaking. In the names, AE is one autoencoder, 2AE
    is two stacked ones, and SA is subspace alignment. "Balanced" autoencoders are trained on
    equally many source and target samples, and the others on all samples. `epoch_fraction` scales
    their number of epochs, and is capped at 1.
    """
    epoch_count = max(round(EPOCH_COUNT * min(epoch_fraction, 1)), 1)
    all_features = np.concatenate([split.target_features, split.source_features])
    encoders = fit_encoders(all_features, seed=seed, epoch_count=epoch_count)
    balanced_features = build_balanced_set(split.source_features, split.target_features, seed)
    balanced_encoders = fit_encoders(balanced_features, seed=seed, epoch_count=epoch_count)
    # The layers are trained in sequence, so the first encoder alone is the one-layer autoencoder.
    return {
        'AE+SVM': _tune_svm_and_predict(split.encode_features(encoders[:1])),
        '2AE+SVM': _tune_svm_and_predict(split.encode_features(encoders)),
        'AE+SVM, balanced': _tune_svm_and_predict(split.encode_features(balanced_encoders[:1])),
        '2AE+SVM, balanced': _tune_svm_and_predict(split.encode_features(balanced_encoders)),
        'SA+SVM': _tune_aligned_svm_and_predict(split),
        # The full method also uses the balanced autoencoders, although its name omits that.
        '2AE+SA+SVM': _tune_aligned_svm_and_predict(split.encode_features(balanced_encoders)),
    }


def _tune_svm_and_predict(split: _DomainSplit) -> np.ndarray:
    """Return a linear SVM's decision value for each held-out sample. Positive means speaking.

    The SVM's penalty C is selected by F1, in 2-fold cross-validation within the training set.
    """
    inner_splits = split.create_inner_splits()

    def compute_inner_f1(svm_c: float) -> float:
        return sum(
            compute_f1(labels, inner_split.compute_svm_scores(svm_c) > 0)
            for inner_split, labels in inner_splits
        )

    return split.compute_svm_scores(max(SVM_PENALTIES, key=compute_inner_f1))


def _tune_aligned_svm_and_predict(split: _DomainSplit) -> np.ndarray:
    """Return a subspace-aligned SVM's decision value for each held-out (target) sample.

    Positive means speaking. The subspace dimension and the SVM's penalty C are selected by F1, in
    2-fold cross-validation within the training set.
    """
    inner_splits = split.create_inner_splits()

    def compute_inner_f1(hyperparameters: tuple[int, float]) -> float:
        return sum(
            compute_f1(labels, inner_split.compute_aligned_svm_scores(*hyperparameters) > 0)
            for inner_split, labels in inner_splits
        )

    # N centered samples span at most N - 1 dimensions.
    target_count = len(split.target_features)
    dimensions = [dimension for dimension in SUBSPACE_DIMENSIONS if dimension < target_count]
    best_dimension, best_c = max(itertools.product(dimensions, SVM_PENALTIES), key=compute_inner_f1)
    return split.compute_aligned_svm_scores(best_dimension, best_c)
