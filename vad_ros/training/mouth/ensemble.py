"""Load and export the mouth cue's trained networks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch

from vad_ros.cues.mouth.features import PATCH_COLUMNS, PATCH_ROWS
from vad_ros.cues.mouth.network import (
    INPUT_NAMES,
    MOUTH_NETWORK_FILENAME,
    MOUTH_WEIGHTS_FILENAME,
    OUTPUT_NAMES,
    MouthNetworkConfig,
)
from vad_ros.training.cross_validation import FOLD_COUNT
from vad_ros.training.export import export_onnx
from vad_ros.training.mouth.networks import QualityNetwork, SpeakingNetwork, StreamingEnsemble


@dataclass(frozen=True)
class MouthEnsemble:
    """One speaking network per fold, each trained without that fold, and the quality network."""

    speaking_networks: Sequence[SpeakingNetwork]
    quality_network: QualityNetwork

    @classmethod
    def from_directory(
        cls, model_directory: Path, network_config: MouthNetworkConfig
    ) -> MouthEnsemble:
        """Load a model's networks, in evaluation mode."""
        speaking_networks = [SpeakingNetwork(network_config) for _ in range(FOLD_COUNT)]
        quality_network = QualityNetwork(network_config)
        tensors = safetensors.torch.load((model_directory / MOUTH_WEIGHTS_FILENAME).read_bytes())
        StreamingEnsemble(speaking_networks, quality_network).eval().load_state_dict(tensors)
        return cls(speaking_networks, quality_network)

    @property
    def config(self) -> MouthNetworkConfig:
        return self.quality_network.config

    def export_files(self, fold: int | None = None) -> dict[str, bytes]:
        """Return the ONNX model for inference and the weights for fine-tuning, by filename.

        With `fold`, they contain only the speaking network that was trained without that fold.
        """
        speaking_networks = self.speaking_networks
        if fold is not None:
            speaking_networks = [speaking_networks[fold]]
        network = StreamingEnsemble(speaking_networks, self.quality_network).eval()
        example_tensors = (
            torch.zeros(1, self.config.plane_count, PATCH_ROWS, PATCH_COLUMNS, dtype=torch.int8),
            torch.zeros(1, self.config.scalar_count),
            torch.zeros(1, sum(network.state_sizes)),
        )
        example_inputs = dict(zip(INPUT_NAMES, example_tensors, strict=True))
        onnx_model = export_onnx(network, example_inputs, OUTPUT_NAMES)
        tensors = {name: tensor.contiguous() for name, tensor in network.state_dict().items()}
        return {
            MOUTH_NETWORK_FILENAME: onnx_model,
            MOUTH_WEIGHTS_FILENAME: safetensors.torch.save(tensors),
        }
