"""Audio chunks, their formats and resampling, and the state of an external voice detector."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np

from vad_ros.core.errors import InputError
from vad_ros.core.time import SECOND

MAX_CHANNELS = 64
MIN_SAMPLE_RATE_HZ = 8000
MAX_SAMPLE_RATE_HZ = 192_000
_MAX_INTEGER_SAMPLE_BYTES = 4

PCM_FORMAT_PATTERN = re.compile(r'([us]8|(?:s16|s24|s32|f32|f64)[lb]e):(\d{1,6}):(\d{1,2})')
"""A raw audio format such as `s16le:16000:1`: the sample format, rate in Hz and channel count."""


class Sound(Enum):
    """The audio state according to an external voice activity detector (VAD) and the robot.

    The member names are published in the diagnostics.
    """

    UNKNOWN = auto()  # No external VAD has reported recently.
    SILENCE = auto()  # The external VAD detects no voice.
    VOICE = auto()  # The external VAD detects a voice, and the robot is silent.
    ROBOT = auto()  # The external VAD detects a voice while the robot speaks.
    PLAYBACK = auto()  # The robot speaks, so any voice at the microphone counts as ROBOT.
    IGNORED = auto()  # The visual cues decide alone, regardless of the audio.


@dataclass(frozen=True, eq=False)
class Audio:
    """A chunk of audio.

    Attributes:
        stamp: The stamp of the first sample.
        samples: Shape (samples,) or (samples, channels). Integers use the full range of their
            dtype, and floats range from -1 to 1.
        rate: The sample rate in Hz.
    """

    stamp: int
    samples: np.ndarray
    rate: int

    def __post_init__(self) -> None:
        _check_sample_rate(self.rate)
        shape = self.samples.shape
        dtype = self.samples.dtype
        is_valid_shape = len(shape) == 1 or (len(shape) == 2 and 1 <= shape[1] <= MAX_CHANNELS)
        is_valid_dtype = dtype.kind == 'f' or dtype.itemsize <= _MAX_INTEGER_SAMPLE_BYTES
        if not (is_valid_shape and is_valid_dtype):
            raise InputError(
                f'audio must have 1 to {MAX_CHANNELS} channels of floats, or of integers of up to '
                f'{8 * _MAX_INTEGER_SAMPLE_BYTES} bits, not {dtype} of shape {shape}'
            )

    @property
    def end_stamp(self) -> int:
        """The stamp at which the next chunk would start."""
        return self.stamp + len(self.samples) * SECOND // self.rate

    def to_float32(self) -> np.ndarray:
        """Return the samples from -1 to 1, in shape (samples, channels). NaN and inf become 0."""
        samples = self.samples
        if samples.ndim == 1:
            samples = samples[:, None]
        if samples.dtype.kind == 'f':
            return np.where(np.isfinite(samples), samples, 0).clip(-1, 1).astype(np.float32)
        full_scale = np.float32(2 ** (8 * samples.dtype.itemsize - 1))
        normalized = samples.astype(np.float32) / full_scale
        if samples.dtype.kind == 'u':  # Unsigned samples are centered on `full_scale`, not on 0.
            normalized -= np.float32(1)
        return np.asarray(normalized)


class MonoResampler:
    """Downmixes an audio stream to mono, and resamples it to `output_rate_hz`.

    All channels have equal weight, which suits a microphone array. A surround downmix would not.
    """

    def __init__(self, output_rate_hz: int) -> None:
        self._output_rate_hz = output_rate_hz
        self._resampler: Any = None
        self._resampler_input_rate_hz: int | None = None

    def resample_audio(self, samples: np.ndarray, input_rate_hz: int) -> np.ndarray:
        """Convert the stream's next float32 (samples, channels) chunk to a 1D array.

        The resampling filter keeps its state between chunks, so the output lags slightly.
        """
        channel_count = samples.shape[1]
        mono_samples = samples @ np.full(channel_count, 1 / channel_count, np.float32)
        if input_rate_hz == self._output_rate_hz or len(mono_samples) == 0:
            return np.asarray(mono_samples)

        import av

        if input_rate_hz != self._resampler_input_rate_hz:
            self._resampler = av.AudioResampler('flt', 'mono', self._output_rate_hz)
            self._resampler_input_rate_hz = input_rate_hz
        input_frame = av.AudioFrame.from_ndarray(mono_samples[None], format='flt', layout='mono')
        input_frame.sample_rate = input_rate_hz
        output_chunks = [frame.to_ndarray()[0] for frame in self._resampler.resample(input_frame)]
        # The empty first array gives a valid result while the filter has no output yet.
        return np.concatenate([mono_samples[:0], *output_chunks])


def normalize_audio_format(text: str) -> str:
    """Return an `audio_format` value in lower case. Raise `InputError` if it is invalid.

    A valid value is `mp3`, or `sample_format:rate:channels` such as `s16le:16000:1`.
    """
    audio_format = text.strip().lower()
    if audio_format == 'mp3':
        return audio_format
    match = PCM_FORMAT_PATTERN.fullmatch(audio_format)
    if match is None:
        raise InputError(f'the audio format must be mp3 or like s16le:16000:1, not {text!r}')
    _, rate_text, channel_text = match.groups()
    _check_sample_rate(int(rate_text))
    if not 1 <= int(channel_text) <= MAX_CHANNELS:
        raise InputError(f'audio must have 1 to {MAX_CHANNELS} channels, not {channel_text}')
    return audio_format


def _check_sample_rate(rate_hz: int) -> None:
    if not MIN_SAMPLE_RATE_HZ <= rate_hz <= MAX_SAMPLE_RATE_HZ:
        raise InputError(
            f'the sample rate must be from {MIN_SAMPLE_RATE_HZ // 1000} to '
            f'{MAX_SAMPLE_RATE_HZ // 1000} kHz, not {rate_hz} Hz'
        )
