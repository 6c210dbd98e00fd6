"""The voice cue's network, in PyTorch."""

from collections.abc import Mapping
from typing import ClassVar

import torch
from torch import nn

from vad_ros.cues.voice.network import INPUT_NAMES, LOGIT_SCALE, OUTPUT_NAMES, VISUAL_INPUTS
from vad_ros.training.export import export_onnx
from vad_ros.training.stored_module import StoredModule

_HIDDEN_SIZE = 24
_FUSED_LOGIT_INDEX = VISUAL_INPUTS.index('fused_logit')


class StreamingVoiceNetwork(StoredModule):
    """A GRU over the visual and audio inputs that adds a residual to the fused visual logit."""

    stored_names: ClassVar[Mapping[str, str]] = {
        'input_layer': 'first',
        'gru': 'recurrent',
        'output_layer': 'last',
    }

    def __init__(self, input_size: int) -> None:
        super().__init__()
        self._input_size = input_size
        self.input_layer = nn.Sequential(nn.Linear(input_size, _HIDDEN_SIZE), nn.Tanh())
        self.gru = nn.GRU(_HIDDEN_SIZE, _HIDDEN_SIZE, batch_first=True)
        self.output_layer = nn.Linear(2 * _HIDDEN_SIZE, 1)

    def run_sequences(
        self, inputs: torch.Tensor, hidden_states: torch.Tensor | None = None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return speech logits of shape (sequences, steps), and the GRU's final hidden states.

        `inputs` has shape (sequences, steps, input size). The network adds a residual to the fused
        visual logit, which `inputs` holds divided by `LOGIT_SCALE`.
        """
        embeddings = self.input_layer(inputs)
        gru_outputs, next_hidden_states = self.gru(embeddings, hidden_states)
        residuals = self.output_layer(torch.cat([embeddings, gru_outputs], -1))[..., 0]
        return LOGIT_SCALE * inputs[..., _FUSED_LOGIT_INDEX] + residuals, next_hidden_states

    def forward(
        self, inputs: torch.Tensor, hidden_states: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Run one step, and return each person's speech logit and next hidden state."""
        logits, next_hidden_states = self.run_sequences(inputs[:, None], hidden_states[None])
        return logits[:, 0], next_hidden_states[0]

    def to_onnx(self) -> bytes:
        """Return `forward` as an ONNX model."""
        example_tensors = (torch.zeros(2, self._input_size), torch.zeros(2, _HIDDEN_SIZE))
        example_inputs = dict(zip(INPUT_NAMES, example_tensors, strict=True))
        return export_onnx(self.eval(), example_inputs, OUTPUT_NAMES)
