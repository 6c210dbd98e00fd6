"""Offline voice activity detection, which may look ahead in the recording."""

import itertools
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from vad_ros.core import SECOND
from vad_ros.core.audio import Audio
from vad_ros.cues.voice.silero import VAD_FRAME_DURATION_NS, SileroVad, VadFrame

SILENCE = 0
VOICE = 1
UNSURE = -1

_VAD_FRAME_DURATION_S = VAD_FRAME_DURATION_NS / SECOND
_CHUNKS_PER_BATCH = 16
# The microphone is off where most VAD frames within this radius are muted (have no noise floor).
_MUTE_WINDOW_RADIUS_FRAMES = 10
_POSSIBLE_SPEECH_THRESHOLD = 0.3  # A frame outside all segments at this probability is SILENCE.
_CERTAIN_SPEECH_THRESHOLD = 0.5  # A frame inside a segment at this probability is VOICE.
_THRESHOLD_HYSTERESIS = 0.15  # A segment continues down to this far below its threshold.
_MAX_BRIDGED_PAUSE_S = 0.3
_MIN_CERTAIN_SPEECH_S = 0.2
_POSSIBLE_SPEECH_PADDING_S = 0.08


@dataclass
class _SpeechSegment:
    start_s: float
    end_s: float


def detect_voice_activity(
    audio_chunks: Iterable[Audio], times_s: np.ndarray, origin_stamp: int = 0
) -> np.ndarray:
    """Return `SILENCE`, `VOICE` or `UNSURE` for each of `times_s` (seconds after `origin_stamp`).

    A time is `UNSURE` if it has no audio, the microphone is muted, or the VAD is ambiguous.
    """
    activity = np.full(len(times_s), UNSURE, np.int8)
    vad_frames = _run_vad(audio_chunks)
    if not vad_frames:
        return activity
    vad_frames.sort(key=operator.attrgetter('end_stamp', 'speech_probability', 'is_muted'))
    end_times_s = np.array([(frame.end_stamp - origin_stamp) / SECOND for frame in vad_frames])
    probabilities = np.array([frame.speech_probability for frame in vad_frames], float)
    is_muted = np.array([frame.is_muted for frame in vad_frames])
    has_signal = _find_times_with_signal(times_s, end_times_s, is_muted)

    possible_speech = _find_speech_segments(end_times_s, probabilities, _POSSIBLE_SPEECH_THRESHOLD)
    may_be_speech = _is_inside_segments(times_s, possible_speech, _POSSIBLE_SPEECH_PADDING_S)
    activity[has_signal & ~may_be_speech] = SILENCE

    certain_speech = [
        segment
        for segment in _find_speech_segments(end_times_s, probabilities, _CERTAIN_SPEECH_THRESHOLD)
        if segment.end_s - segment.start_s > _MIN_CERTAIN_SPEECH_S
    ]
    activity[has_signal & _is_inside_segments(times_s, certain_speech, padding_s=0)] = VOICE
    return activity


def _run_vad(audio_chunks: Iterable[Audio]) -> list[VadFrame]:
    """Return Silero VAD's output for each short frame of the audio."""
    vad = SileroVad()
    remaining_chunks = iter(audio_chunks)
    vad_frames = []
    while batch := list(itertools.islice(remaining_chunks, _CHUNKS_PER_BATCH)):
        vad_frames += vad.process_chunks(batch)
    return vad_frames


def _find_times_with_signal(
    times_s: np.ndarray, end_times_s: np.ndarray, is_muted: np.ndarray
) -> np.ndarray:
    """Return a mask of the `times_s` at which there is audio and the microphone is on.

    `end_times_s` and `is_muted` have one element per VAD frame. The microphone is off at a muted
    frame if most frames within `_MUTE_WINDOW_RADIUS_FRAMES` of that frame are muted.
    """
    vad_indices = np.minimum(np.searchsorted(end_times_s, times_s, 'right'), len(end_times_s) - 1)
    has_audio = np.abs(end_times_s[vad_indices] - times_s) <= 2 * _VAD_FRAME_DURATION_S
    window = np.ones(2 * _MUTE_WINDOW_RADIUS_FRAMES + 1)
    muted_counts = np.convolve(is_muted, window)[
        _MUTE_WINDOW_RADIUS_FRAMES:-_MUTE_WINDOW_RADIUS_FRAMES
    ]
    is_microphone_off = (muted_counts > _MUTE_WINDOW_RADIUS_FRAMES) & is_muted
    return np.asarray(has_audio & ~is_microphone_off[vad_indices])


def _find_speech_segments(
    end_times_s: np.ndarray, probabilities: np.ndarray, threshold: float
) -> list[_SpeechSegment]:
    """Return the speech segments, given each VAD frame's end time and speech probability.

    A segment starts at a probability of `threshold`, and continues down to `_THRESHOLD_HYSTERESIS`
    below it. Pauses shorter than `_MAX_BRIDGED_PAUSE_S` do not split a segment.
    """
    segments: list[_SpeechSegment] = []
    for end_s, probability in zip(end_times_s.tolist(), probabilities.tolist(), strict=True):
        start_s = end_s - _VAD_FRAME_DURATION_S
        gap_s = start_s - segments[-1].end_s if segments else np.inf
        is_speech = probability >= threshold
        is_adjacent = gap_s < _VAD_FRAME_DURATION_S / 2
        if is_speech and gap_s >= _MAX_BRIDGED_PAUSE_S:
            segments.append(_SpeechSegment(start_s, end_s))
        elif is_speech or (is_adjacent and probability >= threshold - _THRESHOLD_HYSTERESIS):
            segments[-1].end_s = end_s
    return segments


def _is_inside_segments(
    times_s: np.ndarray, segments: Sequence[_SpeechSegment], padding_s: float
) -> np.ndarray:
    """Return whether each of `times_s` is within `padding_s` of one of the sorted `segments`."""
    edges_s = []
    for segment in segments:
        edges_s += [segment.start_s - padding_s, segment.end_s + padding_s]
    # Starts and ends alternate, so a time is inside if an odd number of edges precede it.
    return np.asarray(np.searchsorted(edges_s, times_s, 'right') % 2 == 1)
