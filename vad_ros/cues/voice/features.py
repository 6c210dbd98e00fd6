"""Extract audio features for each sampling interval, or diagnose why the audio is unusable."""

import math
from collections import deque
from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from vad_ros.core import MILLISECOND, SECOND, compute_ema_alpha
from vad_ros.core.audio import Audio
from vad_ros.core.math import compute_logit
from vad_ros.cues.voice.silero import SileroVad, VadFrame

_MAX_AUDIO_AGE_NS = 500 * MILLISECOND  # Audio that ends earlier before the image is stale.
_MAX_AUDIO_LEAD_NS = 700 * MILLISECOND  # Audio that starts further ahead is on another clock.
_MAX_QUEUED_CHUNKS = 1 << 16

# How long a fault is reported after its cause was last observed.
_OFF_CLOCK_HOLD_NS = 2 * SECOND
_CLIPPING_HOLD_NS = 2 * SECOND

# A microphone that gives neither speech nor this level for the timeout may be unplugged.
_NOISE_FLOOR_DB = -60.0
_SIGNAL_TIMEOUT_NS = 10 * SECOND

# The stream is broken if this many sampling intervals within the window have a discontinuity.
_DISCONTINUITY_LIMIT = 3
_DISCONTINUITY_WINDOW_NS = 3 * SECOND

_MAX_AVERAGED_VAD_FRAMES = 4
_LEVEL_TIME_CONSTANT_NS = 500 * MILLISECOND
_DB_PER_LEVEL_UNIT = 10


class AudioFault(Enum):
    """Why only the visual cues decide. The values are published under the `audio` diagnostic."""

    STALLED = 'stalled'
    OFF_CLOCK = 'off_clock'
    BROKEN = 'broken'
    MUTED = 'muted'
    CLIPPED = 'clipped'

    @property
    def hint(self) -> str:
        """A message that describes the fault and its fix."""
        return _FAULT_HINTS[self]


_FAULT_HINTS = {
    AudioFault.STALLED: (
        'No audio has arrived for the current images: check the microphone and its driver.'
    ),
    AudioFault.OFF_CLOCK: (
        'The audio stamps are far from the image stamps: put both on one clock, or use an '
        'unstamped audio topic.'
    ),
    AudioFault.BROKEN: (
        'The audio has gaps, or arrives faster than its sample rate: check audio_format, and '
        'whether messages are being dropped.'
    ),
    AudioFault.MUTED: 'The microphone signal is zero or nearly zero: unmute it, or raise its gain.',
    AudioFault.CLIPPED: 'The audio is clipped: lower the gain of the microphone.',
}


class AudioFeatures(NamedTuple):
    """The features of the audio in one sampling interval. Levels are in units of 10 dB."""

    speech_probability: float  # The mean over the interval's newest VAD frames.
    newest_logit: float  # The speech logit of the newest VAD frame.
    relative_level: float = 0.0  # The level minus its moving average.
    level_change: float = 0.0  # The level minus that of the previous interval.
    is_external: bool = False  # Whether this stands for an external VAD flag, which has no level.


EXTERNAL_VAD_FEATURES = {
    False: AudioFeatures(speech_probability=0.0, newest_logit=-6.0, is_external=True),
    True: AudioFeatures(speech_probability=1.0, newest_logit=6.0, is_external=True),
}
"""The features that stand for each value of an external voice activity flag."""


