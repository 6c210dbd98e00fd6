"""Read ELAN's tab-delimited export, in which most columns are optional.

A row has the tier, optionally its participant, the begin time and the end time in up to four
formats each, optionally the duration in the same formats, and the annotation value. An export with
one column per tier, or from several files, has a header. Other exports have none.
"""

import enum
import logging
import re
import statistics
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from vad_ros.core import InputError
from vad_ros.recordings.labels.intervals import Interval, Intervals, select_recording_name
from vad_ros.recordings.labels.names import normalize_name
from vad_ros.recordings.tables import Row, read_raw_rows


class _TimeFormat(enum.Enum):
    """ELAN's time formats. Each value is a pattern for the cells of that format."""

    CLOCK = re.compile(r'\d+:\d\d:\d\d[.,]\d+')
    SECONDS = re.compile(r'\d+[.,]\d+')
    MILLISECONDS = re.compile(r'\d+')
    TIME_CODE = re.compile(r'\d+(?::\d\d){3}')


# A time code counts frames, so it cannot be converted without the frame rate.
_SUPPORTED_TIME_FORMATS = (_TimeFormat.CLOCK, _TimeFormat.SECONDS, _TimeFormat.MILLISECONDS)
_DELIMITERS = '\t;,'
_LEADING_ROW_COUNT = 20  # The header, or the first annotation, must be within this many rows.
_MAX_TITLE_CELL_COUNT = 2  # A row with more non-empty cells is not a title.
_TIER_COLUMN = 0
_PARTICIPANT_COLUMN = 1  # The begin time takes this column if there is no participant.
_DURATION_TOLERANCE_S = 0.002  # A time this close to the end minus the begin is the duration.
_MIN_MEDIAN_DURATION_S = 0.04  # Shorter annotations mean that seconds were read as milliseconds.
_SPEECH_TIER_PATTERN = re.compile('spe[ae]|talk|utter|voice|vad|transcr|word|text|orth')
_SILENT_VALUES = frozenset(
    {'0', 'no', 'false', 'silent', 'silence', 'sil', 'pause', 'not_speaking', 'listening'}
)

_logger = logging.getLogger(__name__)


class _TierAnnotation(NamedTuple):
    """One ELAN annotation. `participant` is empty if the export has none."""

    tier: str
    participant: str
    start_s: float
    end_s: float
    value: str


class _ColumnLayout(NamedTuple):
    """The column indices of an export that has no header."""

    begin_column: int
    end_column: int
    value_column: int


def read_elan(path: Path, recording_name: str) -> Intervals | None:
    """Read the speech intervals from a text export of the ELAN annotation tool.

    Returns None if the file is not such an export. `recording_name` selects the rows of an export
    that covers several recordings.
    """
    for delimiter in _DELIMITERS:
        rows = read_raw_rows(path, delimiter)
        for row_index, row in enumerate(rows[:_LEADING_ROW_COUNT]):
            if _find_columns(row, 'begin time'):
                annotations = _parse_rows_with_header(row, rows[row_index + 1 :], recording_name)
                return _build_intervals(path, list(annotations))
            layout = _detect_layout(row)
            if layout is not None:
                _check_title_rows(rows[:row_index], row)
                return _parse_rows_without_header(path, rows[row_index:], layout)
    return None


def _get_cell(row: Row, column: int) -> str:
    """Return the text at index `column`. The cells of a raw row are keyed by index, as strings."""
    return row.get_text(str(column))


def _detect_time_format(row: Row, column: int) -> _TimeFormat | None:
    """Return the format of a cell, or None if it is not a time."""
    text = _get_cell(row, column)
    for time_format in _TimeFormat:
        if time_format.value.fullmatch(text):
            return time_format
    return None


def _parse_time_s(row: Row, column: int) -> float:
    """Return a cell's time in seconds. A cell that holds an integer is read as milliseconds."""
    time_format = _detect_time_format(row, column)
    if time_format not in _SUPPORTED_TIME_FORMATS:
        raise row.create_error(
            f'{_get_cell(row, column)!r} is not a time in msec, ss.msec or hh:mm:ss.ms'
        )
    value = row.parse_seconds(str(column))
    return value / 1000 if time_format is _TimeFormat.MILLISECONDS else value


def _parse_time_range_s(row: Row, begin_column: int, end_column: int) -> tuple[float, float]:
    """Return a row's (begin, end) in seconds. The end must be later than the begin."""
    end_s = _parse_time_s(row, end_column)
    start_s = _parse_time_s(row, begin_column)
    if end_s <= start_s:
        raise row.create_error('the end time must be after the begin time')
    return start_s, end_s


