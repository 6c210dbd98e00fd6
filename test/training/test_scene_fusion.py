"""Refitting the fusion weights to one scene."""

import numpy as np

from vad_ros.cues.base import OCCLUDED
from vad_ros.model.bundle import load_model
from vad_ros.model.fusion import WEIGHT_SIGNS
from vad_ros.training.fusion import FusionDataset
from vad_ros.training.scene_fusion import refit_fusion_weights

ROW_COUNT = 4000


def create_dataset(class_separation, rng):
    """Return rows in which speech raises the SVM's score by `class_separation` on average."""
    labels = np.arange(ROW_COUNT) % 2
    weight_names = list(WEIGHT_SIGNS)
    features = np.zeros((ROW_COUNT, len(weight_names)))
    features[:, weight_names.index('hidden_body')] = rng.normal(class_separation * (labels - 0.5))
    features[:, weight_names.index('seen_mouth')] = rng.normal(size=ROW_COUNT)
    zeros = np.zeros(ROW_COUNT)
    return FusionDataset(
        track_keys=zeros,
        stamps=zeros,
        sources=zeros,
        is_conversation=zeros,
        labels=labels,
        conditions=zeros,
        features=features,
    )


def test_anticorrelated_svm_keeps_zero_weight():
    base_weights = load_model().fusion_weights
    dataset = create_dataset(class_separation=-1, rng=np.random.default_rng(0))
    weights = refit_fusion_weights({OCCLUDED: dataset}, base_weights)
    assert base_weights['hidden_body'] == 0
    assert weights['hidden_body'] == 0


def test_informative_svm_gains_weight_and_clear_mouth_weight_is_unchanged():
    base_weights = load_model().fusion_weights
    dataset = create_dataset(class_separation=1, rng=np.random.default_rng(0))
    weights = refit_fusion_weights({OCCLUDED: dataset}, base_weights)
    assert weights['hidden_body'] > 0.7
    assert weights['seen_mouth'] == base_weights['seen_mouth']
