"""The papers' classifier head after the backbone: fc1, two encoders, and the aligned SVM."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load, save

from vad_ros.core.math import compute_sigmoid
from vad_ros.cues.body.subspace_alignment import Hyperplane

CLASSIFIER_FILENAME = 'body.safetensors'

# Key prefixes in the safetensors file. The other keys are in `to_tensors` and `from_tensors`.
_FC1_KEY_PREFIX = 'fc1'
_ENCODER_KEY_PREFIXES = ('encoder1', 'encoder2')


class LinearLayer(NamedTuple):
    """An affine map, which is applied by calling it."""

    weight: np.ndarray  # inputs x outputs
    bias: np.ndarray

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return np.asarray(inputs @ self.weight + self.bias)


def compute_fc1_features(fc1: LinearLayer, backbone_features: np.ndarray) -> np.ndarray:
    """Apply the fully connected layer `fc1` and a ReLU to `backbone_features`."""
    return np.asarray(np.maximum(fc1(backbone_features.astype(np.float32)), 0))


def apply_encoders(encoders: Sequence[LinearLayer], inputs: np.ndarray) -> np.ndarray:
    """Apply each of `encoders` in order, with a sigmoid after each."""
    activations = inputs
    for encoder in encoders:
        activations = compute_sigmoid(encoder(activations))
    return activations


@dataclass(frozen=True)
class BodyClassifier:
    """Scores backbone features. It includes labeled source samples, for adapting to a person."""

    fc1: LinearLayer
    encoders: tuple[LinearLayer, ...]
    hyperplane: Hyperplane  # The standardization, projection and SVM, on the latent features.
    subspace_dimension: int
    svm_c: float
    source_features: np.ndarray  # N x 2048 backbone features from the training set.
    source_labels: np.ndarray  # N, with 1 for speaking and 0 for silent.

    def compute_latent_features(self, backbone_features: np.ndarray) -> np.ndarray:
        """Return the SVM's input: `backbone_features` after the fc1 layer and the encoders."""
        return apply_encoders(self.encoders, compute_fc1_features(self.fc1, backbone_features))

    def compute_score(self, features: np.ndarray) -> np.ndarray:
        """Return the SVM's decision value for backbone `features`. It is positive for speech."""
        return self.hyperplane.compute_score(self.compute_latent_features(features))

    @cached_property
    def source_latent_features(self) -> np.ndarray:
        """The last encoder's output for each stored training sample (the source domain)."""
        return self.compute_latent_features(self.source_features)

    def to_tensors(self) -> dict[str, np.ndarray]:
        """Return the safetensors contents. Weight matrices and source features become float16."""
        tensors = {
            'svm.weight': self.hyperplane.weight,
            'svm.bias': np.array([self.hyperplane.bias]),
            'svm.c': np.array([self.svm_c]),
            'svm.dimension': np.array([self.subspace_dimension]),
            'source.features': self.source_features.astype(np.float16),
            'source.labels': self.source_labels.astype(np.uint8),
        }
        tensors.update(_convert_layer_to_tensors(self.fc1, _FC1_KEY_PREFIX))
        for encoder, key_prefix in zip(self.encoders, _ENCODER_KEY_PREFIXES, strict=True):
            tensors.update(_convert_layer_to_tensors(encoder, key_prefix))
        return {key: np.ascontiguousarray(tensor) for key, tensor in tensors.items()}

    def to_files(self) -> dict[str, bytes]:
        """Return the contents of the classifier's file in a model directory, keyed by filename."""
        return {CLASSIFIER_FILENAME: save(self.to_tensors())}

    @classmethod
    def from_directory(cls, model_directory: Path) -> BodyClassifier:
        return cls.from_tensors(load((model_directory / CLASSIFIER_FILENAME).read_bytes()))

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, np.ndarray]) -> BodyClassifier:
        """Return the classifier that `to_tensors` stored."""
        return cls(
            fc1=_read_layer(tensors, _FC1_KEY_PREFIX),
            encoders=tuple(_read_layer(tensors, prefix) for prefix in _ENCODER_KEY_PREFIXES),
            hyperplane=Hyperplane(tensors['svm.weight'], float(tensors['svm.bias'][0])),
            subspace_dimension=int(tensors['svm.dimension'][0]),
            svm_c=float(tensors['svm.c'][0]),
            source_features=tensors['source.features'],
            source_labels=tensors['source.labels'],
        )


def _convert_layer_to_tensors(layer: LinearLayer, key_prefix: str) -> dict[str, np.ndarray]:
    return {
        f'{key_prefix}.weight': layer.weight.astype(np.float16),
        f'{key_prefix}.bias': layer.bias.astype(np.float32),
    }


def _read_layer(tensors: Mapping[str, np.ndarray], key_prefix: str) -> LinearLayer:
    weight = tensors[f'{key_prefix}.weight'].astype(np.float32)
    return LinearLayer(weight, tensors[f'{key_prefix}.bias'])
