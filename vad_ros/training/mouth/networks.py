"""The mouth cue's networks, in PyTorch."""

import math
from collections.abc import Mapping, Sequence
from typing import ClassVar

import torch
from torch import nn

from vad_ros.cues.mouth.features import PATCH_COLUMNS, PATCH_PLANES, PATCH_ROWS
from vad_ros.cues.mouth.network import MouthNetworkConfig
from vad_ros.training.stored_module import StoredModule

HEAD_MOTION_FEATURE_COUNT = 2  # The other head features describe the image quality.

_FIRST_APPEARANCE_PLANE = PATCH_PLANES.index('mouth_appearance')
_PATCH_SCALE = 1 / 48  # Brings the int8 planes to about unit variance.
_DROPOUT_PROBABILITY = 0.2
_QUALITY_STRIDES = (2, 2, 2, 1)
_QUALITY_MLP_HIDDEN_SIZE = 16


def _create_convolution_blocks(
    channel_counts: Sequence[int], strides: Sequence[int]
) -> list[nn.Module]:
    """Return a block of convolution, batch normalization and ReLU for each of `strides`.

    Block i maps `channel_counts[i]` channels to `channel_counts[i + 1]`.
    """
    blocks: list[nn.Module] = []
    for input_count, output_count, stride in zip(
        channel_counts, channel_counts[1:], strides, strict=False
    ):
        convolution = nn.Conv2d(
            input_count, output_count, kernel_size=3, stride=stride, padding=1, bias=False
        )
        blocks.append(nn.Sequential(convolution, nn.BatchNorm2d(output_count), nn.ReLU()))
    return blocks


