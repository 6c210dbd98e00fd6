"""Silero's voice activity detector, compared with its reference implementation."""

import numpy as np
import pytest
from scipy.signal import resample_poly

from vad_ros import Audio
from vad_ros.benchmarks.audio_perturbations import split_into_chunks
from vad_ros.cues.voice.silero import SAMPLE_RATE_HZ, SileroVad

VAD_FRAME_SAMPLES = 512


@pytest.fixture
def speech_audio(aligned_utterance):
    return aligned_utterance.audio


def compute_speech_probabilities(chunks):
    return np.array([frame.speech_probability for frame in SileroVad().process_chunks(chunks)])


def test_probabilities_match_the_silero_vad_package(speech_audio):
    import silero_vad
    import torch

    # A loud first frame with zero mean keeps our gain and offset corrections inactive.
    samples = speech_audio.samples.astype(np.float32)
    samples[:VAD_FRAME_SAMPLES] += np.resize(np.float32([0.1, -0.1]), VAD_FRAME_SAMPLES)

    probabilities = compute_speech_probabilities([Audio(0, samples, SAMPLE_RATE_HZ)])

    reference_model = silero_vad.load_silero_vad(onnx=True)
    complete_samples = samples[: VAD_FRAME_SAMPLES * len(probabilities)]
    frames = torch.from_numpy(complete_samples).reshape(-1, VAD_FRAME_SAMPLES)
    expected_probabilities = [reference_model(frame, SAMPLE_RATE_HZ).item() for frame in frames]
    assert probabilities == pytest.approx(expected_probabilities, abs=0.1)
    assert probabilities.min() < 0.1
    assert probabilities.max() > 0.9


@pytest.mark.parametrize(('rate_hz', 'gain'), [(8000, 1), (44100, 1), (48000, 0.02)])
def test_decisions_are_robust_to_sample_rate_gain_and_chunk_size(speech_audio, rate_hz, gain):
    expected_decisions = compute_speech_probabilities([speech_audio]) > 0.5

    samples = gain * resample_poly(speech_audio.samples, rate_hz, SAMPLE_RATE_HZ)
    chunks = split_into_chunks(Audio(0, samples, rate_hz), chunk_rate_hz=93)
    decisions = compute_speech_probabilities(chunks) > 0.5

    assert np.mean(decisions[:80] == expected_decisions[:80]) > 0.9
    assert abs(len(decisions) - len(expected_decisions)) <= 1
