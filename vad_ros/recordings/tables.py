"""Read delimited text tables as spreadsheets and people save them, and write CSV and Markdown.

The readers accept several delimiters, title lines above the header, empty rows, repeated headers,
a byte order mark and decimal commas. An ambiguous value is an error.
"""

import csv
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TextIO

from vad_ros.core import InputError

_DELIMITERS = ',;\t|'
_NO_BREAK_SPACE = '\xa0'
_LEADING_LINE_COUNT = 20  # The header, or the first row, must be within this many lines.
_MAX_LEADING_LINE_CHARS = 1 << 16
_MIN_NUMERIC_CELL_COUNT = 3  # In a table with no header, this many numbers mark a data row.

_NUMBER_PATTERN = re.compile(r'-?\d+([.,]\d*)?(e[+-]?\d+)?')
# A number such as 1,200, whose comma may be a decimal or a thousands separator.
_AMBIGUOUS_NUMBER_PATTERN = re.compile(r'[1-9]\d{0,2},\d{3}')
_TIME_PATTERN = re.compile(
    r'(?:(?:(?P<hours>\d+):)?(?P<minutes>\d+):)?'
    r'(?P<value>(?:\d+[.,]?\d*|[.,]\d+)(?:e[+-]?\d\d?)?)'
    r' ?(?P<unit>m?s)?'
)
# A column name such as `start_ms`, `end (s)` or `start [seconds]`.
_TIME_COLUMN_PATTERN = re.compile(
    r'(?P<column>start|end)[ _]*[(\[]?(?P<milli>m|milli)?s(?:ec(?:ond)?s?)?[)\]]?'
)
# The start of a cell that a spreadsheet evaluates as a formula. A signed integer is harmless.
_FORMULA_PATTERN = re.compile(r'[=@\t\r]|[+-](?!\d+$)')


@dataclass(frozen=True)
class Row:
    """One table row. `cells` is keyed by lower-case column name, and lines count from 1."""

    path: Path
    line_number: int
    cells: dict[str, str]

    def create_error(self, message: str) -> InputError:
        """Return an error whose message starts with the file and line of this row."""
        return InputError(f'{self.path}, line {self.line_number}: {message}')

    def get_text(self, column: str) -> str:
        """Return the cell of `column`, or '' if the row has no such column.

        The apostrophe that `escape_formula` puts before a spreadsheet formula is removed.
        """
        text = self.cells.get(column, '')
        if text.startswith("'") and _FORMULA_PATTERN.match(text[1:]):
            return text[1:]
        return text

    def parse_frame_index(self) -> int:
        """Parse the `frame` column as a non-negative integer."""
        value = self.parse_number('frame')
        if value < 0 or not value.is_integer():
            text = self.get_text('frame')
            raise self.create_error(f'frame must be a non-negative integer, not {text!r}')
        return int(value)

    def parse_seconds(self, column: str) -> float:
        """Parse a time such as `1.5`, `1.5 s`, `1500 ms`, `m:ss` or `h:mm:ss`, into seconds.

        In a time in seconds, a comma is always a decimal separator.
        """
        text = self.get_text(column)
        match = _TIME_PATTERN.fullmatch(text.lower())
        if not match:
            raise self.create_error(f'{column} must be seconds or m:ss, not {text!r}')
        value_text = match['value']
        if match['unit'] == 'ms':
            # Either 1,200 or 1.200 may mean 1200 ms, depending on the locale.
            if _AMBIGUOUS_NUMBER_PATTERN.fullmatch(value_text.replace('.', ',')):
                raise self.create_error(
                    f'{column} is {value_text!r} ms, which may contain a thousands separator; '
                    'write it without one'
                )
            return _parse_decimal(value_text) / 1000
        hours = float(match['hours'] or 0)
        minutes = float(match['minutes'] or 0)
        return 3600 * hours + 60 * minutes + _parse_decimal(value_text)

    def parse_number(self, column: str) -> float:
        """Parse a finite number that has a decimal point or an unambiguous decimal comma."""
        text = self.get_text(column)
        if _AMBIGUOUS_NUMBER_PATTERN.fullmatch(text):
            raise self.create_error(
                f'{column} is {text!r}, where the comma may separate decimals or thousands; '
                'write it with a decimal point, or without the comma'
            )
        try:
            value = _parse_decimal(text)
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise self.create_error(f'{column} must be a number, not {text!r}')
        return value


class _TableLayout(NamedTuple):
    """Where the data rows of a file start (a line index from 0), and how to split them."""

    first_row_index: int
    delimiter: str
    column_names: list[str]


class _SplitLine(NamedTuple):
    """A line of a file, split at one candidate delimiter into lower-case cells."""

    line_index: int
    delimiter: str
    cells: list[str]