def _detect_layout(row: Row) -> _ColumnLayout | None:
    """Infer the time and value columns from one row of an ELAN export that has no header.

    Returns None if the row is not an annotation. The begin time follows the tier name and an
    optional participant column, so both positions are tried.
    """
    filled_columns = [int(column) for column, cell in row.cells.items() if cell]
    if all(_detect_time_format(row, column) is not None for column in filled_columns):
        return None  # A row of only numbers belongs to another label format.
    layout_with_participant = _match_layout(row, begin_column=_PARTICIPANT_COLUMN + 1)
    if layout_with_participant is not None:
        return layout_with_participant
    return _match_layout(row, begin_column=_PARTICIPANT_COLUMN)


def _match_layout(row: Row, begin_column: int) -> _ColumnLayout | None:
    """Return the column indices of `row`, or None if no time range starts at `begin_column`.

    ELAN exports the begin time, the end time and optionally the duration, and then the annotation
    value. Each time takes `format_count` columns, one per time format.
    """
    format_count = _count_time_formats(row, begin_column)
    if format_count == 0:
        return None
    end_column = begin_column + format_count
    duration_s = _parse_time_s(row, end_column) - _parse_time_s(row, begin_column)
    if duration_s <= 0:
        return None
    value_column = end_column + format_count
    if _is_duration_cell(row, value_column, duration_s):
        value_column += format_count
    return _ColumnLayout(begin_column, end_column, value_column)


def _count_time_formats(row: Row, begin_column: int) -> int:
    """Return how many columns the begin time fills, or 0 if no time range is at `begin_column`.

    ELAN writes the begin time once per exported format, and then the end time in the same formats.
    """
    max_count = len(_TimeFormat)
    formats = [_detect_time_format(row, begin_column + offset) for offset in range(2 * max_count)]
    for count in range(max_count, 0, -1):
        begin_formats = formats[:count]
        end_formats = formats[count : 2 * count]
        are_distinct_times = None not in begin_formats and len(set(begin_formats)) == count
        if are_distinct_times and begin_formats == end_formats:
            return count
    return 0


def _is_duration_cell(row: Row, column: int, duration_s: float) -> bool:
    """Return whether `column` is ELAN's optional duration: a time equal to `duration_s`."""
    if _detect_time_format(row, column) not in _SUPPORTED_TIME_FORMATS:
        return False
    return abs(_parse_time_s(row, column) - duration_s) < _DURATION_TOLERANCE_S


def _check_title_rows(title_rows: Sequence[Row], first_data_row: Row) -> None:
    """Raise `InputError` if a row above `first_data_row` has too many cells to be a title.

    Such a row is an annotation with invalid times, and must not be skipped silently.
    """
    for row in title_rows:
        filled_cell_count = sum(1 for cell in row.cells.values() if cell)
        if filled_cell_count > _MAX_TITLE_CELL_COUNT:
            raise row.create_error(
                f'the row has no begin and end times, unlike line {first_data_row.line_number}'
            )


def _parse_rows_without_header(path: Path, rows: Sequence[Row], layout: _ColumnLayout) -> Intervals:
    """Return the speech intervals of `rows`, which all have the columns of `layout`."""
    has_participant = layout.begin_column > _PARTICIPANT_COLUMN
    annotations = []
    for row in rows:
        tier = _get_cell(row, _TIER_COLUMN)
        participant = _get_cell(row, _PARTICIPANT_COLUMN) if has_participant else ''
        start_s, end_s = _parse_time_range_s(row, layout.begin_column, layout.end_column)
        value = _get_cell(row, layout.value_column)
        annotations.append(_TierAnnotation(tier, participant, start_s, end_s, value))
    intervals = _build_intervals(path, annotations)
    # A spreadsheet may save the milliseconds 1200 as 1200.0, which is then read as seconds. Collect
    # such times, so that they are later checked against the duration of the recording.
    for row in rows:
        match = re.fullmatch(r'(\d+)[.,]0', _get_cell(row, layout.end_column))
        if match:
            intervals.unitless_times.append(float(match[1]))
    return intervals


def _find_columns(header: Row, *prefixes: str) -> list[str]:
    """Return the columns whose lower-case title starts with one of `prefixes`.

    Each is a key of `Row.cells`: the column index as a string.
    """
    return [key for key, title in header.cells.items() if title.lower().startswith(prefixes)]


