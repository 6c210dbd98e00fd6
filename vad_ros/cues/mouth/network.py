"""The mouth network's configuration, and its inference on ONNX Runtime."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vad_ros.cues.mouth.features import MouthFeatures
from vad_ros.utils.onnx_session import HIDDEN_STATE_INPUT, HIDDEN_STATE_OUTPUT, RecurrentSession

MOUTH_NETWORK_FILENAME = 'mouth.onnx'
MOUTH_WEIGHTS_FILENAME = 'mouth.safetensors'

# Tensor names in the ONNX file.
_PATCH_INPUT = 'patch'
_HEAD_FEATURES_INPUT = 'head'
_LOGIT_OUTPUT = 'speaking'
_QUALITY_OUTPUT = 'visible'
INPUT_NAMES = (_PATCH_INPUT, _HEAD_FEATURES_INPUT, HIDDEN_STATE_INPUT)
OUTPUT_NAMES = (_LOGIT_OUTPUT, _QUALITY_OUTPUT, HIDDEN_STATE_OUTPUT)

# Quality heads: outputs that give the probability of one property of the image. The strings are
# stored in the model manifest.
MOUTH_VISIBLE = 'uncovered'
FACE_PRESENT = 'face'
BRIGHTNESS = 'lit'
SHARPNESS = 'sharp'
UNOCCLUDED = 'free'  # No hand or object is at the mouth.
QUALITY_HEADS = (MOUTH_VISIBLE, FACE_PRESENT, BRIGHTNESS, SHARPNESS, UNOCCLUDED)
"""Every quality head that a model may have. The probability of a missing head is taken to be 1."""


class MouthNetworkConfig(NamedTuple):
    """The input sizes, layer sizes and quality heads of a model's mouth networks.

    The speaking networks read motion, and give the speech logit and `motion_quality_heads`. The
    quality network reads appearance, and gives `appearance_quality_heads`.
    """

    plane_count: int = 6  # How many leading patch planes the model reads.
    scalar_count: int = 7  # How many leading head features the model reads.
    speaking_plane_count: int = 4  # How many leading patch planes the speaking networks read.
    channel_counts: tuple[int, ...] = (16, 32, 48, 64)  # Of a speaking network's convolutions.
    strides: tuple[int, ...] = (2, 1, 2, 1)  # Of the same convolutions.
    hidden_size: int = 64  # Of a speaking network's GRU.
    quality_channel_counts: tuple[int, ...] = (16, 32, 32, 32)
    appearance_quality_heads: tuple[str, ...] = (MOUTH_VISIBLE, FACE_PRESENT, BRIGHTNESS, SHARPNESS)
    motion_quality_heads: tuple[str, ...] = (UNOCCLUDED,)

    @classmethod
    def from_manifest(cls, manifest: Mapping[str, Any]) -> MouthNetworkConfig:
        """Parse `manifest['mouth']`. Raise `KeyError`, `TypeError` or `ValueError` if invalid.

        In the stored keys, a `view` is a quality head: an output that rates one image property.
        """
        entry = manifest['mouth']
        return cls(
            plane_count=int(entry['planes']),
            scalar_count=int(entry['scalars']),
            speaking_plane_count=int(entry['speaking_planes']),
            channel_counts=tuple(entry['widths']),
            strides=tuple(entry['strides']),
            hidden_size=int(entry['memory']),
            quality_channel_counts=tuple(entry['view_widths']),
            appearance_quality_heads=tuple(entry['views']),
            motion_quality_heads=tuple(entry['motion_views']),
        )

    def to_manifest_entry(self) -> dict[str, Any]:
        """Return the value to store as `manifest['mouth']`.

        In the stored keys, a `view` is a quality head: an output that rates one image property.
        """
        return {
            'planes': self.plane_count,
            'scalars': self.scalar_count,
            'speaking_planes': self.speaking_plane_count,
            'widths': self.channel_counts,
            'strides': self.strides,
            'memory': self.hidden_size,
            'view_widths': self.quality_channel_counts,
            'views': self.appearance_quality_heads,
            'motion_views': self.motion_quality_heads,
        }


class MouthNetworkOutput(NamedTuple):
    """The network's output for one track and one time step."""

    logit: float  # Of speech.
    quality_probabilities: dict[str, float]  # By quality head.
    hidden_state: np.ndarray  # The input of the track's next step.


class MouthNetwork:
    """A causal network that advances a batch of tracks by one time step."""

    def __init__(self, path: Path, config: MouthNetworkConfig) -> None:
        self._session = RecurrentSession(path)
        self._config = config
        self._quality_heads = config.appearance_quality_heads + config.motion_quality_heads

    def run_step(
        self, features: Sequence[MouthFeatures], hidden_states: Sequence[np.ndarray | None]
    ) -> list[MouthNetworkOutput]:
        """Run one time step for a batch of tracks, and return an output for each, in order.

        `features` and `hidden_states` have one element per track. A hidden state of `None` starts a
        new sequence. The model reads only the first `plane_count` channels of each patch, and the
        first `scalar_count` head features.
        """
        if not features:
            return []
        patches = [sample.patch[: self._config.plane_count] for sample in features]
        head_features = [sample.head_features[: self._config.scalar_count] for sample in features]
        inputs = {_PATCH_INPUT: np.array(patches), _HEAD_FEATURES_INPUT: np.array(head_features)}
        (logits, quality_probabilities), next_hidden_states = self._session.run_step(
            inputs, hidden_states, (_LOGIT_OUTPUT, _QUALITY_OUTPUT)
        )
        quality_rows = quality_probabilities.reshape(len(features), -1).tolist()
        outputs = []
        for logit, quality_row, hidden_state in zip(
            logits.tolist(), quality_rows, next_hidden_states, strict=True
        ):
            probabilities_by_head = dict(zip(self._quality_heads, quality_row, strict=True))
            outputs.append(MouthNetworkOutput(logit, probabilities_by_head, hidden_state))
        return outputs
