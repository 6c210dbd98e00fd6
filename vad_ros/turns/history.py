"""Record who spoke when over the last two minutes, and answer queries about an interval."""

import bisect
import itertools
import math
import threading
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from vad_ros.core import MILLISECOND, SECOND, InputError, State, Status
from vad_ros.turns.events import EventType, TurnEvent

HISTORY_DURATION_NS = 120 * SECOND
MAX_DECISION_COVERAGE_NS = 700 * MILLISECOND  # A decision covers at most this much time before it.
MIN_FACING_PROBABILITY = 0.5  # From this value of `Status.facing`, a person faces the camera.


@dataclass(frozen=True)
class Speaker:
    """One person's speech in a queried interval.

    `share` is the fraction of the interval in which they spoke. `facing_share` is the fraction of
    that speech in which they faced the camera, or NaN if that is not known.
    """

    person_id: str
    share: float
    facing_share: float


@dataclass(frozen=True)
class WhoSpokeResult:
    """The speakers in a queried interval, by decreasing `share`.

    `unknown_share` is the fraction of the interval in which speech may have been missed, because a
    person in view was UNKNOWN or no decision was made.
    """

    speakers: Sequence[Speaker]
    unknown_share: float


class _DecisionRecord(NamedTuple):
    stamp: int
    has_unknown_state: bool
    facing_by_person: Mapping[str, float]


class _SpeechSegment(NamedTuple):
    person_id: str
    start_stamp: int
    end_stamp: int


