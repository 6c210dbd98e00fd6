"""Detect the format of a label file or directory, and read it."""

import logging
from pathlib import Path

from vad_ros.core import InputError
from vad_ros.recordings.labels.annotations import (
    CORNER_COLUMNS,
    Annotations,
    parse_label,
    read_annotations,
)
from vad_ros.recordings.labels.datasets import (
    AVA_LABELS,
    REALVAD_FILENAME_PATTERN,
    read_ava,
    read_columbia,
    read_realvad,
)
from vad_ros.recordings.labels.elan import read_elan
from vad_ros.recordings.labels.intervals import Intervals, read_interval_sheet, read_rttm
from vad_ros.recordings.recording import Timeline
from vad_ros.recordings.tables import read_leading_cells, read_table

_logger = logging.getLogger(__name__)


def read_labels(path: Path, timeline: Timeline) -> Annotations | Intervals:
    """Read speaking labels in any supported format, as per-frame labels or as time intervals.

    Per-frame labels past the last frame of `timeline` are dropped.
    """
    labels = _read_any_format(path, timeline)
    if isinstance(labels, Intervals):
        if not labels.intervals_by_person:
            raise InputError(f'{path} contains no labels')
        return labels
    if '' in labels.labels:  # The keys are person ids.
        raise InputError(f'{path} has labels in rows whose person is empty')
    frame_count = len(timeline.stamps)
    _check_label_range(path, labels, timeline.path, frame_count)
    return labels.select_frames(range(frame_count))


def _check_label_range(
    path: Path, annotations: Annotations, recording_path: Path, frame_count: int
) -> None:
    """Warn if some labels lie past the last frame, and raise `InputError` if all of them do."""
    frame_indices = [
        frame_index for frame_labels in annotations.labels.values() for frame_index in frame_labels
    ]
    out_of_range_count = sum(1 for frame_index in frame_indices if frame_index >= frame_count)
    if out_of_range_count == 0:
        return
    if out_of_range_count == len(frame_indices):
        raise InputError(
            f'no label in {path} is for a frame of {recording_path}: they all lie past its '
            f'{frame_count} frames, which are indexed from 0'
        )
    _logger.warning(
        '%s: %d of %d labels lie past the last frame', path, out_of_range_count, len(frame_indices)
    )


def _read_any_format(path: Path, timeline: Timeline) -> Annotations | Intervals:
    """Select the reader by the path of the labels if possible, and otherwise by their content."""
    if not path.exists():
        raise InputError(f'there are no labels at {path}')
    if path.is_dir():
        return _read_dataset_directory(path, timeline)
    realvad_match = REALVAD_FILENAME_PATTERN.fullmatch(path.name)
    if realvad_match:  # The RealVAD dataset has two files per person: labels and boxes.
        prefix = f'{realvad_match["person"]}_'
        siblings = [sibling for sibling in path.parent.iterdir() if sibling.name.startswith(prefix)]
        return read_realvad(siblings, timeline)
    if path.suffix.lower() == '.rttm':
        return read_rttm(path, timeline.path.stem)
    return _read_label_table(path, timeline)


def _read_dataset_directory(directory: Path, timeline: Timeline) -> Annotations:
    """Read a directory of `.txt` label files of the RealVAD or the Columbia dataset.

    If it has a subdirectory named `fusion`, at any depth, only the files under that are read.
    """
    label_directory = next(directory.glob('**/fusion'), directory)
    paths = sorted(path for path in label_directory.rglob('*') if path.suffix.lower() == '.txt')
    if not paths:
        raise InputError(f'{directory} contains no .txt files of Columbia or RealVAD labels')
    if any(REALVAD_FILENAME_PATTERN.fullmatch(path.name) for path in paths):
        return read_realvad(paths, timeline)
    return read_columbia(paths, timeline)


def _read_label_table(path: Path, timeline: Timeline) -> Annotations | Intervals:
    """Detect the format of a label file from the cell texts of its first lines, and read it.

    The formats are those of the AVA and Columbia datasets and of the ELAN annotation tool, and this
    package's native CSV files: time intervals, or per-frame labels with or without boxes. A file
    may pass several checks, so their order matters.
    """
    suffix = path.suffix.lower()
    cells = read_leading_cells(path)
    has_ava_labels = not cells.isdisjoint(AVA_LABELS)
    if has_ava_labels and suffix == '.csv' and 'start' not in cells:
        return read_ava(path, timeline)
    has_native_header = {'start', 'end'} <= cells or 'frame' in cells or {'person', 'x1'} <= cells
    if not has_native_header:
        elan_intervals = read_elan(path, timeline.path.stem)
        if elan_intervals is not None:
            return elan_intervals
    if ('start' in cells or 'end' in cells) and 'frame' not in cells:
        return read_interval_sheet(path)
    if has_ava_labels:
        return read_ava(path, timeline)
    if suffix == '.txt' and 'person' not in cells:
        return read_columbia([path], timeline)
    if {'frame', 'speaking'} <= cells and cells.isdisjoint(CORNER_COLUMNS):
        return _read_labels_without_boxes(path)
    return read_annotations(path)


def _read_labels_without_boxes(path: Path) -> Annotations:
    """Read a `frame,person,speaking` table."""
    annotations = Annotations()
    for row in read_table(path, ('frame', 'person', 'speaking')):
        label = parse_label(row)
        if label is not None:
            annotations.labels[row.get_text('person')][row.parse_frame_index()] = label
    return annotations.merge_name_variants()
