"""The default model's body classifier, and its offline and online adaptation."""

from contextlib import closing

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from vad_ros.core import MILLISECOND
from vad_ros.cues.body.adaptation import OnlineAdapter, OnlineClassifier, adapt_classifier
from vad_ros.cues.body.classifier import CLASSIFIER_FILENAME, BodyClassifier, compute_fc1_features
from vad_ros.model.bundle import get_default_model_directory
from vad_ros.utils.async_executor import DeferredExecutor

WINDOW_INTERVAL_NS = 400 * MILLISECOND


@pytest.fixture(scope='module')
def classifier():
    return BodyClassifier.from_directory(get_default_model_directory())


def compute_online_scores(classifier, feature_rows):
    """Return the scores of a new `OnlineClassifier` for consecutive windows of one track."""
    scores = []
    with closing(DeferredExecutor()) as executor:
        online_classifier = OnlineClassifier(OnlineAdapter(classifier, executor))
        for window_index, backbone_features in enumerate(feature_rows):
            stamp = window_index * WINDOW_INTERVAL_NS
            executor.deliver_results(stamp)
            scores.append(online_classifier.update_and_score(stamp, backbone_features))
    return np.array(scores)


def test_saving_loaded_classifier_reproduces_its_file(classifier):
    stored_bytes = (get_default_model_directory() / CLASSIFIER_FILENAME).read_bytes()
    assert classifier.to_files() == {CLASSIFIER_FILENAME: stored_bytes}


def test_stored_svm_matches_scikit_learn_fit_on_stored_source(classifier):
    pipeline = make_pipeline(
        StandardScaler(),
        PCA(classifier.subspace_dimension, svd_solver='full'),
        LinearSVC(C=classifier.svm_c, dual=False, class_weight='balanced'),
    )
    latent_features = classifier.source_latent_features.astype(float)
    pipeline.fit(latent_features, classifier.source_labels)

    np.testing.assert_allclose(
        classifier.hyperplane.compute_score(latent_features),
        pipeline.decision_function(latent_features),
        atol=5e-3,
    )


def test_latent_features_have_not_collapsed(classifier):
    assert classifier.source_latent_features.shape[1] == 128
    assert np.median(classifier.source_latent_features.std(axis=0)) > 0.05
    assert compute_fc1_features(classifier.fc1, classifier.source_features[:2]).shape == (2, 2048)


def test_offline_adaptation_keeps_classes_separated(classifier):
    backbone_features = classifier.source_features[-40:].astype(np.float32)
    labels = classifier.source_labels[-40:]

    adapted_classifier = adapt_classifier(classifier, backbone_features)

    scores = adapted_classifier.compute_score(backbone_features)
    assert not np.allclose(adapted_classifier.encoders[0].weight, classifier.encoders[0].weight)
    assert scores[labels == 1].mean() > scores[labels == 0].mean()


@pytest.mark.parametrize(('label', 'score_sign'), [(0, -1), (1, 1)], ids=['listener', 'speaker'])
def test_online_adaptation_keeps_single_class_person_in_that_class(classifier, label, score_sign):
    source_scores = classifier.hyperplane.compute_score(classifier.source_latent_features)
    is_selected = (classifier.source_labels == label) & (score_sign * source_scores > 0.1)
    feature_rows = classifier.source_features[is_selected][:150]
    unadapted_scores = source_scores[is_selected][:150]

    adapted_scores = compute_online_scores(classifier, feature_rows)

    assert not np.allclose(adapted_scores[20:], unadapted_scores[20:])
    assert np.count_nonzero(score_sign * adapted_scores > 0) > 0.9 * len(adapted_scores)
    assert np.array_equal(adapted_scores, compute_online_scores(classifier, feature_rows))