def read_table(path: Path, required_columns: Sequence[str]) -> Iterator[Row]:
    """Yield the rows below the first line that names all of `required_columns`.

    A column such as `start (ms)` is also available as `start`, with the unit appended to its cells.
    """
    with _open_table(path) as file:
        layout = _find_header(path, _peek_leading_lines(file), required_columns)
        unit_column_matches = _find_unit_columns(layout.column_names)
        for row in _read_rows(path, file, layout):
            for column_match in unit_column_matches:
                text = row.get_text(column_match.string)
                if _NUMBER_PATTERN.fullmatch(text.lower()):
                    text += 'ms' if column_match['milli'] else 's'
                row.cells[column_match['column']] = text
            yield row


def read_raw_rows(path: Path, delimiter: str) -> list[Row]:
    """Return every non-empty row, with the columns named '0', '1' and so on."""
    # Programs that write tabs do not quote cells, so a cell may hold an unpaired quotation mark.
    quote_character = None if delimiter == '\t' else '"'
    rows = []
    with _open_table(path) as file:
        reader = csv.reader(file, delimiter=delimiter, quotechar=quote_character)
        for raw_cells in reader:
            cells = [cell.strip(f' "{_NO_BREAK_SPACE}') for cell in raw_cells]
            if any(cells):
                cells_by_column = {str(index): cell for index, cell in enumerate(cells)}
                rows.append(Row(path, reader.line_num, cells_by_column))
    return rows


def read_headerless_table(
    path: Path,
    column_names: Sequence[str],
    numeric_column: str,
    *,
    allow_extra_column: bool = False,
) -> Iterator[Row]:
    """Yield the rows of a format that has no header. Spaces are accepted as a delimiter too.

    Title lines above the first data row are skipped. `numeric_column` names a column whose number
    identifies a data row. With `allow_extra_column`, a row may have an additional column, `extra`.
    """
    accepted_columns = list(column_names)
    if allow_extra_column:
        accepted_columns.append('extra')
    with _open_table(path) as file:
        leading_lines = _peek_leading_lines(file)
        for line in _split_lines(leading_lines, _DELIMITERS + ' '):
            if _is_data_row(line.cells, column_names, numeric_column):
                layout = _TableLayout(line.line_index, line.delimiter, accepted_columns)
                yield from _read_rows(path, file, layout)
                return
    if any(text.strip() for text in leading_lines):
        raise InputError(f'{path} has no rows of the form {" ".join(column_names)}')


def read_leading_cells(path: Path) -> set[str]:
    """Return the lower-case cells of the first `_LEADING_LINE_COUNT` lines, for format detection.

    The delimiter is unknown, so each candidate is tried. A column name such as `start (ms)` is
    returned as `start`.
    """
    cells: set[str] = set()
    with _open_table(path) as file:
        for line in _split_lines(_peek_leading_lines(file), _DELIMITERS):
            cells.update(_strip_time_unit(cell) for cell in line.cells)
    return cells


def escape_formula(cell: str) -> str:
    """Prefix `cell` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{cell}" if _FORMULA_PATTERN.match(cell) else cell


def write_table(path: Path, column_names: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a UTF-8 CSV file that has a header line and LF line endings."""
    with path.open('w', newline='', encoding='utf-8') as file:
        writer = csv.writer(file, lineterminator='\n')
        writer.writerow(column_names)
        writer.writerows(rows)


def format_markdown_table(rows: Sequence[Mapping[str, object]]) -> str:
    """Format `rows` as a Markdown table. All rows must have the same keys, in the same order."""
    column_names = list(rows[0])
    table = [column_names, ['---'] * len(column_names)]
    for row in rows:
        table.append([_format_markdown_cell(value) for value in row.values()])
    return '\n'.join(f'| {" | ".join(cells)} |' for cells in table)


def _format_markdown_cell(value: object) -> str:
    """Format `value` on one line, escaping what would end the cell or start a tag or a link."""
    text = f'{value:.4g}' if isinstance(value, float) else str(value)
    printable_text = re.sub(r'[\x00-\x1f]', ' ', text)
    return re.sub(r'([|<\[])', r'\\\1', printable_text)


def _parse_decimal(text: str) -> float:
    """Parse a number that has either a decimal point or a decimal comma."""
    return float(text.replace(',', '.'))


