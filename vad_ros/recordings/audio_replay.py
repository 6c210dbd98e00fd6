"""Attach to each recorded frame the audio inputs that the node would have received with it."""

from __future__ import annotations

import bisect
import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from vad_ros.core import SECOND, InputError
from vad_ros.core.audio import Audio
from vad_ros.inputs.audio_synchronizer import AudioSynchronizer
from vad_ros.recordings.audio_reader import (
    NoAudioError,
    find_bool_topics,
    is_file_source,
    read_audio,
    read_robot_speech_intervals,
    select_audio_topic,
)
from vad_ros.recordings.options import AudioOptions, RecordingOptions
from vad_ros.recordings.recording import RecordedFrame, Recording
from vad_ros.recordings.video_reader import Video

if TYPE_CHECKING:  # A robot installation does not include the bag libraries.
    from vad_ros.recordings.bags.reader import Bag

_MICROPHONE_MESSAGE_RATE_HZ = 40  # Audio from a file is split into chunks at this rate.
_NO_AUDIO_WARNING = 'Only the visual cues are used: %s'

_logger = logging.getLogger(__name__)


class _ReceivedMessage(NamedTuple):
    """A bag message (None if corrupt), and its receive time relative to the first frame's stamp."""

    topic_name: str
    receive_time_s: float
    message: Any


class _RobotSpeechIntervals:
    """The intervals in which the robot spoke. There are none unless `source` is a file."""

    def __init__(self, recording: Recording, source: str) -> None:
        """Read when the robot spoke, if `source` is a `start,end` CSV file.

        If `source` is a topic name or empty, there are no intervals.
        """
        intervals = []
        if is_file_source(recording, source):
            intervals = read_robot_speech_intervals(recording, source)
        self._start_times_s = sorted(interval.start_s for interval in intervals)
        self._end_times_s = sorted(interval.end_s for interval in intervals)

    @property
    def is_empty(self) -> bool:
        return not self._start_times_s

    def is_speaking(self, time_s: float) -> bool:
        """Return whether the robot speaks `time_s` after the first frame. Intervals may overlap."""
        started_count = bisect.bisect(self._start_times_s, time_s)
        ended_count = bisect.bisect(self._end_times_s, time_s)
        return started_count > ended_count


class _AudioTopicPlayer:
    """Feeds a bag's audio, `voice` and `robot_speaking` messages to an `AudioSynchronizer`.

    `microphone_topic` is empty if no audio messages are to be fed. For a video, nothing is fed.
    """

    def __init__(
        self,
        recording: Recording,
        audio_options: AudioOptions,
        microphone_topic: str,
        synchronizer: AudioSynchronizer,
    ) -> None:
        """Prepare to feed the audio-related messages of a bag to `synchronizer`.

        They come from the Bool topics `voice` (an external voice activity detector) and
        `robot_speaking`, and from `microphone_topic` unless that is empty.
        """
        self._synchronizer = synchronizer
        self._microphone_topic = microphone_topic
        self._voice_topics = _find_voice_topics(recording, audio_options.voice_topic)
        robot_topics = find_bool_topics(
            recording, audio_options.robot_speaking_source, 'robot_speaking', '--robot-speaking'
        )
        topic_names = self._voice_topics | robot_topics
        if microphone_topic:
            topic_names.add(microphone_topic)
        self._messages = _read_received_messages(recording, topic_names)
        self._next_message = next(self._messages, None)

    def play_until(self, time_s: float) -> None:
        """Feed the synchronizer the bag messages received up to and including `time_s`.

        `time_s` is relative to the first frame's stamp.
        """
        while self._next_message is not None and self._next_message.receive_time_s <= time_s:
            self._dispatch_message(*self._next_message)
            self._next_message = next(self._messages, None)

    def _dispatch_message(self, topic_name: str, receive_time_s: float, message: Any) -> None:
        """Queue a message as microphone audio, a voice activity flag or a robot speaking flag.

        `message` is None if it is corrupt. A corrupt flag is dropped here, while corrupt audio is
        left to the synchronizer.
        """
        if topic_name == self._microphone_topic:
            self._synchronizer.add_audio(message, receive_time_s)
        elif message is None:
            return
        elif topic_name in self._voice_topics:
            self._synchronizer.add_voice(message.data, receive_time_s)
        else:
            self._synchronizer.add_robot_speaking(message.data, receive_time_s)


def attach_audio(
    recorded_frames: Iterable[RecordedFrame], audio: Iterable[Audio]
) -> Iterator[RecordedFrame]:
    """Yield each frame with the chunks of `audio` that ended since the previous frame."""
    chunks = iter(audio)
    pending_chunk = next(chunks, None)
    for recorded_frame in recorded_frames:
        frame_chunks = []
        while pending_chunk is not None and pending_chunk.end_stamp <= recorded_frame.frame.stamp:
            frame_chunks.append(pending_chunk)
            pending_chunk = next(chunks, None)
        yield recorded_frame._replace(audio=frame_chunks)