def _parse_rows_with_header(
    header: Row, rows: Sequence[Row], recording_name: str
) -> Iterator[_TierAnnotation]:
    """Yield the annotations of `recording_name` from an ELAN export that has a header.

    A tier is one of ELAN's annotation tracks. Either a Tier column names the tier of each row, or
    each tier has its own column of values.
    """
    end_columns = _find_columns(header, 'end time')
    if not end_columns:
        raise header.create_error('there is no End Time column; include it in the export')
    begin_column = int(_find_columns(header, 'begin time')[0])
    end_column = int(end_columns[0])
    keys_by_title = {title.lower(): key for key, title in header.cells.items()}
    non_tier_keys = _find_columns(header, 'begin time', 'end time', 'duration', 'file')
    tiers_by_key = {
        key: title for key, title in header.cells.items() if title and key not in non_tier_keys
    }
    for row in _select_recording_rows(header, rows, recording_name):
        start_s, end_s = _parse_time_range_s(row, begin_column, end_column)
        if 'tier' in keys_by_title:
            tier = row.get_text(keys_by_title['tier'])
            participant = row.get_text(keys_by_title.get('participant', ''))
            value = row.get_text(keys_by_title.get('annotation', ''))
            yield _TierAnnotation(tier, participant, start_s, end_s, value)
        else:
            for key, tier in tiers_by_key.items():
                value = row.get_text(key)
                if value:
                    yield _TierAnnotation(tier, '', start_s, end_s, value)


def _select_recording_rows(header: Row, rows: Sequence[Row], recording_name: str) -> Sequence[Row]:
    """Return the rows whose File column names the recording, or all if there is no such column."""
    file_keys = [key for key, title in header.cells.items() if title.lower() == 'file']
    if not rows or not file_keys:
        return rows
    stems = [Path(row.get_text(file_keys[0])).stem for row in rows]
    selected_stem = select_recording_name(header.path, list(dict.fromkeys(stems)), recording_name)
    return [row for row, stem in zip(rows, stems, strict=True) if stem == selected_stem]


def _build_intervals(path: Path, annotations: Sequence[_TierAnnotation]) -> Intervals:
    """Return each person's intervals, from the ELAN tiers (annotation tracks) that mark speech.

    A person's name is the tier's participant, or else the tier name. The last speech tier's name
    is stored as an alias, for matching the person to an id in the recording.
    """
    durations_s = [annotation.end_s - annotation.start_s for annotation in annotations]
    # A table without a header is parsed as an ELAN export, in which integers are milliseconds.
    # Implausibly short annotations mean that they were seconds, so the user must add a header.
    if durations_s and statistics.median(durations_s) < _MIN_MEDIAN_DURATION_S:
        raise InputError(
            f'{path} has no header; for times in seconds, add the header person,start,end'
        )
    tiers_by_person: dict[str, dict[str, list[Interval]]] = defaultdict(lambda: defaultdict(list))
    for annotation in annotations:
        name = annotation.participant or annotation.tier
        interval = Interval(annotation.start_s, annotation.end_s, _parse_value(annotation.value))
        tiers_by_person[name][annotation.tier].append(interval)
    intervals = Intervals(path)
    for name, intervals_by_tier in tiers_by_person.items():
        for tier in _select_speech_tiers(path, name, intervals_by_tier):
            intervals.intervals_by_person[name].extend(intervals_by_tier[tier])
            intervals.aliases[name] = tier
    return intervals


def _parse_value(value: str) -> bool | None:
    """Return False for a value such as `silence`, None (unlabeled) for `?`, and otherwise True.

    True means speech, so any transcript text, or an empty value, counts as speech.
    """
    if value == '?':
        return None
    return normalize_name(value) not in _SILENT_VALUES


def _select_speech_tiers(path: Path, person_name: str, tiers: Collection[str]) -> list[str]:
    """Return which of a person's ELAN tiers (annotation tracks) mark speech.

    They are those named for speech or after the person, or else the only tier.
    """
    speech_tiers = [tier for tier in tiers if _is_speech_tier(tier, person_name)]
    if not speech_tiers:
        if len(tiers) > 1:
            raise InputError(
                f'{path} has the tiers {", ".join(tiers)} for {person_name}; '
                'export only the speech tier'
            )
        return list(tiers)
    other_tiers = [tier for tier in tiers if tier not in speech_tiers]
    if other_tiers:
        _logger.warning('%s: ignoring tiers that are not speech: %s', path, ', '.join(other_tiers))
    return speech_tiers


def _is_speech_tier(tier: str, person_name: str) -> bool:
    """Return whether an ELAN tier (annotation track) is named for speech or after the person."""
    if _SPEECH_TIER_PATTERN.search(tier.lower()):
        return True
    return normalize_name(tier) == normalize_name(person_name)