class AudioFeatureExtractor:
    """Queues audio chunks, and summarizes them up to each image stamp.

    It uses no audio from after the image, so a recording's audio may be added all at once.
    """

    def __init__(self) -> None:
        self._vad = SileroVad()
        self.reset()

    def reset(self) -> None:
        """Discard all queued audio and history."""
        self._vad.reset()
        self._chunks: deque[Audio] = deque(maxlen=_MAX_QUEUED_CHUNKS)
        self._pending_vad_frames: deque[VadFrame] = deque()
        self._newest_vad_frame: VadFrame | None = None
        self._discontinuity_stamps: deque[int] = deque(maxlen=_DISCONTINUITY_LIMIT)
        self._previous_level = math.nan
        self._average_level = math.nan
        self._last_clipping_stamp = -math.inf
        self._last_signal_stamp = -math.inf
        self._last_off_clock_stamp = -math.inf

    def add_chunks(self, stamp: int, chunks: Sequence[Audio]) -> None:
        """Queue the audio `chunks` that arrived with the image at `stamp`.

        All are dropped, and recorded as an `OFF_CLOCK` fault, if they start more than
        `_MAX_AUDIO_LEAD_NS` later than expected or end over `_MAX_AUDIO_AGE_NS` before `stamp`.
        """
        if not chunks:
            return
        expected_start_stamp = self._chunks[-1].end_stamp if self._chunks else stamp
        is_too_far_ahead = chunks[0].stamp - expected_start_stamp > _MAX_AUDIO_LEAD_NS
        is_stale = chunks[-1].end_stamp < stamp - _MAX_AUDIO_AGE_NS
        if is_too_far_ahead or is_stale:
            self._last_off_clock_stamp = stamp
        else:
            self._chunks.extend(chunks)

    def extract_features(self, stamp: int) -> AudioFeatures | AudioFault:
        """Consume the queued audio up to `stamp`, and return its features, or why it is unusable.

        The features summarize the 32 ms VAD frames that ended since the previous call, at most the
        newest `_MAX_AVERAGED_VAD_FRAMES`. If none ended, the most recent VAD frame is reused.
        """
        self._run_vad(stamp)
        previous_vad_frame = self._newest_vad_frame
        vad_frames = self._pop_vad_frames(stamp)
        for vad_frame in vad_frames:
            self._record_vad_frame(vad_frame)

        fault = self._find_fault(stamp)
        if fault is not None:
            return fault
        assert self._newest_vad_frame is not None
        elapsed_ns = 0
        if previous_vad_frame is not None:
            elapsed_ns = self._newest_vad_frame.end_stamp - previous_vad_frame.end_stamp
        if not vad_frames:
            vad_frames = [self._newest_vad_frame]
        return self._summarize_vad_frames(vad_frames[-_MAX_AVERAGED_VAD_FRAMES:], elapsed_ns)

    def _run_vad(self, stamp: int) -> None:
        """Move the chunks that start before `stamp` through the VAD into `_pending_vad_frames`.

        If the audio had a gap or an overlap, `stamp` is recorded for fault detection.
        """
        due_chunks = []
        while self._chunks and self._chunks[0].stamp < stamp:
            due_chunks.append(self._chunks.popleft())
        previous_discontinuity_count = self._vad.discontinuity_count
        self._pending_vad_frames.extend(self._vad.process_chunks(due_chunks))
        if self._vad.discontinuity_count > previous_discontinuity_count:
            self._discontinuity_stamps.append(stamp)

    def _pop_vad_frames(self, stamp: int) -> list[VadFrame]:
        """Remove and return the VAD frames that end at or before `stamp`."""
        vad_frames = []
        while self._pending_vad_frames and self._pending_vad_frames[0].end_stamp <= stamp:
            vad_frames.append(self._pending_vad_frames.popleft())
        return vad_frames

    def _record_vad_frame(self, vad_frame: VadFrame) -> None:
        """Update the history from which faults are diagnosed."""
        self._newest_vad_frame = vad_frame
        if vad_frame.is_clipped and not vad_frame.is_muted:
            self._last_clipping_stamp = vad_frame.end_stamp
        if vad_frame.level_db > _NOISE_FLOOR_DB or vad_frame.speech_probability > 0.5:
            self._last_signal_stamp = vad_frame.end_stamp

    def _find_fault(self, stamp: int) -> AudioFault | None:
        """Return the first fault that applies at `stamp`, or `None` if the audio is usable."""
        vad_frame = self._newest_vad_frame
        if vad_frame is None or stamp - vad_frame.end_stamp > _MAX_AUDIO_AGE_NS:
            if stamp - self._last_off_clock_stamp < _OFF_CLOCK_HOLD_NS:
                return AudioFault.OFF_CLOCK
            return AudioFault.STALLED
        if (
            len(self._discontinuity_stamps) == _DISCONTINUITY_LIMIT
            and stamp - self._discontinuity_stamps[0] < _DISCONTINUITY_WINDOW_NS
        ):
            return AudioFault.BROKEN
        if stamp - self._last_clipping_stamp < _CLIPPING_HOLD_NS:
            return AudioFault.CLIPPED
        if vad_frame.is_muted or stamp - self._last_signal_stamp > _SIGNAL_TIMEOUT_NS:
            return AudioFault.MUTED
        return None

    def _summarize_vad_frames(
        self, vad_frames: Sequence[VadFrame], elapsed_ns: int
    ) -> AudioFeatures:
        """Return the features of `vad_frames`, and update the previous and the average level.

        Levels are loudness in units of `_DB_PER_LEVEL_UNIT` dB. `elapsed_ns` is the audio time by
        which the moving average advances.
        """
        mean_level_db = sum(vad_frame.level_db for vad_frame in vad_frames) / len(vad_frames)
        level = mean_level_db / _DB_PER_LEVEL_UNIT
        if math.isnan(self._previous_level):  # The first call after a reset.
            self._previous_level = level
            self._average_level = level
        level_change = level - self._previous_level
        self._previous_level = level
        alpha = compute_ema_alpha(elapsed_ns, _LEVEL_TIME_CONSTANT_NS)
        self._average_level += alpha * (level - self._average_level)

        probabilities = [vad_frame.speech_probability for vad_frame in vad_frames]
        return AudioFeatures(
            speech_probability=sum(probabilities) / len(probabilities),
            newest_logit=compute_logit(probabilities[-1]),
            relative_level=level - self._average_level,
            level_change=level_change,
        )
