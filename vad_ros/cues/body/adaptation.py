"""Adapt the body classifier to a person: offline from a whole recording, or online per track."""

from __future__ import annotations

import functools
import importlib
from dataclasses import replace

import numpy as np

from vad_ros.core import SECOND
from vad_ros.cues.body.autoencoder import fit_encoders
from vad_ros.cues.body.classifier import BodyClassifier, apply_encoders, compute_fc1_features
from vad_ros.cues.body.subspace_alignment import (
    DomainStatistics,
    Hyperplane,
    SubspaceAlignment,
    fit_aligned_svm,
)
from vad_ros.utils.async_executor import DeferredExecutor

_REFIT_INTERVAL_NS = 4 * SECOND
_REFIT_DELAY_NS = SECOND  # A refitted hyperplane takes effect this long after the refit starts.
_PRIOR_SAMPLE_COUNT = 25  # The source's scatter has the weight of this many feature vectors.
_MAX_SAMPLE_COUNT = 750  # Beyond this, the running mean becomes an exponential moving average.


def build_balanced_set(source: np.ndarray, target: np.ndarray, seed: int) -> np.ndarray:
    """Return all `target` feature vectors, followed by equally many random `source` ones.

    The target domain is the person to adapt to, and the source domain is the training set.
    """
    random_generator = np.random.default_rng(seed)
    needs_replacement = len(target) > len(source)
    source_indices = random_generator.choice(len(source), len(target), replace=needs_replacement)
    return np.concatenate([target, source[source_indices]])


def adapt_classifier(
    classifier: BodyClassifier, backbone_features: np.ndarray, *, seed: int = 0
) -> BodyClassifier:
    """Return `classifier` adapted to one person's unlabeled N x 2048 `backbone_features`.

    That person is the target domain, and the training samples in `classifier` are the source. As in
    the paper, the autoencoders are trained on equally many samples of both. Each domain is then
    standardized separately, the subspaces are aligned, and the SVM is fitted on the aligned source.
    """
    source_features = compute_fc1_features(classifier.fc1, classifier.source_features)
    target_features = compute_fc1_features(classifier.fc1, backbone_features)
    encoders = fit_encoders(build_balanced_set(source_features, target_features, seed), seed=seed)
    source_latent_features = apply_encoders(encoders, source_features)
    target_latent_features = apply_encoders(encoders, target_features)

    # N centered samples span at most N - 1 dimensions.
    dimension = min(classifier.subspace_dimension, len(target_latent_features) - 1)
    alignment = SubspaceAlignment(
        dimension,
        DomainStatistics.from_features(source_latent_features),
        DomainStatistics.from_features(target_latent_features),
    )
    hyperplane = fit_aligned_svm(
        source_latent_features, classifier.source_labels, alignment, classifier.svm_c
    )
    return replace(
        classifier, encoders=encoders, hyperplane=hyperplane, subspace_dimension=dimension
    )


class OnlineAdapter:
    """The part of online adaptation that all tracks share: the source domain and the executor."""

    def __init__(self, classifier: BodyClassifier, executor: DeferredExecutor) -> None:
        """Compute the statistics of the source domain: the training samples in `classifier`.

        `executor` runs the tracks' SVM refits in the background.
        """
        # Import scikit-learn at startup, so that the import does not make the first refit late.
        importlib.import_module('sklearn.svm')
        self.classifier = classifier
        self.executor = executor
        self.source = DomainStatistics.from_features(classifier.source_latent_features)

    def fit_hyperplane(self, target_scatter: np.ndarray) -> Hyperplane:
        """Refit the subspace alignment and the SVM for one track, and return the hyperplane.

        `target_scatter` is the mean outer product of the track's standardized latent features. The
        mean and standard deviation remain those of the training set (the source).
        """
        classifier = self.classifier
        target = replace(self.source, scatter=target_scatter)
        alignment = SubspaceAlignment(classifier.subspace_dimension, self.source, target)
        return fit_aligned_svm(
            classifier.source_latent_features, classifier.source_labels, alignment, classifier.svm_c
        )


class OnlineClassifier:
    """One track's classifier. It adapts in constant memory, from a running scatter matrix.

    The paper centers each person on their own mean, which puts half of a listener's windows on the
    speaking side. This class keeps the source's mean and standard deviation, and adapts only the
    subspace.
    """

    def __init__(self, adapter: OnlineAdapter) -> None:
        """Start from the unadapted SVM and the scatter matrix of the training set (the source).

        That matrix is a prior with the weight of `_PRIOR_SAMPLE_COUNT` observed feature vectors.
        """
        self._adapter = adapter
        self._hyperplane = adapter.classifier.hyperplane
        self._scatter = adapter.source.scatter
        self._sample_count = _PRIOR_SAMPLE_COUNT
        self._last_refit_stamp: int | None = None

    def update_and_score(self, stamp: int, backbone_features: np.ndarray) -> float:
        """Add one feature vector to the statistics, and return its SVM decision value.

        Every `_REFIT_INTERVAL_NS`, this also starts a background refit of the SVM.
        """
        latent_features = self._adapter.classifier.compute_latent_features(backbone_features)
        self._update_scatter(latent_features)
        if self._last_refit_stamp is None:
            self._last_refit_stamp = stamp
        elif stamp - self._last_refit_stamp >= _REFIT_INTERVAL_NS:
            self._submit_refit(stamp)
        return float(self._hyperplane.compute_score(latent_features))

    def _update_scatter(self, latent_features: np.ndarray) -> None:
        """Add one vector's outer product to the running mean in `_scatter`.

        After `_MAX_SAMPLE_COUNT` samples, the mean becomes an exponential moving average.
        """
        self._sample_count = min(self._sample_count + 1, _MAX_SAMPLE_COUNT)
        standardized = self._adapter.source.standardize_features(latent_features)
        outer_product = np.outer(standardized, standardized)
        # Not in place: the adapter or a running refit may hold a reference to the current matrix.
        self._scatter = self._scatter + (outer_product - self._scatter) / self._sample_count

    def _submit_refit(self, stamp: int) -> None:
        """Start a background SVM refit, whose result takes effect `_REFIT_DELAY_NS` later."""
        self._last_refit_stamp = stamp
        task = functools.partial(self._adapter.fit_hyperplane, self._scatter)
        self._adapter.executor.submit(stamp + _REFIT_DELAY_NS, task, self._set_hyperplane)

    def _set_hyperplane(self, hyperplane: Hyperplane, _stamp: int) -> None:
        self._hyperplane = hyperplane
