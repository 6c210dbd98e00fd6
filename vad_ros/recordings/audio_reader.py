"""Read the audio of a recording, stamped on the clock of its images."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

import av
import numpy as np

from vad_ros.core import SECOND, InputError
from vad_ros.core.audio import Audio, MonoResampler
from vad_ros.inputs.audio_messages import (
    AUDIO_INFO_TYPE,
    AUDIO_TYPES,
    STAMPED_AUDIO_TYPES,
    AudioParser,
)
from vad_ros.recordings.labels.intervals import Interval, read_time_intervals
from vad_ros.recordings.options import RecordingOptions
from vad_ros.recordings.recording import Recording
from vad_ros.recordings.video_reader import Video, open_media

if TYPE_CHECKING:  # A robot installation does not include the bag libraries.
    from vad_ros.recordings.bags.reader import Bag

AudioChunk = tuple[float, np.ndarray]
"""A start time in seconds from the first frame, and mono samples of shape (sample_count,)."""

_BOOL_TYPE = 'std_msgs/msg/Bool'
# A gap between audio chunks is filled with silence only if it lies between these two limits.
_MIN_FILLED_GAP_MS = 100
_MAX_FILLED_GAP_S = 600
# A larger offset between record times and image stamps means that they use different clocks.
_MAX_RECORDING_LATENCY_NS = SECOND

_logger = logging.getLogger(__name__)


class NoAudioError(InputError):
    """The recording has no audio stream or audio topic."""


def is_file_source(recording: Recording, source: str) -> bool:
    """Return whether `source` names a file, and not a topic. A video has no topics."""
    if not source:
        return False
    return Path(source).is_file() or isinstance(recording, Video)


def read_audio(recording: Recording, options: RecordingOptions | None = None) -> Iterator[Audio]:
    """Return an iterator over the audio of `options.audio.source`, or else of the recording.

    A separate audio file is assumed to start at the first frame. `options.audio.offset_s` is added
    to every stamp. Errors, including `NoAudioError`, are raised during iteration.
    """
    options = options or RecordingOptions()
    source = options.audio.source
    offset_ns = round(options.audio.offset_s * SECOND)
    if is_file_source(recording, source):
        return _read_file_audio(Path(source), None, recording.origin_stamp + offset_ns)
    if isinstance(recording, Video):
        return _read_file_audio(recording.path, recording.start_time_s, offset_ns)
    chunks = _read_bag_audio(cast('Bag', recording), source, options.settings.audio_format)
    return (replace(chunk, stamp=chunk.stamp + offset_ns) for chunk in chunks)


def resample_to_mono_chunks(
    recording: Recording, audio: Iterable[Audio], sample_rate_hz: int
) -> Iterator[AudioChunk]:
    """Yield `audio` as (start time, non-empty mono samples at `sample_rate_hz`).

    The start time is in seconds from the first frame of `recording`.
    """
    resampler = MonoResampler(sample_rate_hz)
    for chunk in audio:
        samples = resampler.resample_audio(chunk.to_float32(), chunk.rate)
        if len(samples):
            yield (chunk.stamp - recording.origin_stamp) / SECOND, samples


def read_full_audio(recording: Recording, sample_rate_hz: int) -> Audio | None:
    """Return all audio of `recording` as one mono signal, or None if it is absent or unreadable.

    A gap between chunks is filled with silence if it is longer than `_MIN_FILLED_GAP_MS` (stamp
    jitter) and shorter than `_MAX_FILLED_GAP_S` (a clock jump).
    """
    try:
        chunks = list(resample_to_mono_chunks(recording, read_audio(recording), sample_rate_hz))
    except InputError:
        return None
    if not chunks:
        return None
    min_gap_sample_count = _MIN_FILLED_GAP_MS * sample_rate_hz // 1000
    max_gap_sample_count = _MAX_FILLED_GAP_S * sample_rate_hz
    first_start_s, _ = chunks[0]
    segments = []
    sample_count = 0
    for start_s, samples in chunks:
        gap_sample_count = round((start_s - first_start_s) * sample_rate_hz) - sample_count
        if min_gap_sample_count < gap_sample_count < max_gap_sample_count:
            samples = np.pad(samples, (gap_sample_count, 0))
        segments.append(samples)
        sample_count += len(samples)
    start_stamp = recording.origin_stamp + round(first_start_s * SECOND)
    return Audio(start_stamp, np.concatenate(segments), sample_rate_hz)


def read_available_audio(
    recording: Recording, options: RecordingOptions, sample_rate_hz: int
) -> Iterator[AudioChunk]:
    """Yield (seconds from the first frame, mono samples) chunks, for an output video's audio.

    A recording without audio yields nothing. A read error is logged, and ends the iteration.
    """
    try:
        audio = read_audio(recording, options)
        yield from resample_to_mono_chunks(recording, audio, sample_rate_hz)
    except NoAudioError:
        pass
    except InputError as error:
        _logger.warning('The rest of the video is written without audio: %s', error)


def find_bool_topics(
    recording: Recording, source: str, default_basename: str, flag: str
) -> set[str]:
    """Return the names of the `std_msgs/Bool` topics to read. A video or a file source has none.

    Args:
        recording: The video or bag.
        source: The topic or file that the user specified, or empty.
        default_basename: Without `source`, topics of this name in any namespace are returned.
        flag: The command-line flag that sets `source`, for error messages.
    """
    if isinstance(recording, Video) or is_file_source(recording, source):
        return set()
    storage = cast('Bag', recording).storage
    if source:
        return {storage.require_topic([_BOOL_TYPE], source, flag).name}
    return {
        topic.name
        for topic in storage.message_counts
        if topic.type == _BOOL_TYPE and topic.name.endswith(f'/{default_basename}')
    }


def read_robot_speech_intervals(recording: Recording, source: str = '') -> list[Interval]:
    """Return the intervals in which the robot spoke, in seconds from the first frame.

    `source` is a `start,end` CSV file, a `std_msgs/Bool` topic, or empty for all `robot_speaking`
    topics. A corrupt message counts as true. An interval that no message closes never ends.
    """
    if is_file_source(recording, source):
        return read_time_intervals(Path(source), recording.get_frame_times_s()[-1])
    topic_names = find_bool_topics(recording, source, 'robot_speaking', '--robot-speaking')
    if not topic_names:
        return []
    bag = cast('Bag', recording)
    intervals = []
    start_s_by_topic: dict[str, float] = {}
    for topic_name, record_stamp, message in bag.storage.read_messages(topic_names):
        time_s = (_convert_to_image_clock(bag, record_stamp) - bag.origin_stamp) / SECOND
        if message is None or message.data:
            start_s_by_topic.setdefault(topic_name, time_s)
        elif topic_name in start_s_by_topic:
            intervals.append(Interval(start_s_by_topic.pop(topic_name), time_s))
    intervals.extend(Interval(start_s, np.inf) for start_s in start_s_by_topic.values())
    return intervals


def select_audio_topic(bag: Bag, topic_name: str, parser: AudioParser) -> str:
    """Return the audio topic to read, and pass the `AudioInfo` of its namespace to `parser`.

    An empty `topic_name` selects the bag's audio topic, preferring a stamped one, and raises
    `NoAudioError` if there is none.
    """
    storage = bag.storage
    topic = None
    if not topic_name:
        # audio_capture publishes the same audio with and without stamps. Prefer the stamps.
        topic = storage.select_topic(STAMPED_AUDIO_TYPES, '', '--audio')
    if topic is None:
        topic = storage.select_topic(AUDIO_TYPES, topic_name, '--audio')
    if topic is None:
        error = storage.create_missing_error(
            'audio: pass an audio file in --audio, or record audio_common_msgs'
        )
        raise NoAudioError(*error.args)
    namespace = topic.name.rpartition('/')[0] + '/'
    info_topic_names = [
        candidate.name
        for candidate in storage.message_counts
        if candidate.type == AUDIO_INFO_TYPE and candidate.name.startswith(namespace)
    ]
    parser.set_audio_info(storage.read_first_message(info_topic_names))
    return topic.name


def _read_file_audio(path: Path, origin_time_s: float | None, origin_stamp: int) -> Iterator[Audio]:
    """Yield the first audio stream of a file, as float32 of shape (sample_count, channel_count).

    `origin_time_s` is the presentation time in the file that maps to `origin_stamp`. None selects
    the time of the first sample.
    """
    try:
        with open_media(path) as container:
            if not container.streams.audio:
                raise NoAudioError(f'{path} has no audio; pass an audio file in --audio')
            interleaver = av.AudioResampler('flt')  # Converts to interleaved float32.
            time_s = 0.0
            for decoded_frame in container.decode(audio=0):
                if decoded_frame.time is not None:
                    time_s = decoded_frame.time
                if origin_time_s is None:
                    origin_time_s = time_s
                decoded_frame.pts = None  # The stamps come from `time_s`, not from the resampler.
                for audio_frame in interleaver.resample(decoded_frame):
                    samples = audio_frame.to_ndarray().reshape(audio_frame.samples, -1)
                    stamp = origin_stamp + round((time_s - origin_time_s) * SECOND)
                    yield Audio(stamp, samples, audio_frame.sample_rate)
                    time_s += audio_frame.samples / audio_frame.sample_rate
    except (av.FFmpegError, ValueError) as error:
        cause = getattr(error, 'strerror', error)
        raise InputError(f'cannot read the audio of {path}: {cause}') from error


def _read_bag_audio(bag: Bag, topic_name: str, audio_format: str) -> Iterator[Audio]:
    """Yield the audio of `topic_name`, or of the only audio topic, skipping corrupt messages."""
    parser = AudioParser(audio_format)
    audio_topic = select_audio_topic(bag, topic_name, parser)
    for _, record_stamp, message in bag.storage.read_messages([audio_topic]):
        if message is None:
            continue
        try:
            chunk = parser.parse_message(message, _convert_to_image_clock(bag, record_stamp))
        except InputError as error:
            raise InputError(f'cannot read {audio_topic}: {error}') from error
        if chunk is not None:
            yield chunk


def _convert_to_image_clock(bag: Bag, record_stamp: int) -> int:
    """Convert `record_stamp` from the bag recorder's clock to the image headers' clock.

    An offset of at most `_MAX_RECORDING_LATENCY_NS` counts as latency, and is not subtracted.
    """
    if abs(bag.clock_offset_ns) > _MAX_RECORDING_LATENCY_NS:
        return record_stamp - bag.clock_offset_ns
    return record_stamp
