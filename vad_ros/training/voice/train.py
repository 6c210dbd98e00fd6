"""Train the voice cue's network."""

from collections.abc import Sequence

import numpy as np
import torch

from vad_ros.cues.voice.network import VISUAL_INPUTS
from vad_ros.training.config import scale_step_count
from vad_ros.training.cross_validation import UNLABELED, compute_balanced_weights
from vad_ros.training.voice.dataset import VoiceExample
from vad_ros.training.voice.network import StreamingVoiceNetwork
from vad_ros.training.voice.scenes import SceneType

_STEP_COUNT = 900
_BATCH_SIZE = 128
_SEGMENT_LENGTH_STEPS = 50
_PEAK_LEARNING_RATE = 0.01
_WEIGHT_DECAY = 0.1

_SCENE_WEIGHTS = {
    SceneType.RECORDED: 0.4,
    SceneType.WITH_GUESTS: 0.15,
    SceneType.ALONE: 0.15,
    SceneType.ALL_MASKED: 0.12,
    SceneType.ONE_MASKED: 0.18,
}
_VISIBLE_LISTENER_WEIGHT = 6.0
_OCCLUDED_LISTENER_WEIGHT = 2.0
_MAX_PAUSE_STEPS = 6  # A silent step this close to the person's own speech is a pause.


def train_voice_network(
    examples: Sequence[VoiceExample], *, seed: int, step_scale: float
) -> StreamingVoiceNetwork:
    """Train on random segments of `examples`, each with one random audio variant.

    An audio variant is the recorded audio or an augmentation of it. `step_scale` multiplies the
    default number of optimizer steps.
    """
    rng = np.random.default_rng(seed)
    example_lengths = np.array([len(example.labels) for example in examples])
    visual_inputs = np.concatenate([example.visual_inputs for example in examples])
    audio_inputs = np.concatenate([example.audio_inputs for example in examples])
    labels = np.concatenate([example.labels for example in examples])
    loss_weights = _compute_loss_weights(examples, example_lengths, labels)
    _, variant_count, audio_input_size = audio_inputs.shape

    torch.manual_seed(seed)
    network = StreamingVoiceNetwork(visual_inputs.shape[1] + audio_input_size)
    step_count = scale_step_count(_STEP_COUNT, step_scale)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=_WEIGHT_DECAY)
    # The schedule is 2 steps longer than training, which therefore ends before its minimum rate.
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, _PEAK_LEARNING_RATE, step_count + 2)
    for _ in range(step_count):
        row_indices, is_padding = _sample_segments(example_lengths, rng)
        variant_indices = rng.integers(variant_count, size=(_BATCH_SIZE, 1))
        batch_audio = audio_inputs[row_indices, variant_indices]
        # The audio inputs are NaN where the audio has a fault.
        is_scored = ~is_padding & np.isfinite(batch_audio[..., 0])
        weights = torch.from_numpy(np.where(is_scored, loss_weights[row_indices], 0.0))
        inputs = np.concatenate([visual_inputs[row_indices], np.nan_to_num(batch_audio)], -1)
        targets = torch.from_numpy(labels[row_indices] == 1).float()

        logits, _ = network.run_sequences(torch.from_numpy(inputs))
        step_losses = torch.nn.functional.binary_cross_entropy_with_logits(
            logits, targets, reduction='none'
        )
        loss = (step_losses * weights).sum() / weights.sum().clamp(1e-9)
        optimizer.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        scheduler.step()
    return network


def _compute_loss_weights(
    examples: Sequence[VoiceExample], example_lengths: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Return the loss weight of each time step of the concatenated `examples`.

    Each scene type's weight in `_SCENE_WEIGHTS` is split equally between speaking and silent steps.
    The weights are then raised for listeners: people who are silent, and not merely pausing.
    """
    sources = np.repeat([example.source for example in examples], example_lengths)
    scene_types = np.repeat([example.scene_type for example in examples], example_lengths)
    weights = np.zeros(len(labels))
    for scene_type, scene_weight in _SCENE_WEIGHTS.items():
        scene_labels = np.where(scene_types == scene_type, labels, UNLABELED)
        weights += scene_weight * compute_balanced_weights(sources, scene_labels)
    weights *= np.concatenate([_compute_listener_weights(example) for example in examples])
    return weights


def _compute_listener_weights(example: VoiceExample) -> np.ndarray:
    """Return a loss weight factor for each time step, which is above 1 only for a listener.

    A listener is a silent person who does not speak within `_MAX_PAUSE_STEPS` steps. Attributing
    someone else's voice to a listener is the costliest error. The factor is lower if the listener's
    mouth is at least partly occluded, and is 1 if it is occluded and nobody else is in view.
    """
    inputs = dict(zip(VISUAL_INPUTS, example.visual_inputs.T, strict=True))
    # The occlusion inputs are probabilities, and `has_others` is 0 or 1.
    is_partly_occluded = inputs['partly_occluded'] > 0.6
    is_occluded = inputs['occluded'] > 0.5
    is_alone = inputs['has_others'] <= 0.5
    window = np.ones(2 * _MAX_PAUSE_STEPS + 1)
    speaking_counts = np.convolve(example.labels == 1, window)[_MAX_PAUSE_STEPS:-_MAX_PAUSE_STEPS]
    is_listener = (example.labels == 0) & (speaking_counts == 0)

    weights = np.full(len(example.labels), _VISIBLE_LISTENER_WEIGHT)
    weights[is_partly_occluded | is_occluded] = _OCCLUDED_LISTENER_WEIGHT
    weights[is_occluded & is_alone] = 1.0
    weights[~is_listener] = 1.0
    return weights


def _sample_segments(
    example_lengths: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Sample random segments. Return their rows in the concatenated examples, and a padding mask.

    Both arrays have shape (`_BATCH_SIZE`, `_SEGMENT_LENGTH_STEPS`). An example that is shorter than
    a segment is padded with the index of its last row.
    """
    example_stops = example_lengths.cumsum()
    probabilities = example_lengths / example_stops[-1]
    example_indices = rng.choice(len(example_lengths), _BATCH_SIZE, p=probabilities)
    lengths = example_lengths[example_indices]
    stops = example_stops[example_indices]
    # Clipping a wider range makes segments at an example's very start and end more frequent.
    relative_offsets = rng.uniform(-0.2, 1.2, _BATCH_SIZE).clip(0, 1)
    offsets = (relative_offsets * np.maximum(lengths - _SEGMENT_LENGTH_STEPS, 0)).astype(int)
    row_indices = (stops - lengths + offsets)[:, None] + np.arange(_SEGMENT_LENGTH_STEPS)
    is_padding = row_indices >= stops[:, None]
    return np.minimum(row_indices, stops[:, None] - 1), is_padding
