"""Labels as time intervals: a `person,start,end[,speaking]` CSV sheet, or RTTM."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vad_ros.core import InputError
from vad_ros.recordings.labels.annotations import parse_label
from vad_ros.recordings.labels.names import normalize_name, resolve_name
from vad_ros.recordings.tables import (
    Row,
    escape_formula,
    read_headerless_table,
    read_table,
    write_table,
)

_RTTM_COLUMNS = (
    'type',
    'file',
    'channel',
    'start',
    'duration',
    'text',
    'subtype',
    'person',
    'confidence',
)
_RTTM_TYPE_PATTERN = re.compile(r'[A-Za-z_/-]+|;;.*')  # A record type, or a comment.
_SHEET_COLUMNS = ('person', 'start', 'end', 'speaking', 'source')
_TEXTS_BY_LABEL = {True: '1', False: '0', None: '?'}

_TIME_ROUNDING_TOLERANCE_S = 0.0006  # Label times have a resolution of 1 ms at best.
# Times without a unit are rejected if they exceed the duration of the recording by these factors.
# The limit for integers is lower because they are more likely to be milliseconds.
_MAX_INTEGER_TIME_RATIO = 2
_MAX_FRACTIONAL_TIME_RATIO = 10
_DURATION_MARGIN_S = 1  # Added to the duration before those factors apply.
# How many names a message lists, of those in a label file and of those in a recording.
_MAX_LISTED_LABEL_NAMES = 8
_MAX_LISTED_PERSON_IDS = 16

_UNLABELED_CODE = -1
_SILENT_CODE = 0
_SPEAKING_CODE = 1
# In order of increasing precedence, for frames in which intervals overlap.
_CODES_BY_LABEL = {None: _UNLABELED_CODE, False: _SILENT_CODE, True: _SPEAKING_CODE}

_logger = logging.getLogger(__name__)


class Interval(NamedTuple):
    """A half-open interval, relative to the first frame. `speaking` is None if it is unlabeled."""

    start_s: float
    end_s: float
    speaking: bool | None = True


@dataclass
class Intervals:
    """The labeled intervals of each person. Outside their intervals, a person is silent.

    Attributes:
        path: The label file, for messages.
        intervals_by_person: The intervals for each name in the file.
        lists_all_speakers: Whether a person whom the file omits is silent, and not unlabeled.
        aliases: For a name in the file, a second name to try if the first matches no person id.
        unitless_times: The times that were given without a unit and were read as seconds.
    """

    path: Path
    intervals_by_person: dict[str, list[Interval]] = field(
        default_factory=lambda: defaultdict(list)
    )
    lists_all_speakers: bool = False
    aliases: dict[str, str] = field(default_factory=dict)
    unitless_times: list[float] = field(default_factory=list)

    def to_frame_labels(
        self, frame_times_s: np.ndarray, visible_frames: Mapping[str, Sequence[int]]
    ) -> dict[str, dict[int, bool]]:
        """Return, for each person id, whether the person speaks at each labeled frame index.

        Args:
            frame_times_s: The time of every frame of the recording, relative to the first.
            visible_frames: For each person id, the ascending indices of the frames to label.
        """
        duration_s = frame_times_s[-1]
        _check_time_unit(self.path, self.unitless_times, duration_s)
        labels: dict[str, dict[int, bool]] = defaultdict(dict)
        interval_count = 0
        empty_interval_count = 0
        for person_id, intervals in self._match_person_ids(visible_frames).items():
            frame_indices = np.array(visible_frames[person_id])
            # An empty interval contains no frame in which its person is visible.
            codes, empty_count = _rasterize_intervals(intervals, frame_times_s, frame_indices)
            interval_count += len(intervals)
            empty_interval_count += empty_count
            is_labeled = codes != _UNLABELED_CODE
            labeled_indices = frame_indices[is_labeled].tolist()
            is_speaking = (codes[is_labeled] == _SPEAKING_CODE).tolist()
            labels[person_id] = dict(zip(labeled_indices, is_speaking, strict=True))
        if interval_count > 0 and empty_interval_count == interval_count:
            raise InputError(
                f'no interval in {self.path} contains a frame that shows its person: the recording '
                f'lasts {duration_s:.1f} s, and times are relative to its first frame'
            )
        if empty_interval_count > 0:
            _logger.warning(
                '%s: %d intervals contain no frame that shows their person',
                self.path,
                empty_interval_count,
            )
        return labels

    def _match_person_ids(self, recording_person_ids: Iterable[str]) -> dict[str, list[Interval]]:
        """Return the intervals by person id, matching the file's names to `recording_person_ids`.

        A person whom the label file omits is excluded or, if `lists_all_speakers`, gets an empty
        list, which means silent throughout.
        """
        person_ids = list(recording_person_ids)
        intervals_by_id: dict[str, list[Interval]] = {}
        if self.lists_all_speakers:
            intervals_by_id = {person_id: [] for person_id in person_ids}
        unmatched_names = []
        for name, intervals in self.intervals_by_person.items():
            matched_id = resolve_name(name, person_ids)
            if not matched_id and name in self.aliases:
                matched_id = resolve_name(self.aliases[name], person_ids)
            if matched_id:
                intervals_by_id.setdefault(matched_id, []).extend(intervals)
            else:
                unmatched_names.append(name)
        if unmatched_names:
            self._report_unmatched_names(unmatched_names, person_ids)
        unlisted_ids = [person_id for person_id in person_ids if person_id not in intervals_by_id]
        if unlisted_ids:
            id_list = ', '.join(unlisted_ids[:_MAX_LISTED_PERSON_IDS])
            _logger.warning('Not listed in %s, so excluded: %s', self.path, id_list)
        return intervals_by_id

    def _report_unmatched_names(
        self, unmatched_names: Sequence[str], person_ids: Sequence[str]
    ) -> None:
        """Raise `InputError` for names in the label file that match none of `person_ids`.

        Only log a warning if the file lists all speakers, as RTTM does, and at least one name
        matched: the unmatched speakers may then be off camera.
        """
        message = describe_unmatched_names(self.path, unmatched_names, person_ids)
        has_matched_name = len(unmatched_names) < len(self.intervals_by_person)
        if not (self.lists_all_speakers and has_matched_name):
            raise InputError(f'{message}; use those ids, or pass boxes with these names in --boxes')
        _logger.warning('%s', message)


def read_interval_sheet(path: Path) -> Intervals:
    """Read time-interval labels from a `person,start,end[,speaking]` CSV file.

    A row is speech unless `speaking` is 0 (silent) or ? (unlabeled). A row without times only
    declares a person, who is silent throughout if no other row names them.
    """
    sheet = Intervals(path)
    for row in read_table(path, ('person', 'start', 'end')):
        name = row.get_text('person')
        if not name:
            raise row.create_error('person is empty')
        person_intervals = sheet.intervals_by_person.setdefault(name, [])
        if row.get_text('start') or row.get_text('end'):
            person_intervals.append(_parse_interval(row, sheet.unitless_times))
    return sheet


def read_time_intervals(path: Path, duration_s: float) -> list[Interval]:
    """Read the intervals of a `start,end[,speaking]` CSV file.

    Raise `InputError` if times without a unit are too large to be seconds in a recording that lasts
    `duration_s`.
    """
    unitless_times: list[float] = []
    intervals = [_parse_interval(row, unitless_times) for row in read_table(path, ('start', 'end'))]
    _check_time_unit(path, unitless_times, duration_s)
    return intervals


def write_interval_sheet(
    path: Path, intervals_by_person: Mapping[str, Sequence[Interval]], source: str
) -> None:
    """Write time-interval labels as a `person,start,end,speaking,source` CSV file.

    Unlabeled intervals, which need manual review, come first, longest first. The others keep their
    order. `source` says how the labels were produced, such as `model-labelled`.
    """
    named_intervals = [
        (name, interval)
        for name, intervals in intervals_by_person.items()
        for interval in intervals
    ]
    named_intervals.sort(key=lambda pair: _get_unlabeled_duration_s(pair[1]), reverse=True)
    rows = (
        (
            escape_formula(name),
            f'{interval.start_s:.3f}',
            f'{interval.end_s:.3f}',
            _TEXTS_BY_LABEL[interval.speaking],
            source,
        )
        for name, interval in named_intervals
    )
    write_table(path, _SHEET_COLUMNS, rows)


def read_rttm(path: Path, recording_name: str) -> Intervals:
    """Read the SPEAKER lines for one recording from an RTTM file, which may cover several."""
    labels_by_recording: dict[str, Intervals] = {}
    for row in read_headerless_table(path, _RTTM_COLUMNS, 'start', allow_extra_column=True):
        record_type = row.get_text('type')
        if not _RTTM_TYPE_PATTERN.fullmatch(record_type):
            raise row.create_error(f'{record_type!r} is not an RTTM record type')
        if record_type.upper() != 'SPEAKER':
            continue
        labels = labels_by_recording.setdefault(
            row.get_text('file'), Intervals(path, lists_all_speakers=True)
        )
        start_s = row.parse_seconds('start')
        end_s = start_s + row.parse_seconds('duration')
        labels.intervals_by_person[row.get_text('person')].append(Interval(start_s, end_s))
    selected_name = select_recording_name(path, list(labels_by_recording), recording_name)
    return labels_by_recording[selected_name]


def select_recording_name(path: Path, labeled_names: Sequence[str], recording_name: str) -> str:
    """Return the entry of `labeled_names` that refers to the recording `recording_name`.

    `labeled_names` are the recordings that the label file `path` covers. If there is only one, its
    name does not have to match.
    """
    if not labeled_names:
        raise InputError(f'{path} contains no labels')
    if len(labeled_names) == 1:
        return labeled_names[0]
    for name in labeled_names:
        if normalize_name(name) == normalize_name(recording_name):
            return name
    name_list = ', '.join(labeled_names[:_MAX_LISTED_LABEL_NAMES])
    raise InputError(f'{path} labels {name_list}, and none is named {recording_name}')


def describe_unmatched_names(
    labels_path: Path, unmatched_names: Sequence[str], person_ids: Sequence[str]
) -> str:
    """Return a message that lists the label names that match none of a recording's `person_ids`."""
    name_list = ', '.join(unmatched_names[:_MAX_LISTED_LABEL_NAMES])
    id_list = ', '.join(person_ids[:_MAX_LISTED_PERSON_IDS]) or 'none'
    return f'{labels_path} names {name_list}, but the people in the recording are {id_list}'


