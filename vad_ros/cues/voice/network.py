"""The small recurrent network that combines audio features with each track's visual output."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from vad_ros.core import Reason
from vad_ros.cues.base import (
    BODY_ONLY,
    FUSED_LOGIT,
    LOW_QUALITY,
    OCCLUDED,
    PARTLY_OCCLUDED,
    PROFILE,
    CueOutput,
    compute_max_of_others,
)
from vad_ros.cues.mouth.cue import MOUTH_LOGIT
from vad_ros.cues.mouth.features import LIP_FLOW_MAGNITUDE, OPENING_RATE
from vad_ros.cues.voice.features import AudioFeatures
from vad_ros.utils.onnx_session import HIDDEN_STATE_INPUT, HIDDEN_STATE_OUTPUT, RecurrentSession

VOICE_NETWORK_FILENAME = 'voice.onnx'

# Tensor names in the ONNX file.
_FEATURES_INPUT = 'step'
_LOGIT_OUTPUT = 'speaking'
INPUT_NAMES = (_FEATURES_INPUT, HIDDEN_STATE_INPUT)
OUTPUT_NAMES = (_LOGIT_OUTPUT, HIDDEN_STATE_OUTPUT)

LOGIT_SCALE = 4.0  # Logits are divided by this before they enter the network.
_MAX_INPUT_MAGNITUDE = 2.0
_NO_FACE_SCALED_LOGIT = -9.0  # Ranks a track without a face below all others.

VISUAL_INPUTS = (
    'fused_logit',
    'mouth_logit',
    'partly_occluded',
    'low_quality',
    'profile',
    'occluded',
    'has_others',
    'max_other_logit',
    'max_other_occluded',
    'opening_rate',
    'lip_flow_magnitude',
)
"""The columns of `build_visual_inputs`. The audio inputs follow them in the network's input."""


def has_face(visual_output: CueOutput) -> bool:
    """Return whether the track has a usable face, even one with a hidden mouth.

    A voice can be attributed only to such a track.
    """
    return visual_output.reason in (Reason.NONE, Reason.MOUTH_HIDDEN)


def compute_occlusion_probability(visual_output: CueOutput) -> float:
    """Return the probability that a track's mouth is occluded or not measured (`BODY_ONLY`)."""
    conditions = visual_output.conditions
    return conditions.get(OCCLUDED, 0.0) + conditions.get(BODY_ONLY, 0.0)


def build_visual_inputs(visual_outputs: Sequence[CueOutput]) -> np.ndarray:
    """Return the voice network's visual input: float32, of shape (tracks, `len(VISUAL_INPUTS)`).

    `visual_outputs` holds every track's output after the mouth and body cues are fused. Each row
    describes one track, and includes the highest logit and highest occlusion probability among the
    other tracks (0 if there are none).
    """
    scaled_logits = []
    occlusion_probabilities = []
    for output in visual_outputs:
        if has_face(output):
            scaled_logits.append(output.values[FUSED_LOGIT] / LOGIT_SCALE)
            occlusion_probabilities.append(compute_occlusion_probability(output))
        else:
            scaled_logits.append(_NO_FACE_SCALED_LOGIT)
            occlusion_probabilities.append(1.0)
    max_other_logits = compute_max_of_others(scaled_logits)
    max_other_occlusions = compute_max_of_others(occlusion_probabilities)
    has_others_input = 1.0 if len(visual_outputs) > 1 else 0.0

    rows = []
    for track_index, output in enumerate(visual_outputs):
        max_other_logit = max_other_logits[track_index]
        max_other_occlusion = max_other_occlusions[track_index]
        row = (
            scaled_logits[track_index],
            output.values.get(MOUTH_LOGIT, 0.0) / LOGIT_SCALE,
            output.conditions.get(PARTLY_OCCLUDED, 0.0),
            output.conditions.get(LOW_QUALITY, 0.0),
            output.conditions.get(PROFILE, 0.0),
            occlusion_probabilities[track_index],
            has_others_input,
            0.0 if max_other_logit is None else max_other_logit,
            0.0 if max_other_occlusion is None else max_other_occlusion,
            output.values.get(OPENING_RATE, 0.0),
            output.values.get(LIP_FLOW_MAGNITUDE, 0.0),
        )
        rows.append(row)
    return np.array(rows, np.float32).clip(-_MAX_INPUT_MAGNITUDE, _MAX_INPUT_MAGNITUDE)


def build_audio_inputs(audio_features: AudioFeatures) -> np.ndarray:
    """Return the network's five audio inputs as float32."""
    row = (
        audio_features.speech_probability,
        audio_features.newest_logit / LOGIT_SCALE,
        audio_features.relative_level,
        audio_features.level_change,
        1.0 if audio_features.is_external else 0.0,
    )
    return np.array(row, np.float32).clip(-_MAX_INPUT_MAGNITUDE, _MAX_INPUT_MAGNITUDE)


class VoiceNetwork:
    """A causal network that advances a batch of tracks by one time step."""

    def __init__(self, path: Path) -> None:
        self._session = RecurrentSession(path)

    def run_step(
        self,
        visual_inputs: np.ndarray,
        audio_features: AudioFeatures,
        hidden_states: Sequence[np.ndarray | None],
    ) -> list[tuple[float, np.ndarray]]:
        """Return the speech logit and the next hidden state for each row of `visual_inputs`.

        All rows share `audio_features`. A hidden state of `None` starts a new sequence.
        """
        audio_inputs = np.tile(build_audio_inputs(audio_features), (len(visual_inputs), 1))
        inputs = {_FEATURES_INPUT: np.hstack([visual_inputs, audio_inputs])}
        (logits,), next_hidden_states = self._session.run_step(
            inputs, hidden_states, (_LOGIT_OUTPUT,)
        )
        return list(zip(logits.tolist(), next_hidden_states, strict=True))
