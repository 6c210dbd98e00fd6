"""Measure one person's onset delays, offset delays and false starts against their labels."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from vad_ros.core import State

_DECISION_TIMEOUT_S = 1.0  # If no other decision follows within this time, the state is UNKNOWN.
_MAX_ADJACENT_GAP_S = 0.5  # Segments with an unlabeled gap up to this long count as adjacent.


class Segment(NamedTuple):
    """A maximal sequence of consecutive frames that have the same value.

    `start_index` and `stop_index` (exclusive) index the arrays passed to `find_segments`.
    """

    start_index: int
    stop_index: int
    start_s: float
    end_s: float
    value: int


@dataclass
class TurnTiming:
    """One person's labeled and predicted segments, and the timing errors between them.

    Each delay is keyed by the frame index of the labeled transition, and is infinite if the
    transition was never detected.
    """

    label_segments: list[Segment]
    state_segments: list[Segment]
    duration_s: float  # The total duration of the labeled frames.
    false_start_frames: list[int] = field(default_factory=list)
    onset_delays_s: dict[int, float] = field(default_factory=dict)
    offset_delays_s: dict[int, float] = field(default_factory=dict)

    @property
    def false_start_count(self) -> int:
        return len(self.false_start_frames)

    def select_frames(self, frame_range: range, duration_fraction: float) -> 'TurnTiming':
        """Return the false starts and delays in `frame_range`, without the segments.

        `duration_fraction` is the fraction of the labeled time that lies in `frame_range`.
        """
        return TurnTiming(
            label_segments=[],
            state_segments=[],
            duration_s=duration_fraction * self.duration_s,
            false_start_frames=[index for index in self.false_start_frames if index in frame_range],
            onset_delays_s=_select_delays(self.onset_delays_s, frame_range),
            offset_delays_s=_select_delays(self.offset_delays_s, frame_range),
        )


EMPTY_TIMING = TurnTiming(label_segments=[], state_segments=[], duration_s=0.0)


def find_segments(
    frame_indices: np.ndarray, values: np.ndarray, times_s: np.ndarray, frame_period_s: float
) -> Iterator[Segment]:
    """Split the ascending `frame_indices` wherever a frame is missing or the value changes.

    `values` has the label or state at each of `frame_indices`, and a segment's indices refer to
    these two arrays. `times_s` has the time of every frame of the recording.
    """
    is_boundary = (np.diff(frame_indices) > 1) | (np.diff(values) != 0)
    boundaries = np.flatnonzero(is_boundary) + 1
    for start_index, stop_index in itertools.pairwise(
        [0, *boundaries.tolist(), len(frame_indices)]
    ):
        next_frame_index = frame_indices[stop_index - 1] + 1
        if next_frame_index < len(times_s):
            end_s = times_s[next_frame_index]
        else:
            end_s = times_s[-1] + frame_period_s
        start_s = times_s[frame_indices[start_index]]
        value = int(values[start_index])
        yield Segment(start_index, stop_index, float(start_s), float(end_s), value)


def measure_turn_timing(
    frame_labels: Mapping[int, bool],
    decision_frames: Sequence[int],
    decision_states: Sequence[int],
    times_s: np.ndarray,
    frame_period_s: float,
) -> TurnTiming:
    """Measure one person's false starts, and the delays in detecting starts and ends of speech.

    `frame_labels` is True for speaking, by frame index. `decision_frames` has the frame index of
    each of `decision_states`, in ascending order. `times_s` has the time of every frame of the
    recording. A start or end has no delay entry if it was predicted early, or if it follows an
    unlabeled gap of more than `_MAX_ADJACENT_GAP_S`.
    """
    frame_indices = np.array(sorted(frame_labels))
    labels = np.array([frame_labels[index] for index in frame_indices.tolist()], np.int8)
    states = _get_frame_states(frame_indices, decision_frames, decision_states, times_s)
    label_segments = list(find_segments(frame_indices, labels, times_s, frame_period_s))
    state_segments = list(find_segments(frame_indices, states, times_s, frame_period_s))
    timing = TurnTiming(label_segments, state_segments, len(frame_indices) * frame_period_s)

    for segment in _find_false_starts(state_segments, labels):
        timing.false_start_frames.append(int(frame_indices[segment.start_index]))

    is_predicted_speaking = states == State.SPEAKING
    labeled_times_s = times_s[frame_indices]
    for previous, segment in itertools.pairwise(label_segments):
        if previous.value == segment.value or not _are_adjacent(previous, segment):
            continue
        is_onset = bool(segment.value)
        was_predicted_early = is_predicted_speaking[previous.stop_index - 1] == is_onset
        if was_predicted_early:
            continue
        delays_s = timing.onset_delays_s if is_onset else timing.offset_delays_s
        transition_frame = int(frame_indices[segment.start_index])
        delays_s[transition_frame] = _measure_delay(segment, is_predicted_speaking, labeled_times_s)
    return timing


def _get_frame_states(
    frame_indices: np.ndarray,
    decision_frames: Sequence[int],
    decision_states: Sequence[int],
    times_s: np.ndarray,
) -> np.ndarray:
    """Return the `State` of the newest decision at each of `frame_indices`, as an int8 array.

    It is UNKNOWN before the first decision, and if the newest is older than `_DECISION_TIMEOUT_S`.
    `decision_frames` has the ascending frame index of each decision, and `times_s` each frame's
    time.
    """
    # Element 0 is a sentinel for the frames before the first decision.
    states = np.array([State.UNKNOWN, *decision_states], np.int8)
    decision_times_s = np.append(-math.inf, times_s[list(decision_frames)])
    newest_indices = np.searchsorted(decision_frames, frame_indices, 'right')

    frame_states: np.ndarray = states[newest_indices]
    decision_ages_s = times_s[frame_indices] - decision_times_s[newest_indices]
    frame_states[decision_ages_s > _DECISION_TIMEOUT_S] = State.UNKNOWN
    return frame_states


def _find_false_starts(state_segments: Sequence[Segment], labels: np.ndarray) -> Iterator[Segment]:
    """Yield the segments that start a predicted turn and overlap no labeled speech.

    A segment is a run of frames with the same predicted state. Its indices refer to `labels`, which
    is 1 for speaking.
    """
    previous = None
    for segment in state_segments:
        if segment.value == State.SPEAKING and not _is_continuation(previous, segment):
            overlaps_speech = labels[segment.start_index : segment.stop_index].any()
            if not overlaps_speech:
                yield segment
        previous = segment


def _measure_delay(
    label_segment: Segment, is_predicted_speaking: np.ndarray, labeled_times_s: np.ndarray
) -> float:
    """Return the seconds from a segment's start to its first correct prediction, or infinity.

    `label_segment` is a run of frames with the same label. Its indices refer to both arrays, which
    have one element per labeled frame.
    """
    predictions = is_predicted_speaking[label_segment.start_index : label_segment.stop_index]
    correct_offsets = np.flatnonzero(predictions == bool(label_segment.value))
    if len(correct_offsets) == 0:
        return math.inf
    first_correct_index = label_segment.start_index + correct_offsets[0]
    return float(labeled_times_s[first_correct_index] - label_segment.start_s)


def _is_continuation(previous: Segment | None, segment: Segment) -> bool:
    """Return whether two segments have equal values and a gap of up to `_MAX_ADJACENT_GAP_S`."""
    if previous is None:
        return False
    return previous.value == segment.value and _are_adjacent(previous, segment)


def _are_adjacent(previous: Segment, segment: Segment) -> bool:
    """Return whether `segment` starts at most `_MAX_ADJACENT_GAP_S` after `previous` ends."""
    return segment.start_s - previous.end_s <= _MAX_ADJACENT_GAP_S


def _select_delays(delays_s: Mapping[int, float], frame_range: range) -> dict[int, float]:
    """Return the entries of `delays_s` whose key, a frame index, is in `frame_range`."""
    return {index: delay_s for index, delay_s in delays_s.items() if index in frame_range}
