"""Deterministic changes to a recording's audio. None shares code with training's augmentation."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from vad_ros.core import SECOND
from vad_ros.core.audio import Audio

_NOISE_MIN_FREQUENCY_HZ = 40
_HUM_FREQUENCY_HZ = 100
_HUM_AMPLITUDE = 0.3  # Relative to the standard deviation of the pink noise.
_HEADROOM_GAIN = 0.7  # Applied to the sum of signal and noise, to avoid clipping.


def split_into_chunks(audio: Audio | None, chunk_rate_hz: float = 50) -> Iterator[Audio]:
    """Split `audio` into stamped chunks, as a microphone driver would. `None` yields no chunks."""
    if audio is None:
        return
    chunk_length = round(audio.rate / chunk_rate_hz)
    for start_index in range(0, len(audio.samples), chunk_length):
        stamp = audio.stamp + start_index * SECOND // audio.rate
        yield Audio(stamp, audio.samples[start_index : start_index + chunk_length], audio.rate)


def add_noise(audio: Audio, snr_db: float = 5) -> Audio:
    """Add pink noise and mains hum at an SNR of `snr_db`, and scale the sum by `_HEADROOM_GAIN`."""
    sample_count = len(audio.samples)
    white_spectrum = np.fft.rfft(np.random.default_rng(0).normal(size=sample_count))
    frequencies_hz = np.fft.rfftfreq(sample_count, 1 / audio.rate)
    white_spectrum[frequencies_hz <= _NOISE_MIN_FREQUENCY_HZ] = 0
    # Pink noise has an amplitude of 1 / sqrt(f). Adding 1 Hz avoids a division by zero.
    noise = np.fft.irfft(white_spectrum / np.sqrt(frequencies_hz + 1), sample_count)
    hum = np.sin(2 * np.pi * _HUM_FREQUENCY_HZ * np.arange(sample_count) / audio.rate)
    noise += _HUM_AMPLITUDE * noise.std() * hum
    noise *= audio.samples.std() / noise.std() / 10 ** (snr_db / 20)
    return replace(audio, samples=(_HEADROOM_GAIN * (audio.samples + noise)).astype(np.float32))


def delay_audio(audio: Audio, delay_s: float) -> Audio:
    """Shift the stamp by `delay_s`. A negative value makes the audio lead the video."""
    return replace(audio, stamp=audio.stamp + round(delay_s * SECOND))


def mute_audio(audio: Audio) -> Audio:
    """Replace every sample with zero."""
    return replace(audio, samples=np.zeros_like(audio.samples))
