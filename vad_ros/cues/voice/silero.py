"""Streaming voice activity detection with Silero VAD on ONNX Runtime, without look-ahead."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from vad_ros.core import MILLISECOND, SECOND
from vad_ros.core.audio import Audio, MonoResampler
from vad_ros.utils.filesystem import get_data_directory
from vad_ros.utils.onnx_session import open_session

SAMPLE_RATE_HZ = 16000
_FRAME_SAMPLE_COUNT = 512
_CONTEXT_SAMPLE_COUNT = 64  # The network also reads this many samples from before each frame.
_WINDOW_SAMPLE_COUNT = _CONTEXT_SAMPLE_COUNT + _FRAME_SAMPLE_COUNT
VAD_FRAME_DURATION_NS = _FRAME_SAMPLE_COUNT * SECOND // SAMPLE_RATE_HZ

_LSTM_STATE_NAMES = ('h', 'c')
_LSTM_STATE_SHAPE = (1, 1, 128)

# Levels are in decibels relative to full scale.
_MUTED_LEVEL_DB = -75.0  # Few rooms are this quiet, whereas many muted microphones are.
_TARGET_LEVEL_DB = -26.0  # The automatic gain raises the peak level to this.
_MAX_GAIN_DB = 30.0
_PEAK_DECAY_DB_PER_FRAME = 0.05
_POWER_FLOOR = 1e-12  # Keeps the level of digital silence finite.

_MAX_STAMP_JITTER_NS = 150 * MILLISECOND  # A chunk that is further off is a discontinuity.
_RESET_GAP_NS = SECOND  # A longer discontinuity also resets the network and the gain.

_PEAK_AMPLITUDE_RATIO = 0.98  # A sample above this fraction of the maximum is at the peak.
_CLIPPED_SAMPLE_FRACTION = 0.15  # More samples at the peak mean clipping. A sine wave has 0.13.


class VadFrame(NamedTuple):
    """The result for 32 ms of audio. `level_db` is relative to full scale, before any gain."""

    end_stamp: int
    speech_probability: float
    level_db: float
    is_clipped: bool

    @property
    def is_muted(self) -> bool:
        return self.level_db < _MUTED_LEVEL_DB


class SileroVad:
    """Converts audio chunks of any length to `VadFrame`s. Quiet audio is amplified first.

    `discontinuity_count` counts the chunks that did not start where the previous one ended.
    """

    def __init__(self) -> None:
        model_path = get_data_directory() / 'models' / 'silero' / 'silero_vad_16k_sequence.onnx'
        self._session = open_session(model_path.read_bytes())
        self.discontinuity_count = 0
        self.reset()

    def reset(self) -> None:
        """Start a new stream. `discontinuity_count` keeps its value."""
        self._resampler = MonoResampler(SAMPLE_RATE_HZ)
        self._peak_level_db = -math.inf
        self._pending_samples = np.zeros(_CONTEXT_SAMPLE_COUNT, np.float32)  # Context comes first.
        self._lstm_state = dict.fromkeys(_LSTM_STATE_NAMES, np.zeros(_LSTM_STATE_SHAPE, np.float32))
        # The end of the audio so far. It advances by sample count, which ignores jitter in stamps.
        self._end_stamp: int | None = None

    def process_chunks(self, chunks: Iterable[Audio]) -> list[VadFrame]:
        """Append `chunks` to the stream, and return a result for each 32 ms frame they complete.

        The chunks are processed in segments, each of which is contiguous and has one format. A gap
        or overlap above `_MAX_STAMP_JITTER_NS` increments `discontinuity_count`. Above
        `_RESET_GAP_NS`, it also resets the stream.
        """
        vad_frames: list[VadFrame] = []
        segment: list[Audio] = []
        for chunk in chunks:
            gap_ns = math.inf if self._end_stamp is None else abs(chunk.stamp - self._end_stamp)
            is_discontinuous = gap_ns > _MAX_STAMP_JITTER_NS
            if segment and (is_discontinuous or not _has_same_format(chunk, segment[0])):
                vad_frames += self._process_segment(segment)
                segment = []
            if is_discontinuous:
                self.discontinuity_count += 1
            if gap_ns > _RESET_GAP_NS:
                self.reset()
            if self._end_stamp is None or is_discontinuous:
                self._end_stamp = chunk.end_stamp
            else:
                self._end_stamp += chunk.end_stamp - chunk.stamp
            segment.append(chunk)
        if segment:
            vad_frames += self._process_segment(segment)
        return vad_frames

    def _process_segment(self, segment: Sequence[Audio]) -> list[VadFrame]:
        """Run the VAD on contiguous chunks of one format, and return the frames they complete.

        The last chunk must end at `_end_stamp`, from which the frames' stamps are computed.
        """
        rate_hz = segment[0].rate
        joined_audio = Audio(0, np.concatenate([chunk.samples for chunk in segment]), rate_hz)
        samples = joined_audio.to_float32()
        is_clipped = _is_clipped(samples)
        windows = self._cut_windows(self._resampler.resample_audio(samples, rate_hz))
        if not len(windows):
            return []

        windows -= windows.sum(1, keepdims=True) / windows.shape[1]  # Remove the DC offset.
        levels_db = _compute_levels_db(windows)
        self._apply_automatic_gain(windows, levels_db)
        probabilities = self._run_network(windows)
        end_stamps = self._compute_end_stamps(len(windows))
        return [
            VadFrame(end_stamp, probability, level_db, is_clipped)
            for end_stamp, probability, level_db in zip(
                end_stamps, probabilities, levels_db, strict=True
            )
        ]

    def _cut_windows(self, new_samples: np.ndarray) -> np.ndarray:
        """Return the network's input windows, one row per complete frame, and buffer the rest.

        A window is `_CONTEXT_SAMPLE_COUNT` samples of earlier audio, followed by a frame's samples.
        """
        samples = np.concatenate([self._pending_samples, new_samples])
        start_indices = range(0, len(samples) - _WINDOW_SAMPLE_COUNT + 1, _FRAME_SAMPLE_COUNT)
        self._pending_samples = samples[len(start_indices) * _FRAME_SAMPLE_COUNT :]
        return np.array([samples[start : start + _WINDOW_SAMPLE_COUNT] for start in start_indices])

    def _apply_automatic_gain(self, windows: np.ndarray, levels_db: Sequence[float]) -> None:
        """Amplify each row of audio samples in place, and update the decaying peak level.

        `levels_db` holds each row's level. The gain, from 0 to `_MAX_GAIN_DB`, raises the peak
        level toward `_TARGET_LEVEL_DB`.
        """
        for window, level_db in zip(windows, levels_db, strict=True):
            self._peak_level_db = max(level_db, self._peak_level_db - _PEAK_DECAY_DB_PER_FRAME)
            gain_db = min(max(_TARGET_LEVEL_DB - self._peak_level_db, 0), _MAX_GAIN_DB)
            window *= 10 ** (gain_db / 20)

    def _run_network(self, windows: np.ndarray) -> list[float]:
        """Return each window's speech probability, and advance the LSTM state."""
        probabilities, *lstm_state = self._session.run(None, {'input': windows, **self._lstm_state})
        self._lstm_state = dict(zip(_LSTM_STATE_NAMES, lstm_state, strict=True))
        return list(probabilities.tolist())

    def _compute_end_stamps(self, frame_count: int) -> range:
        """Return the end stamps of the newest `frame_count` complete frames, oldest first.

        The newest complete frame ends where the unprocessed samples begin.
        """
        assert self._end_stamp is not None
        unprocessed_sample_count = len(self._pending_samples) - _CONTEXT_SAMPLE_COUNT
        last_stamp = self._end_stamp - unprocessed_sample_count * SECOND // SAMPLE_RATE_HZ
        first_stamp = last_stamp - (frame_count - 1) * VAD_FRAME_DURATION_NS
        return range(first_stamp, last_stamp + 1, VAD_FRAME_DURATION_NS)


def _has_same_format(chunk: Audio, other_chunk: Audio) -> bool:
    """Return whether two chunks have the same sample rate, sample type and channel layout."""
    return (
        chunk.rate == other_chunk.rate
        and chunk.samples.dtype == other_chunk.samples.dtype
        and chunk.samples.shape[1:] == other_chunk.samples.shape[1:]
    )


def _is_clipped(samples: np.ndarray) -> bool:
    """Return whether more than `_CLIPPED_SAMPLE_FRACTION` of `samples` are at the peak amplitude.

    The peak amplitude need not be full scale.
    """
    amplitudes = np.abs(samples)
    peak_count = np.count_nonzero(amplitudes > _PEAK_AMPLITUDE_RATIO * amplitudes.max(initial=0))
    return bool(peak_count > _CLIPPED_SAMPLE_FRACTION * amplitudes.size)


def _compute_levels_db(windows: np.ndarray) -> list[float]:
    """Return the mean power of each row of `windows`, in decibels relative to full scale."""
    powers = np.einsum('ij,ij->i', windows, windows) / windows.shape[1]
    return [10 * math.log10(power + _POWER_FLOOR) for power in powers.tolist()]