def attach_audio_inputs(
    recorded_frames: Iterable[RecordedFrame],
    recording: Recording,
    options: RecordingOptions,
    *,
    include_audio: bool,
) -> Iterator[RecordedFrame]:
    """Yield each frame with its `sound` field set, and its `audio` too if `include_audio`.

    `audio` is microphone samples. `sound` is an enum that combines two Bool inputs: `voice`, from
    an external voice activity detector, and `robot_speaking`.
    """
    audio_options = options.audio
    synchronizer = AudioSynchronizer(options.settings, recording.increment_counter)
    if isinstance(recording, Video) and audio_options.voice_topic:
        raise InputError(f'--voice-topic requires a bag, but {recording.path} is a video')

    microphone_topic = ''
    if include_audio and _can_replay_audio_messages(recording, audio_options):
        try:
            bag = cast('Bag', recording)
            microphone_topic = select_audio_topic(bag, audio_options.source, synchronizer.parser)
        except NoAudioError as error:
            _logger.warning(_NO_AUDIO_WARNING, error)
    elif include_audio:
        audio = _split_into_short_chunks(_read_optional_audio(recording, options))
        recorded_frames = attach_audio(recorded_frames, audio)

    topic_player = _AudioTopicPlayer(recording, audio_options, microphone_topic, synchronizer)
    robot_speech = _RobotSpeechIntervals(recording, audio_options.robot_speaking_source)
    for recorded_frame in recorded_frames:
        stamp = recorded_frame.frame.stamp
        frame_time_s = (stamp - recording.origin_stamp) / SECOND
        receive_time_s = recorded_frame.receive_time_s
        if receive_time_s is None:  # The recording is a video.
            receive_time_s = frame_time_s
        topic_player.play_until(receive_time_s)
        if not robot_speech.is_empty:
            synchronizer.add_robot_speaking(robot_speech.is_speaking(frame_time_s), receive_time_s)
        frame_audio = recorded_frame.audio
        if not frame_audio:  # The audio of `microphone_topic` is queued in the synchronizer.
            frame_audio = synchronizer.pop_audio(stamp, receive_time_s)
        sound = synchronizer.classify_sound(receive_time_s, options.settings)
        yield recorded_frame._replace(sound=sound, audio=frame_audio)


def _can_replay_audio_messages(recording: Recording, audio_options: AudioOptions) -> bool:
    """Return whether the audio can be assigned to frames by receive time, as in the live node.

    That requires a bag topic as the source, and no time offset from the user.
    """
    if isinstance(recording, Video) or is_file_source(recording, audio_options.source):
        return False
    return audio_options.offset_s == 0


def _find_voice_topics(recording: Recording, voice_topic: str) -> set[str]:
    """Return the external voice activity topic, as a set of at most one name."""
    topic_names = find_bool_topics(recording, voice_topic, 'voice', '--voice-topic')
    if len(topic_names) > 1:
        topic_list = ', '.join(sorted(topic_names))
        raise InputError(f'{recording.path} has {topic_list}; choose one with --voice-topic')
    return topic_names


def _read_received_messages(
    recording: Recording, topic_names: set[str]
) -> Iterator[_ReceivedMessage]:
    """Yield the messages of `topic_names`, which must be empty if `recording` is a video."""
    if not topic_names:
        return
    storage = cast('Bag', recording).storage
    for topic_name, record_stamp, message in storage.read_messages(topic_names):
        receive_time_s = (record_stamp - recording.origin_stamp) / SECOND
        yield _ReceivedMessage(topic_name, receive_time_s, message)


def _read_optional_audio(recording: Recording, options: RecordingOptions) -> Iterator[Audio]:
    """Yield the audio. A read error is raised if the user specified the source, or else logged."""
    try:
        yield from read_audio(recording, options)
    except InputError as error:
        if options.audio.source:
            raise
        _logger.warning(_NO_AUDIO_WARNING, error)


def _split_into_short_chunks(audio: Iterable[Audio]) -> Iterator[Audio]:
    """Split decoded audio, whose chunks may last a second, to mimic microphone messages.

    Each resulting chunk lasts at most 1 / `_MICROPHONE_MESSAGE_RATE_HZ` seconds.
    """
    for long_chunk in audio:
        chunk_sample_count = long_chunk.rate // _MICROPHONE_MESSAGE_RATE_HZ
        for start_index in range(0, len(long_chunk.samples), chunk_sample_count):
            stamp = long_chunk.stamp + start_index * SECOND // long_chunk.rate
            samples = long_chunk.samples[start_index : start_index + chunk_sample_count]
            yield replace(long_chunk, stamp=stamp, samples=samples)