class SpeakingNetwork(StoredModule):
    """Convolutions over the planes of two consecutive steps, global pooling, and then a GRU."""

    stored_names: ClassVar[Mapping[str, str]] = {
        'convolutions': 'convolutions',
        'projection': 'project',
        'gru': 'gru',
        'output_layer': 'output',
        'single_step_layer': 'instant',
    }

    def __init__(self, config: MouthNetworkConfig) -> None:
        """Build a CNN over the mouth patches of two consecutive time steps, followed by a GRU."""
        super().__init__()
        self.config = config
        channel_counts = (2 * config.speaking_plane_count, *config.channel_counts)
        blocks = _create_convolution_blocks(channel_counts, config.strides)
        self.convolutions = nn.Sequential(*blocks)
        self.dropout = nn.Dropout(_DROPOUT_PROBABILITY)
        pooled_size = 2 * channel_counts[-1]  # Max pooling and mean pooling are concatenated.
        self.projection = nn.Linear(pooled_size + config.scalar_count, config.hidden_size)
        self.gru = nn.GRU(config.hidden_size, config.hidden_size, batch_first=True)
        # The outputs are the speech logit, and a logit for each quality head, such as unoccluded.
        self.output_layer = nn.Linear(config.hidden_size, 1 + len(config.motion_quality_heads))
        # An auxiliary output that bypasses the GRU. Only training uses it.
        self.single_step_layer = nn.Linear(config.hidden_size, 1)

    def embed_steps(self, plane_pairs: torch.Tensor, head_features: torch.Tensor) -> torch.Tensor:
        """Return the GRU's inputs, of shape (time steps, hidden size).

        `plane_pairs` has the scaled channels (planes) of the previous and the current mouth patch.
        `head_features` has the motion of the person's head and the image-quality features.
        """
        feature_maps = self.convolutions(plane_pairs)
        scalars = head_features[:, : self.config.scalar_count]
        pooled = torch.cat([feature_maps.amax((2, 3)), feature_maps.mean((2, 3))], 1)
        return torch.relu(self.projection(torch.cat([self.dropout(pooled), scalars], 1)))

    def forward(
        self, patches: torch.Tensor, head_features: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Run whole sequences. `patches` has shape (sequences, steps, planes, rows, columns).

        Return the GRU's logits of shape (sequences, steps, outputs), for speech and then for each
        of `motion_quality_heads`, and the single-step speech logits of shape (sequences, steps).
        """
        planes = patches[:, :, : self.config.speaking_plane_count] * _PATCH_SCALE
        planes = planes.permute(0, 1, 3, 4, 2)  # The channels-last layout is faster.
        previous_planes = torch.cat([torch.zeros_like(planes[:, :1]), planes[:, :-1]], 1)
        plane_pairs = torch.cat([previous_planes, planes], -1).flatten(0, 1).permute(0, 3, 1, 2)
        embeddings = self.embed_steps(plane_pairs, head_features.flatten(0, 1))
        embeddings = embeddings.view(*patches.shape[:2], -1)
        gru_outputs, _ = self.gru(embeddings)
        return self.output_layer(gru_outputs), self.single_step_layer(embeddings)[..., 0]


class QualityNetwork(StoredModule):
    """Predicts `appearance_quality_heads` from one step's appearance and image-quality features."""

    stored_names: ClassVar[Mapping[str, str]] = {
        'appearance_layers': 'layers',
        'quality_feature_layers': 'traits',
    }

    def __init__(self, config: MouthNetworkConfig) -> None:
        """Build a CNN on the patch's appearance channels, and an MLP on image-quality features.

        Each gives one logit per quality head: an image property, such as brightness or sharpness.
        """
        super().__init__()
        self.config = config
        output_count = len(config.appearance_quality_heads)
        appearance_plane_count = config.plane_count - _FIRST_APPEARANCE_PLANE
        channel_counts = (appearance_plane_count, *config.quality_channel_counts)
        total_stride = math.prod(_QUALITY_STRIDES)
        feature_map_area = (PATCH_ROWS // total_stride) * (PATCH_COLUMNS // total_stride)
        self.appearance_layers = nn.Sequential(
            *_create_convolution_blocks(channel_counts, _QUALITY_STRIDES),
            nn.Flatten(),
            nn.Dropout(_DROPOUT_PROBABILITY),
            nn.Linear(channel_counts[-1] * feature_map_area, output_count),
        )

        # Some stored models have no image-quality features.
        self.quality_feature_layers: nn.Sequential | None = None
        quality_feature_count = config.scalar_count - HEAD_MOTION_FEATURE_COUNT
        if quality_feature_count > 0:
            self.quality_feature_layers = nn.Sequential(
                nn.Linear(quality_feature_count, _QUALITY_MLP_HIDDEN_SIZE),
                nn.ReLU(),
                nn.Linear(_QUALITY_MLP_HIDDEN_SIZE, output_count),
            )

    def forward(self, patches: torch.Tensor, head_features: torch.Tensor) -> torch.Tensor:
        """Return a logit for each time step and each image property in `appearance_quality_heads`.

        `patches` has shape (steps, planes, rows, columns). `head_features` has the motion of the
        person's head, which is unused here, and then the image-quality features.
        """
        planes = patches[:, _FIRST_APPEARANCE_PLANE : self.config.plane_count] * _PATCH_SCALE
        logits: torch.Tensor = self.appearance_layers(planes)
        if self.quality_feature_layers is not None:
            features = head_features[:, HEAD_MOTION_FEATURE_COUNT : self.config.scalar_count]
            logits = logits + self.quality_feature_layers(features)
        return logits


class StreamingEnsemble(StoredModule):
    """The exported network: one step of every speaking network, averaged, and the quality network.

    The caller holds the hidden state. It concatenates each speaking network's GRU state and then
    the previous step's scaled planes, whose sizes are `state_sizes`.
    """

    stored_names: ClassVar[Mapping[str, str]] = {
        'speaking_networks': 'members',
        'quality_network': 'visibility',
    }

    def __init__(
        self, speaking_networks: Sequence[SpeakingNetwork], quality_network: QualityNetwork
    ) -> None:
        """Register the networks, and compute the sizes of the parts of the hidden state.

        The parts are each speaking network's GRU state, and then the previous mouth patch.
        """
        super().__init__()
        self.speaking_networks = nn.ModuleList(speaking_networks)
        self.quality_network = quality_network
        config = quality_network.config
        self._planes_shape = (config.speaking_plane_count, PATCH_ROWS, PATCH_COLUMNS)
        gru_state_sizes = [config.hidden_size] * len(speaking_networks)
        self.state_sizes = [*gru_state_sizes, math.prod(self._planes_shape)]

    def forward(
        self, patches: torch.Tensor, head_features: torch.Tensor, hidden_states: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Return each person's speech logit, quality probabilities and next hidden state.

        This runs one time step, and averages the speaking networks' logits. A row of
        `hidden_states` has each network's GRU state, and then the previous patch's channels
        (planes).
        """
        patches = patches.float()
        *gru_states, previous_planes = hidden_states.split(self.state_sizes, 1)  # type: ignore[no-untyped-call]
        planes = patches[:, : self._planes_shape[0]] * _PATCH_SCALE
        plane_pairs = torch.cat([previous_planes.reshape(-1, *self._planes_shape), planes], 1)

        network_logits = []
        next_gru_states = []
        for network, gru_state in zip(self.speaking_networks, gru_states, strict=True):
            assert isinstance(network, SpeakingNetwork)
            embeddings = network.embed_steps(plane_pairs, head_features)
            _, next_layer_states = network.gru(embeddings[:, None], gru_state[None])
            network_logits.append(network.output_layer(next_layer_states[0]))
            next_gru_states.append(next_layer_states[0])

        mean_logits = torch.stack(network_logits).mean(0)
        speech_logits = mean_logits[:, 0]
        appearance_logits = self.quality_network(patches, head_features)
        quality_probabilities = torch.cat([appearance_logits, mean_logits[:, 1:]], 1).sigmoid()
        next_hidden_states = torch.cat([*next_gru_states, planes.flatten(1)], 1)
        return speech_logits, quality_probabilities, next_hidden_states
