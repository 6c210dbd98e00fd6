"""The latency of the `started` and `stopped` events, on clips of one word-aligned utterance."""

import itertools
import math
import statistics
import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vad_ros.benchmarks.audio_perturbations import split_into_chunks
from vad_ros.benchmarks.tables import Table
from vad_ros.benchmarks.video_perturbations import restamp_frames
from vad_ros.core import SECOND, Settings, State
from vad_ros.cues.voice.silero import SAMPLE_RATE_HZ
from vad_ros.detector import SpeakingDetector
from vad_ros.evaluation.replay import replay_recording
from vad_ros.recordings.audio_reader import read_full_audio
from vad_ros.recordings.audio_replay import attach_audio
from vad_ros.recordings.corpus import Clip
from vad_ros.recordings.recording import RecordedFrame, read_annotated_frames
from vad_ros.recordings.results import Decision

_MIN_LEADING_PADDING_S = 1.0
_MAX_LEADING_PADDING_S = 4.0
_TRAILING_PADDING_S = 1.5


class EventLatency(NamedTuple):
    """Seconds from a labeled speech boundary to its event. A failure is infinite."""

    decision_s: float = math.inf  # To the frame on which the detector reports the event.
    stamp_s: float = math.inf  # To the time with which the event is stamped.


class UtteranceLatency(NamedTuple):
    """The latency of the first start and of the last stop in one utterance."""

    started: EventLatency
    stopped: EventLatency


class _PaddedUtterance(NamedTuple):
    recorded_frames: list[RecordedFrame]
    frame_rate_hz: float
    onset_frame_index: int  # The first frame of speech.
    offset_frame_index: int  # The first frame after the speech.


def measure_event_latency(detector: SpeakingDetector, clip: Clip) -> UtteranceLatency:
    """Reset `detector`, and measure how late it reports the start and end of speech in `clip`.

    `clip` has one utterance, which is padded with silence. Both latencies are infinite if no speech
    is detected. `started` is infinite if the first SPEAKING decision is outside the labeled
    utterance, and `stopped` if the last decision is still SPEAKING.
    """
    utterance = _load_padded_utterance(clip, include_audio='voice' in detector.settings.cues)
    detector.reset()
    decisions = list(replay_recording(detector, utterance.recorded_frames))
    speaking_indices = [
        decision_index
        for decision_index, decision in enumerate(decisions)
        if decision.status.state is State.SPEAKING
    ]
    started = EventLatency()
    stopped = EventLatency()
    if not speaking_indices:
        return UtteranceLatency(started, stopped)

    _, frame_rate_hz, onset_frame_index, offset_frame_index = utterance
    start_decision = decisions[speaking_indices[0]]
    if onset_frame_index <= start_decision.end_frame < offset_frame_index:
        started = _compute_latency(start_decision, onset_frame_index, frame_rate_hz)
    stop_index = speaking_indices[-1] + 1
    if stop_index < len(decisions):
        stopped = _compute_latency(decisions[stop_index], offset_frame_index, frame_rate_hz)
    return UtteranceLatency(started, stopped)


def _load_padded_utterance(clip: Clip, *, include_audio: bool) -> _PaddedUtterance:
    """Return the clip's frames with more silence before and after its one utterance.

    The padding loops the half of each silence that is farther from the speech. The leading padding
    has a random length, seeded by the clip's name.
    """
    annotations = clip.read_annotations()
    recording = clip.open_recording()
    recorded_frames = list(read_annotated_frames(recording, annotations))
    frame_rate_hz = recording.frame_rate
    if include_audio:
        chunks = split_into_chunks(read_full_audio(recording, SAMPLE_RATE_HZ), frame_rate_hz)
        recorded_frames = list(attach_audio(recorded_frames, chunks))

    speech_indices = []
    for frame_labels in annotations.labels.values():
        speech_indices += [index for index, is_speaking in frame_labels.items() if is_speaking]
    first_speech_index = min(speech_indices)
    last_speech_index = max(speech_indices)
    leading_silence = recorded_frames[: first_speech_index // 2 + 1]
    trailing_silence = recorded_frames[(last_speech_index + len(recorded_frames)) // 2 :]

    rng = np.random.default_rng(zlib.crc32(clip.name.encode()))
    leading_frame_count = round(
        rng.uniform(_MIN_LEADING_PADDING_S, _MAX_LEADING_PADDING_S) * frame_rate_hz
    )
    trailing_frame_count = round(_TRAILING_PADDING_S * frame_rate_hz)
    # Each padding starts at the clip's first or last frame and extends outward, without a cut.
    leading_padding = _loop_frames(leading_silence, leading_frame_count)[::-1]
    trailing_padding = _loop_frames(trailing_silence[::-1], trailing_frame_count)
    padded_frames = [*leading_padding, *recorded_frames, *trailing_padding]
    return _PaddedUtterance(
        recorded_frames=list(restamp_frames(padded_frames, round(SECOND / frame_rate_hz))),
        frame_rate_hz=frame_rate_hz,
        onset_frame_index=len(leading_padding) + first_speech_index,
        offset_frame_index=len(leading_padding) + last_speech_index + 1,
    )


def _loop_frames(segment: Sequence[RecordedFrame], frame_count: int) -> list[RecordedFrame]:
    """Return `frame_count` frames by playing `segment` back and forth, starting at index 1."""
    cycle_frames = [*segment[1:], *segment[-2::-1]] if len(segment) > 1 else segment
    return list(itertools.islice(itertools.cycle(cycle_frames), frame_count))


def _compute_latency(
    decision: Decision, boundary_frame_index: int, frame_rate_hz: float
) -> EventLatency:
    """Return the seconds from a labeled start or end of speech to the `decision` that reports it.

    `decision_s` is measured to the frame of the decision, and `stamp_s` to the time at which its
    status says that the state began.
    """
    return EventLatency(
        decision_s=(decision.end_frame - boundary_frame_index) / frame_rate_hz,
        stamp_s=decision.status.since / SECOND - boundary_frame_index / frame_rate_hz,
    )


def build_latency_table(settings: Settings, clips: Sequence[Clip], table_title: str) -> Table:
    """Return the median latency of the speech start and stop events, and their failure counts.

    Each clip has one utterance. The `stamp` rows measure to the event's timestamp, and the others
    to the frame that reports it. A failure has infinite latency. `table_title` heads the first
    column.
    """
    with SpeakingDetector(replace(settings, box_kind='face')) as detector:
        latencies = [measure_event_latency(detector, clip) for clip in clips]
    latencies_by_row = {
        'started': [latency.started.decision_s for latency in latencies],
        'stopped': [latency.stopped.decision_s for latency in latencies],
        'the stamp of started': [latency.started.stamp_s for latency in latencies],
        'the stamp of stopped': [latency.stopped.stamp_s for latency in latencies],
    }
    rows = []
    for row_name, latencies_s in latencies_by_row.items():
        median_s = statistics.median(latencies_s)
        rows.append(
            {
                table_title: row_name,
                'Delay': 'failed' if math.isinf(median_s) else f'{1000 * median_s:.0f} ms',
                'Failures': f'{latencies_s.count(math.inf)} of {len(latencies_s)}',
            }
        )
    return rows
