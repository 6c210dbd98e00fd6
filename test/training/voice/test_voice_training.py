"""Audio augmentation and training for the voice network."""

import numpy as np

from vad_ros.cues.voice.features import AudioFeatures
from vad_ros.cues.voice.network import VISUAL_INPUTS, VoiceNetwork, build_audio_inputs
from vad_ros.cues.voice.silero import SAMPLE_RATE_HZ
from vad_ros.training.voice.augmentation import simulate_room
from vad_ros.training.voice.dataset import VoiceExample
from vad_ros.training.voice.scenes import SceneType
from vad_ros.training.voice.train import train_voice_network

SILENT_FEATURES = AudioFeatures(speech_probability=0.0, newest_logit=-5.0)
SPEECH_FEATURES = AudioFeatures(speech_probability=1.0, newest_logit=5.0)
TONE_FREQUENCY_HZ = 1000


def create_audio_only_example(rng):
    """Return an example whose labels follow its audio inputs, and whose visual inputs are 0."""
    labels = np.repeat(rng.integers(2, size=6), 10)
    audio_inputs = [
        [build_audio_inputs(SPEECH_FEATURES if label == 1 else SILENT_FEATURES)] for label in labels
    ]
    visual_inputs = np.zeros((len(labels), len(VISUAL_INPUTS)), np.float32)
    return VoiceExample('.', SceneType.RECORDED, labels, visual_inputs, np.array(audio_inputs))


def measure_tone_prominence(seed, *, add_offscreen_voice):
    """Augment silence, with a tone as the other voice. Return the tone's peak-to-mean ratio."""
    duration_s = 3
    silence = np.zeros(duration_s * SAMPLE_RATE_HZ, np.float32)
    tone = np.sin(2 * np.pi * TONE_FREQUENCY_HZ * np.arange(SAMPLE_RATE_HZ) / SAMPLE_RATE_HZ)
    rng = np.random.default_rng(seed)
    samples = simulate_room(silence, rng, [tone], add_offscreen_voice=add_offscreen_voice)
    spectrum = np.abs(np.fft.rfft(samples))
    return spectrum[duration_s * TONE_FREQUENCY_HZ] / spectrum.mean()


def test_exported_network_predicts_speech_from_audio(tmp_path):
    rng = np.random.default_rng(0)
    examples = [create_audio_only_example(rng) for _ in range(20)]
    onnx_path = tmp_path / 'voice.onnx'
    onnx_path.write_bytes(train_voice_network(examples, seed=0, step_scale=0.06).to_onnx())

    network = VoiceNetwork(onnx_path)
    visual_inputs = examples[0].visual_inputs[:1]
    [(silent_logit, _)] = network.run_step(visual_inputs, SILENT_FEATURES, [None])
    [(speech_logit, _)] = network.run_step(visual_inputs, SPEECH_FEATURES, [None])
    assert silent_logit < -1
    assert speech_logit > 1


def test_room_simulation_is_determined_by_seed():
    prominence = measure_tone_prominence(1, add_offscreen_voice=True)
    assert measure_tone_prominence(1, add_offscreen_voice=True) == prominence


def test_room_simulation_adds_offscreen_voice():
    ratios = [
        measure_tone_prominence(seed, add_offscreen_voice=True)
        / measure_tone_prominence(seed, add_offscreen_voice=False)
        for seed in range(9)
    ]
    assert np.median(ratios) > 10
