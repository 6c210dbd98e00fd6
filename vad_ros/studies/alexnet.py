"""torchvision's AlexNet as a frozen feature extractor, for one row of the ablation."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
import torchvision

from vad_ros.core import ModelError
from vad_ros.cues.body.resnet import IMAGENET_MEAN, IMAGENET_STD


class AlexNetBackend:
    """Computes the 4096 input features of AlexNet's ImageNet classification layer."""

    name = 'AlexNet'

    def __init__(self, weights_path: Path) -> None:
        self._network = torchvision.models.alexnet().eval()
        try:
            self._network.load_state_dict(_load_state_dict(weights_path))
        except Exception as error:  # Each loader raises its own exception types.
            raise ModelError(
                f"{weights_path} does not hold torchvision's AlexNet weights"
            ) from error
        self._network.classifier[-1] = torch.nn.Identity()

    @torch.inference_mode()
    def compute_features(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """Return features of shape (N, 4096) for N RGB images with values from 0 to 255."""
        normalized = (np.stack(images) / 255 - IMAGENET_MEAN) / IMAGENET_STD
        batch = torch.from_numpy(normalized).float().permute(0, 3, 1, 2)
        return np.asarray(self._network(batch).numpy())


def _load_state_dict(weights_path: Path) -> Any:
    """Load tensors only, so that no code from the file is run."""
    if weights_path.suffix == '.safetensors':
        return safetensors.torch.load(weights_path.read_bytes())
    return torch.load(weights_path, 'cpu', weights_only=True)
