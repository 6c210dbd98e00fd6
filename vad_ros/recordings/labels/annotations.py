"""Per-frame boxes and labels, and their native CSV format `frame,person,x1,y1,x2,y2[,speaking]`."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from vad_ros.core import MAX_DETECTIONS, Box, Detection, Detections
from vad_ros.inputs.detections import resolve_box_kind
from vad_ros.recordings.labels.names import normalize_name
from vad_ros.recordings.tables import Row, escape_formula, read_table, write_table

CORNER_COLUMNS = ('x1', 'y1', 'x2', 'y2')

_BOX_COLUMNS = ('frame', 'person', *CORNER_COLUMNS)
_LABELS_BY_TEXT = {'1': True, 'true': True, 'yes': True, '0': False, 'false': False, 'no': False}
_UNLABELED_TEXTS = ('', 'na', 'n/a', 'nan', 'null', 'none', '-', '?')
_TEXTS_BY_LABEL = {True: '1', False: '0', None: ''}


@dataclass
class Annotations:
    """The boxes and the speaking labels of a recording.

    Attributes:
        boxes: The detections of each frame index, in image pixels.
        labels: For each person id, whether the person speaks at each labeled frame index.
        source_type: The type of file that was read, which determines the default box kind.
        box_kind_override: The user's `--box-kind`, or empty.
    """

    boxes: dict[int, list[Detection]] = field(default_factory=lambda: defaultdict(list))
    labels: dict[str, dict[int, bool]] = field(default_factory=lambda: defaultdict(dict))
    source_type: str = 'labels'
    box_kind_override: str = ''

    @property
    def box_kind(self) -> str:
        """What the boxes enclose: `face` or `person`."""
        return resolve_box_kind(self.source_type, self.box_kind_override)

    def get_detections(self, frame_index: int, stamp: int) -> Detections | None:
        """Return the boxes of a frame as detections at `stamp`, or None if the file has none.

        None means that the detector skipped the frame, and not that nobody is in it.
        """
        if frame_index not in self.boxes:
            return None
        return Detections(stamp, self.boxes[frame_index])

    def add_row(self, row: Row, frame_index: int, detection: Detection, label: bool | None) -> None:
        """Validate and add one person's box in one frame, with whether that person speaks.

        `label` is None if unlabeled. `row` only supplies the file and line for error messages. An
        exact duplicate of an earlier row is ignored.
        """
        if detection.box.width <= 0 or detection.box.height <= 0:
            raise row.create_error(
                'x2 and y2 must be greater than x1 and y1: they are corners, not sizes'
            )
        frame_detections = self.boxes[frame_index]
        if detection not in frame_detections:
            if detection.id and any(other.id == detection.id for other in frame_detections):
                raise row.create_error(
                    f'person {detection.id!r} has two boxes in frame {frame_index}'
                )
            if len(frame_detections) == MAX_DETECTIONS:
                raise row.create_error(
                    f'frame {frame_index} is past the limit of {MAX_DETECTIONS} people'
                )
            frame_detections.append(detection)
        if label is not None:
            first_label = self.labels[detection.id].setdefault(frame_index, label)
            if label != first_label:
                raise row.create_error(
                    f'person {detection.id!r} is both speaking and silent in frame {frame_index}'
                )

    def merge_name_variants(self) -> Annotations:
        """Merge ids such as `ben` and `Ben` into the first spelling, in place, and return self.

        Two ids stay separate if they have different boxes or labels in any one frame.
        """
        variants_by_name = defaultdict(list)
        for person_id in self._list_person_ids():
            variants_by_name[normalize_name(person_id)].append(person_id)
        for first_id, *variant_ids in variants_by_name.values():
            for variant_id in variant_ids:
                if not self._has_conflict(first_id, variant_id):
                    self._rename_person(variant_id, first_id)
        return self

    def select_frames(self, frame_range: range) -> Annotations:
        """Return a copy that is limited to `frame_range`."""
        boxes = {
            frame_index: detections
            for frame_index, detections in self.boxes.items()
            if frame_index in frame_range
        }
        labels: dict[str, dict[int, bool]] = defaultdict(dict)
        for person_id, frame_labels in self.labels.items():
            selected_labels = {
                frame_index: label
                for frame_index, label in frame_labels.items()
                if frame_index in frame_range
            }
            if selected_labels:
                labels[person_id] = selected_labels
        return replace(self, boxes=boxes, labels=labels)

    def _list_person_ids(self) -> list[str]:
        """Return the distinct ids of the boxes and then of the labels, in order of appearance."""
        box_ids = (detection.id for detections in self.boxes.values() for detection in detections)
        return list(dict.fromkeys((*box_ids, *self.labels)))

    def _has_conflict(self, first_id: str, second_id: str) -> bool:
        """Return whether the two ids have different labels or boxes in any one frame."""
        first_labels = self.labels.get(first_id, {})
        for frame_index, label in self.labels.get(second_id, {}).items():
            if frame_index in first_labels and first_labels[frame_index] != label:
                return True
        person_ids = (first_id, second_id)
        for detections in self.boxes.values():
            distinct_boxes = {
                detection.box for detection in detections if detection.id in person_ids
            }
            if len(distinct_boxes) > 1:
                return True
        return False

    def _rename_person(self, old_id: str, new_id: str) -> None:
        """Move the labels and boxes of `old_id` to `new_id`, and remove any duplicate boxes."""
        if old_id in self.labels:
            self.labels[new_id] |= self.labels.pop(old_id)
        for detections in self.boxes.values():
            renamed_detections = [
                replace(detection, id=new_id) if detection.id == old_id else detection
                for detection in detections
            ]
            detections[:] = dict.fromkeys(renamed_detections)


def read_annotations(
    path: Path, source_type: str = 'labels', box_kind_override: str = ''
) -> Annotations:
    """Read per-frame boxes and labels from a `frame,person,x1,y1,x2,y2[,speaking]` CSV file.

    `source_type` is the role of the file: `labels`, `tracks` or `boxes`. `box_kind_override` is
    what the boxes enclose: `face`, `person`, or empty for the default of `source_type`.
    """
    annotations = Annotations(source_type=source_type, box_kind_override=box_kind_override)
    for row in read_table(path, _BOX_COLUMNS):
        # Interning stores each id once, and not once per row.
        detection = Detection(parse_box(row), sys.intern(row.get_text('person')))
        annotations.add_row(row, row.parse_frame_index(), detection, parse_label(row))
    return annotations.merge_name_variants()


def write_annotations(path: Path, annotations: Annotations) -> None:
    """Write a `frame,person,x1,y1,x2,y2` CSV file, plus `speaking` if there are any labels."""
    column_names = list(_BOX_COLUMNS)
    if annotations.labels:
        column_names.append('speaking')
    write_table(path, column_names, _format_rows(annotations))


def parse_box(row: Row) -> Box:
    """Parse the columns `x1`, `y1`, `x2` and `y2`."""
    return Box(*(row.parse_number(column) for column in CORNER_COLUMNS))


def parse_label(row: Row) -> bool | None:
    """Parse the `speaking` column. Returns None for an empty cell or a missing-value marker."""
    text = row.get_text('speaking')
    normalized_text = text.lower()
    if normalized_text in _UNLABELED_TEXTS:
        return None
    # A spreadsheet may save the label 1 as 1.0 or 1,00.
    integer_part, _, fractional_part = normalized_text.replace(',', '.').partition('.')
    if integer_part not in _LABELS_BY_TEXT or fractional_part.strip('0'):
        raise row.create_error(f'speaking must be 1, 0 or empty, not {text!r}')
    return _LABELS_BY_TEXT[integer_part]


def _format_rows(annotations: Annotations) -> Iterator[list[object]]:
    """Yield `[frame, person, x1, y1, x2, y2]` for each box, in frame order, rounded to 0.1 px.

    If there are any labels, each row also has `speaking`: 1, 0, or empty if unlabeled.
    """
    for frame_index, detections in sorted(annotations.boxes.items()):
        for detection in detections:
            corners = (round(coordinate, 1) for coordinate in detection.box)
            cells: list[object] = [frame_index, escape_formula(detection.id), *corners]
            if annotations.labels:
                label = annotations.labels.get(detection.id, {}).get(frame_index)
                cells.append(_TEXTS_BY_LABEL[label])
            yield cells