class SpeechHistory:
    """One thread may call `update` while another calls `who_spoke`."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._records: deque[_DecisionRecord] = deque()  # One for each `update`, oldest first.
        self._ended_segments: deque[_SpeechSegment] = deque()
        self._open_segments: list[_SpeechSegment] = []  # Of the people who are speaking now.

    def update(self, stamp: int, statuses: Sequence[Status], events: Sequence[TurnEvent]) -> None:
        """Record everyone's status at `stamp`, and the speech segments that `events` end.

        Entries older than `HISTORY_DURATION_NS` are discarded. A backward time jump clears the
        history.
        """
        record = _DecisionRecord(
            stamp=stamp,
            has_unknown_state=any(status.state is State.UNKNOWN for status in statuses),
            facing_by_person={status.person_id: status.facing for status in statuses},
        )
        open_segments = [
            _SpeechSegment(status.person_id, status.since, status.last_speech_stamp)
            for status in statuses
            if status.state is State.SPEAKING
        ]
        ended_segments = [
            _SpeechSegment(event.person_id, event.stamp - event.duration_ns, event.stamp)
            for event in events
            if event.event_type is not EventType.STARTED
        ]
        with self._lock:
            if self._records and stamp < self._records[-1].stamp:
                self._records.clear()
                self._ended_segments.clear()
            else:
                self._ended_segments.extend(ended_segments)
            self._records.append(record)
            self._open_segments = open_segments
            self._discard_older_entries(stamp - HISTORY_DURATION_NS)

    def who_spoke(self, start_stamp: int, end_stamp: int) -> WhoSpokeResult:
        """Return who spoke between two stamps, and the fraction of that time that is unknown.

        Time is unknown if a person was UNKNOWN or no decision covers it. Raise `InputError` if the
        interval is empty or does not overlap the recorded range.
        """
        with self._lock:
            records = list(self._records)
            segments = [*self._ended_segments, *self._open_segments]
        _validate_interval(start_stamp, end_stamp, records)
        speakers = _summarize_speakers(segments, records, start_stamp, end_stamp)
        decided_ns = _compute_decided_duration_ns(records, start_stamp, end_stamp)
        return WhoSpokeResult(speakers, unknown_share=1 - decided_ns / (end_stamp - start_stamp))

    def _discard_older_entries(self, oldest_stamp: int) -> None:
        while self._records[0].stamp < oldest_stamp:
            self._records.popleft()
        while self._ended_segments and self._ended_segments[0].end_stamp < oldest_stamp:
            self._ended_segments.popleft()


def _validate_interval(
    start_stamp: int, end_stamp: int, records: Sequence[_DecisionRecord]
) -> None:
    """Raise `InputError` unless the interval has a positive length and overlaps `records`."""
    if end_stamp <= start_stamp:
        raise InputError('the interval must end after it starts')
    if not records:
        raise InputError('no image has been decided on yet')
    first_stamp = records[0].stamp
    last_stamp = records[-1].stamp
    if end_stamp <= first_stamp or start_stamp >= last_stamp:
        raise InputError(
            f'only {first_stamp / SECOND:.1f} to {last_stamp / SECOND:.1f} s is known; '
            "give start and end on the images' clock"
        )


def _count_records_until(records: Sequence[_DecisionRecord], stamp: int) -> int:
    """Return the number of `records` at or before `stamp`, which is the index of the next one."""
    return bisect.bisect(records, stamp, key=lambda record: record.stamp)


def _summarize_speakers(
    segments: Sequence[_SpeechSegment],
    records: Sequence[_DecisionRecord],
    start_stamp: int,
    end_stamp: int,
) -> list[Speaker]:
    """Return each person whose `segments` overlap the interval, by decreasing speech time.

    A `Speaker` has the fraction of the interval in which the person spoke (`share`), and the
    fraction of that speech in which they faced the camera (`facing_share`). `records` has each
    decision's facing probabilities, oldest first. Speech before the oldest record is not counted.
    """
    speech_ns_by_person = defaultdict[str, int](int)
    facings_by_person = defaultdict[str, list[float]](list)
    for segment in segments:
        overlap_start_stamp = max(segment.start_stamp, start_stamp, records[0].stamp)
        overlap_end_stamp = min(segment.end_stamp, end_stamp)
        if overlap_start_stamp >= overlap_end_stamp:
            continue
        speech_ns_by_person[segment.person_id] += overlap_end_stamp - overlap_start_stamp
        first_index = _count_records_until(records, overlap_start_stamp)
        last_index = _count_records_until(records, overlap_end_stamp)
        facings_by_person[segment.person_id] += [
            record.facing_by_person.get(segment.person_id, math.nan)
            for record in records[first_index : last_index + 1]
        ]
    speakers = [
        Speaker(
            person_id=person_id,
            share=speech_ns / (end_stamp - start_stamp),
            facing_share=_compute_facing_fraction(facings_by_person[person_id]),
        )
        for person_id, speech_ns in speech_ns_by_person.items()
    ]
    return sorted(speakers, key=lambda speaker: -speaker.share)


def _compute_decided_duration_ns(
    records: Sequence[_DecisionRecord], start_stamp: int, end_stamp: int
) -> int:
    """Return how much of the interval is covered by decisions in which nobody was UNKNOWN.

    `records` holds the decisions, oldest first. Each covers the time since the previous one, up to
    `MAX_DECISION_COVERAGE_NS`.
    """
    first_index = max(_count_records_until(records, start_stamp) - 1, 0)
    last_index = _count_records_until(records, end_stamp)
    decided_ns = 0
    for previous_record, record in itertools.pairwise(records[first_index : last_index + 1]):
        if record.has_unknown_state:
            continue
        coverage_start_stamp = max(previous_record.stamp, record.stamp - MAX_DECISION_COVERAGE_NS)
        decided_ns += max(min(record.stamp, end_stamp) - max(coverage_start_stamp, start_stamp), 0)
    return decided_ns


def _compute_facing_fraction(facing_probabilities: Sequence[float]) -> float:
    """Return the fraction of the probabilities that indicate a face directed at the camera.

    NaN values are ignored. Return NaN if no others remain.
    """
    is_facing = [
        facing >= MIN_FACING_PROBABILITY
        for facing in facing_probabilities
        if not math.isnan(facing)
    ]
    if not is_facing:
        return math.nan
    return is_facing.count(True) / len(is_facing)
