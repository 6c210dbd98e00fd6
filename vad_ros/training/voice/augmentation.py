"""Simulate another room and microphone for a clip's mono audio, sampled at `SAMPLE_RATE_HZ`."""

from collections.abc import Sequence

import numpy as np
from scipy.signal import fftconvolve, lfilter

from vad_ros.cues.voice.silero import SAMPLE_RATE_HZ

_MIN_REFERENCE_RMS = 0.02  # Added signals are scaled as if a quieter clip had this level.
_MAX_OUTPUT_RMS = 0.1
_REVERBERATION_PROBABILITY = 0.5
_MUSIC_PROBABILITY = 0.3
_CONTINUOUS_VOICE_PROBABILITY = 0.4  # Otherwise an offscreen voice starts and stops at random.
_MEAN_VOICE_SEGMENT_S = 3
_NOISE_FILTER_POLES = (0, 0.8, 0.97)  # From white noise to a low rumble.
_MUSIC_BEAT_COUNT = 8
_MUSIC_LOWEST_PITCH_HZ = 110


def simulate_room(
    samples: np.ndarray,
    rng: np.random.Generator,
    other_voices: Sequence[np.ndarray],
    *,
    add_offscreen_voice: bool,
) -> np.ndarray:
    """Return float32 `samples` at a random level, with noise, and maybe reverberation and music.

    With `add_offscreen_voice`, one of `other_voices` is mixed in.
    """
    reference_rms = max(float(samples.std()), _MIN_REFERENCE_RMS)
    sample_count = len(samples)
    if add_offscreen_voice:
        samples = samples + _generate_offscreen_voice(
            rng, other_voices, sample_count, reference_rms
        )
    if rng.random() < _REVERBERATION_PROBABILITY:
        samples = fftconvolve(samples, _generate_impulse_response(rng))[:sample_count]
    if rng.random() < _MUSIC_PROBABILITY:
        music = _generate_music(rng, sample_count)
        samples = samples + _scale_to_level(music, reference_rms, attenuation_db=rng.uniform(3, 20))
    pole = rng.choice(_NOISE_FILTER_POLES)
    noise = lfilter([1], [1, -pole], rng.normal(size=sample_count))
    samples = samples + _scale_to_level(noise, reference_rms, attenuation_db=rng.uniform(0, 40))
    samples = _scale_to_level(samples, _MAX_OUTPUT_RMS, attenuation_db=rng.uniform(0, 25))
    return np.asarray(samples, np.float32)


def _scale_to_level(samples: np.ndarray, reference_rms: float, attenuation_db: float) -> np.ndarray:
    """Scale `samples` so that their RMS level is `attenuation_db` below `reference_rms`."""
    target_rms = reference_rms * 10 ** (-attenuation_db / 20)
    return np.asarray(samples * (target_rms / (samples.std() + 1e-9)))


def _generate_offscreen_voice(
    rng: np.random.Generator, voices: Sequence[np.ndarray], sample_count: int, reference_rms: float
) -> np.ndarray:
    """Return one of `voices`, looped from a random offset, and switched on and off at random.

    It has `sample_count` samples, at a level from 3 dB above to 10 dB below `reference_rms`.
    """
    voice = voices[int(rng.integers(len(voices)))]
    voice = np.resize(np.roll(voice, rng.integers(len(voice))), sample_count)
    toggle_count = 1 + sample_count // (_MEAN_VOICE_SEGMENT_S * SAMPLE_RATE_HZ)
    toggle_positions = np.sort(rng.uniform(0, sample_count, toggle_count))
    is_continuous = rng.random() < _CONTINUOUS_VOICE_PROBABILITY
    voice = _scale_to_level(voice, reference_rms, attenuation_db=rng.uniform(-3, 10))
    if not is_continuous:
        is_off = np.searchsorted(toggle_positions, np.arange(sample_count)) % 2 == 0
        voice[is_off] = 0
    return voice


def _generate_impulse_response(rng: np.random.Generator) -> np.ndarray:
    """Return a room impulse response: a direct impulse, and a noise tail that decays by 60 dB."""
    reverberation_time_s = rng.uniform(0.15, 0.8)
    tail_length = round(reverberation_time_s * SAMPLE_RATE_HZ)
    tail = rng.normal(size=tail_length) * np.logspace(0, -3, tail_length)  # 10^-3 is -60 dB.
    tail_gain = rng.uniform(0.2, 1.2)
    return np.append(1.0, tail * tail_gain / np.linalg.norm(tail))


def _generate_music(rng: np.random.Generator, sample_count: int) -> np.ndarray:
    """Return a loop of beats, each a decaying three-note chord and a drum hit."""
    beat_duration_s = rng.uniform(0.2, 0.6)
    times_s = np.arange(round(beat_duration_s * SAMPLE_RATE_HZ)) / SAMPLE_RATE_HZ
    harmonics = np.arange(1, 6)[:, None, None]
    beats = []
    for _ in range(_MUSIC_BEAT_COUNT):
        semitones = rng.integers(0, 30, (3, 1))
        pitches_hz = _MUSIC_LOWEST_PITCH_HZ * 2 ** (semitones / 12)
        partials = np.sin(2 * np.pi * harmonics * pitches_hz * times_s) / harmonics
        chord = partials.sum(axis=(0, 1))
        drum = rng.normal(0, 2, len(times_s)) * np.exp(-40 * times_s)
        chord_decay_rate = rng.uniform(1, 6)
        beats.append(chord * np.exp(-chord_decay_rate * times_s) + drum)
    return np.resize(np.concatenate(beats), sample_count)
