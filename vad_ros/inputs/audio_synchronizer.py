"""Assigns audio messages, and the `voice` and `robot_speaking` flags, to images by arrival time.

The node and bag replay share this. Arrival times are seconds on any one clock.
"""

import math
from collections import deque
from typing import Any, NamedTuple

from vad_ros.core.audio import Audio, Sound
from vad_ros.core.errors import InputError
from vad_ros.core.settings import MessageSettings
from vad_ros.core.time import SECOND
from vad_ros.inputs.audio_messages import AudioParser
from vad_ros.inputs.diagnostics import CounterCallback

_MAX_QUEUED_MESSAGES = 2048  # Per queue. Beyond this, the oldest message is dropped.
_MAX_AUDIO_AGE_S = 2.0  # Audio that arrived this long before an image is dropped undecoded.
_REVERBERATION_S = 0.3  # The robot's voice is still audible this long after it stops speaking.


class _QueuedAudio(NamedTuple):
    message: Any
    arrival_time_s: float


class _StampedFlag(NamedTuple):
    """A `robot_speaking` message if `is_robot`, and otherwise a `voice` message."""

    is_robot: bool
    is_active: bool
    arrival_time_s: float


class AudioSynchronizer:
    """Queues audio and flag messages until an image that arrived after them is processed.

    One thread may add messages while another consumes them. Invalid audio messages are reported
    to `increment_counter`.
    """

    def __init__(self, settings: MessageSettings, increment_counter: CounterCallback) -> None:
        self.parser = AudioParser(settings.audio_format)
        self._increment_counter = increment_counter
        self._audio_queue: deque[_QueuedAudio] = deque(maxlen=_MAX_QUEUED_MESSAGES)
        self._flag_queue: deque[_StampedFlag] = deque(maxlen=_MAX_QUEUED_MESSAGES)
        # The newest consumed Bool messages: from the external voice activity detector, and from
        # the `robot_speaking` topic.
        self._voice_flag: _StampedFlag | None = None
        self._robot_flag: _StampedFlag | None = None
        self._robot_speech_end_s = -math.inf

    def add_audio(self, message: Any, arrival_time_s: float) -> None:
        self._audio_queue.append(_QueuedAudio(message, arrival_time_s))

    def add_voice(self, is_active: bool, arrival_time_s: float) -> None:
        """Queue an external voice activity detector's flag."""
        flag = _StampedFlag(is_robot=False, is_active=is_active, arrival_time_s=arrival_time_s)
        self._flag_queue.append(flag)

    def add_robot_speaking(self, is_active: bool, arrival_time_s: float) -> None:
        """Queue the flag that says whether the robot is speaking."""
        flag = _StampedFlag(is_robot=True, is_active=is_active, arrival_time_s=arrival_time_s)
        self._flag_queue.append(flag)

    def pop_audio(self, image_stamp: int, arrival_time_s: float) -> list[Audio]:
        """Dequeue and decode the audio that was received by an image's `arrival_time_s`.

        Invalid messages and those older than `_MAX_AUDIO_AGE_S` are skipped. A message without a
        stamp gets `image_stamp` minus the message's age.
        """
        chunks = []
        while self._audio_queue and self._audio_queue[0].arrival_time_s <= arrival_time_s:
            queued_audio = self._audio_queue.popleft()
            age_s = arrival_time_s - queued_audio.arrival_time_s
            if age_s >= _MAX_AUDIO_AGE_S:
                continue
            arrival_stamp = image_stamp - round(age_s * SECOND)
            try:
                chunk = self.parser.parse_message(queued_audio.message, arrival_stamp)
            except InputError as error:
                self._increment_counter('audio_invalid', detail=str(error))
                continue
            if chunk is not None:
                chunks.append(chunk)
        return chunks

    def classify_sound(self, arrival_time_s: float, settings: MessageSettings) -> Sound:
        """Consume the flags up to an image's `arrival_time_s`, and return the audio state.

        The flags are `voice`, from an external voice activity detector, and `robot_speaking`. ROBOT
        is a voice detected while the robot speaks, and PLAYBACK is robot speech without a current
        `voice` flag. IGNORED means that vision decides alone, which `settings.barge_in` selects so
        that people can interrupt the robot.
        """
        self._apply_queued_flags(arrival_time_s)
        cutoff_time_s = arrival_time_s - settings.audio_timeout
        is_robot_speaking = self._is_robot_speaking()
        is_robot_flag_expired = _is_expired(self._robot_flag, cutoff_time_s)

        # Without a current robot flag, a detected voice might be the robot's.
        voice_flag = self._voice_flag
        if is_robot_flag_expired or _is_expired(voice_flag, cutoff_time_s):
            voice_flag = None

        if voice_flag is not None and not voice_flag.is_active:
            return Sound.SILENCE
        if is_robot_speaking and (settings.barge_in or is_robot_flag_expired):
            return Sound.IGNORED
        if voice_flag is not None:
            return Sound.ROBOT if is_robot_speaking else Sound.VOICE
        is_reverberating = arrival_time_s - self._robot_speech_end_s < _REVERBERATION_S
        if is_robot_speaking or is_reverberating:
            return Sound.IGNORED if settings.barge_in else Sound.PLAYBACK
        return Sound.UNKNOWN

    def _apply_queued_flags(self, arrival_time_s: float) -> None:
        """Consume the flags that arrived by `arrival_time_s`, keeping the newest of each topic."""
        while self._flag_queue and self._flag_queue[0].arrival_time_s <= arrival_time_s:
            flag = self._flag_queue.popleft()
            if flag.is_robot:
                if self._is_robot_speaking():  # An active flag lasts until the next one arrives.
                    self._robot_speech_end_s = flag.arrival_time_s
                self._robot_flag = flag
            else:
                self._voice_flag = flag

    def _is_robot_speaking(self) -> bool:
        return self._robot_flag is not None and self._robot_flag.is_active


def _is_expired(flag: _StampedFlag | None, cutoff_time_s: float) -> bool:
    """Return whether `flag` arrived before `cutoff_time_s`. A missing flag has not expired."""
    return flag is not None and flag.arrival_time_s < cutoff_time_s
