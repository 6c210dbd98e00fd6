"""Detect a voice that belongs to nobody in view."""

from collections.abc import Sequence

from vad_ros.core import MILLISECOND, State, Status

MIN_VOICE_DURATION_NS = 400 * MILLISECOND  # A visible speaker is detected within this time.
MAX_VOICE_PAUSE_NS = 400 * MILLISECOND  # A longer pause ends the voice segment.


class OffscreenSpeechDetector:
    """`is_active` is true while a voice has lasted some time with no person SPEAKING."""

    def __init__(self) -> None:
        self.is_active = False
        self._segment_start_stamp = 0
        self._last_voice_stamp: int | None = None

    def update(self, stamp: int, statuses: Sequence[Status], *, is_voice_active: bool) -> None:
        """Set `is_active`: whether a voice has persisted while nobody in `statuses` is SPEAKING.

        `is_voice_active` says whether the audio contains speech at `stamp`. A visible speaker
        explains the voice, and so ends the current voice segment.
        """
        if any(status.state is State.SPEAKING for status in statuses):
            self._last_voice_stamp = None
        elif is_voice_active:
            if not self._is_segment_open(stamp):
                self._segment_start_stamp = stamp
            self._last_voice_stamp = stamp
        self.is_active = self._is_segment_open(stamp) and self._is_segment_long_enough()

    def _is_segment_open(self, stamp: int) -> bool:
        """Return whether a voice was active at most `MAX_VOICE_PAUSE_NS` before `stamp`."""
        if self._last_voice_stamp is None:
            return False
        return 0 <= stamp - self._last_voice_stamp <= MAX_VOICE_PAUSE_NS

    def _is_segment_long_enough(self) -> bool:
        """Return whether the current voice segment has lasted at least `MIN_VOICE_DURATION_NS`."""
        if self._last_voice_stamp is None:
            return False
        return self._last_voice_stamp - self._segment_start_stamp >= MIN_VOICE_DURATION_NS