@contextmanager
def _open_table(path: Path) -> Iterator[TextIO]:
    """Open a UTF-8 file, and convert errors in reading or parsing it to `InputError`."""
    try:
        with path.open(encoding='utf-8-sig') as file:
            yield file
    except OSError as error:
        raise InputError(f'cannot read {path}: {error.strerror}') from error
    except UnicodeDecodeError as error:
        raise InputError(f'{path} is not UTF-8 text; save it as "CSV UTF-8"') from error
    except csv.Error as error:
        raise InputError(f'{path} is not a CSV file: {error}') from error


def _peek_leading_lines(file: TextIO) -> list[str]:
    """Return the first `_LEADING_LINE_COUNT` lines of `file`, padded with '', and rewind it."""
    lines = [
        file.readline(_MAX_LEADING_LINE_CHARS).replace(_NO_BREAK_SPACE, ' ')
        for _ in range(_LEADING_LINE_COUNT)
    ]
    file.seek(0)
    return lines


def _split_lines(lines: Sequence[str], delimiters: str) -> Iterator[_SplitLine]:
    """Yield each line, split into lower-case cells, once for each character in `delimiters`."""
    for line_index, line in enumerate(lines):
        for delimiter in delimiters:
            reader = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
            cells = [cell.strip().lower() for cell in next(reader, [])]
            yield _SplitLine(line_index, delimiter, cells)


def _is_data_row(cells: Sequence[str], column_names: Sequence[str], numeric_column: str) -> bool:
    """Return whether `cells` are data, and not a title line, in a table that has no header.

    A data row has a cell for every column, and has a number either in `numeric_column` or in at
    least `_MIN_NUMERIC_CELL_COUNT` other cells.
    """
    if len(cells) < len(column_names):
        return False
    if _NUMBER_PATTERN.fullmatch(cells[column_names.index(numeric_column)]):
        return True
    # A first row with one invalid cell must be reported as an error, and not skipped as a title.
    numeric_cell_count = sum(1 for cell in cells if _NUMBER_PATTERN.fullmatch(cell))
    return numeric_cell_count >= _MIN_NUMERIC_CELL_COUNT


def _read_rows(path: Path, file: TextIO, layout: _TableLayout) -> Iterator[Row]:
    """Yield the data rows of `file`, skipping empty rows and repeated headers."""
    column_names = layout.column_names
    data_lines = itertools.islice(file, layout.first_row_index, None)
    lines = (line.replace(_NO_BREAK_SPACE, ' ') for line in data_lines)
    reader = csv.reader(lines, delimiter=layout.delimiter, skipinitialspace=True)
    for raw_cells in reader:
        cells = [cell.strip() for cell in raw_cells]
        is_repeated_header = [cell.lower() for cell in cells] == column_names
        if is_repeated_header or not any(cells):
            continue
        line_number = layout.first_row_index + reader.line_num
        row = Row(path, line_number, dict(zip(column_names, cells, strict=False)))
        if any(cells[len(column_names) :]):
            raise row.create_error(
                f'the row has {len(cells)} cells, but the table has {len(column_names)} columns'
            )
        yield row


def _strip_time_unit(column_name: str) -> str:
    """Return `start` for `start (ms)` and the like, and any other name unchanged."""
    match = _TIME_COLUMN_PATTERN.fullmatch(column_name)
    return match['column'] if match else column_name


def _find_unit_columns(column_names: Sequence[str]) -> list[re.Match[str]]:
    """Return a regex match for each time column whose name has a unit, such as `start (ms)`.

    The regex group `column` is `start` or `end`, and the group `milli` matches for milliseconds.
    `start (ms)` is omitted if the table also has a plain `start` column, and likewise for `end`.
    """
    matches = (_TIME_COLUMN_PATTERN.fullmatch(name) for name in column_names)
    return [match for match in matches if match and match['column'] not in column_names]


def _find_header(path: Path, lines: list[str], required_columns: Sequence[str]) -> _TableLayout:
    """Return the layout given by the first of `lines` that names all of `required_columns`.

    If there is none, the error lists the columns that the closest line lacks.
    """
    fewest_missing_columns = list(required_columns)
    for line in _split_lines(lines, _DELIMITERS):
        present_columns = {_strip_time_unit(cell) for cell in line.cells}
        missing_columns = [name for name in required_columns if name not in present_columns]
        if not missing_columns:
            _check_unique_columns(path, line.cells)
            return _TableLayout(line.line_index + 1, line.delimiter, line.cells)
        if len(missing_columns) < len(fewest_missing_columns):
            fewest_missing_columns = missing_columns
    raise InputError(
        f'{path} has no column named {", ".join(fewest_missing_columns)}; '
        f'its header must contain {",".join(required_columns)}'
    )


def _check_unique_columns(path: Path, column_names: Sequence[str]) -> None:
    for name in column_names:
        if name and column_names.count(name) > 1:
            raise InputError(f'{path} has two columns named {name}')