def _rasterize_intervals(
    intervals: Sequence[Interval], frame_times_s: np.ndarray, frame_indices: np.ndarray
) -> tuple[np.ndarray, int]:
    """Convert one person's time intervals to a label for each of the ascending `frame_indices`.

    Returns an int8 array (1 speaking, 0 silent, -1 unlabeled), and the number of intervals that
    contain none of those frames. A frame in no interval is silent. Where intervals overlap,
    speaking overrides silent, which overrides unlabeled.
    """
    codes = np.full(len(frame_indices), _SILENT_CODE, np.int8)
    empty_interval_count = 0
    for label, code in _CODES_BY_LABEL.items():
        for interval in intervals:
            if interval.speaking is not label:
                continue
            bounds_s = np.array([interval.start_s, interval.end_s]) - _TIME_ROUNDING_TOLERANCE_S
            start_index, stop_index = np.searchsorted(frame_times_s[frame_indices], bounds_s)
            codes[start_index:stop_index] = code
            if stop_index <= start_index:
                empty_interval_count += 1
    return codes, empty_interval_count


def _check_time_unit(path: Path, unitless_times: Sequence[float], duration_s: float) -> None:
    """Raise `InputError` if `unitless_times` from the file `path` are probably milliseconds.

    They are if their maximum exceeds the recording's `duration_s`, plus a margin, by a factor of
    `_MAX_INTEGER_TIME_RATIO` (all are integers) or `_MAX_FRACTIONAL_TIME_RATIO` (otherwise).
    """
    are_integers = all(time.is_integer() for time in unitless_times)
    max_ratio = _MAX_INTEGER_TIME_RATIO if are_integers else _MAX_FRACTIONAL_TIME_RATIO
    max_time = max(unitless_times, default=0)
    if max_time > max_ratio * (duration_s + _DURATION_MARGIN_S):
        raise InputError(
            f'{path} has times up to {max_time:.10g}, but the recording lasts {duration_s:.1f} s. '
            'For milliseconds, name the columns start_ms and end_ms; for seconds, start_s and end_s'
        )


def _parse_interval(row: Row, unitless_times: list[float]) -> Interval:
    """Parse a `start,end[,speaking]` CSV row. An empty `speaking` means speech.

    If the end has no unit, both times are appended to `unitless_times`, so that the caller can
    check that they are plausible as seconds.
    """
    start_s = row.parse_seconds('start')
    end_s = row.parse_seconds('end')
    if end_s <= start_s:
        raise row.create_error('end must be after start')
    end_text = row.get_text('end').lower()
    has_unit = ':' in end_text or 's' in end_text
    if not has_unit:
        unitless_times.extend((start_s, end_s))
    speaking = parse_label(row) if row.get_text('speaking') else True
    return Interval(start_s, end_s, speaking)


def _get_unlabeled_duration_s(interval: Interval) -> float:
    """Return the duration if `speaking` is None (unlabeled), and otherwise 0, as a sort key."""
    return interval.end_s - interval.start_s if interval.speaking is None else 0.0
