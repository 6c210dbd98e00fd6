"""Read the files of published datasets: Columbia, RealVAD and AVA-ActiveSpeaker."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from vad_ros.core import Box, Detection, InputError
from vad_ros.inputs.images import decode_compressed_image
from vad_ros.recordings.labels.annotations import (
    CORNER_COLUMNS,
    Annotations,
    parse_box,
    parse_label,
)
from vad_ros.recordings.labels.intervals import select_recording_name
from vad_ros.recordings.recording import Timeline
from vad_ros.recordings.tables import read_headerless_table

# Inaudible speech, as under a dubbed audio track, counts as speech because it is visible.
AVA_LABELS = {'not_speaking': False, 'speaking_audible': True, 'speaking_not_audible': True}
REALVAD_FILENAME_PATTERN = re.compile(r'(?P<person>.+)_(?P<content>vad|bbox)\.txt', re.IGNORECASE)

_AVA_COLUMNS = ('video', 'timestamp', *CORNER_COLUMNS, 'label', 'person')
_COLUMBIA_COLUMNS = ('frame', 'x', 'y', 'side', 'speaking')
# The image widths to which the box coordinates of the datasets refer.
_COLUMBIA_IMAGE_WIDTH_PX = 640
_REALVAD_IMAGE_WIDTH_PX = 1280
_FACE_TO_HEAD_HEIGHT_RATIO = 0.75
_FACE_ASPECT_RATIO = 0.75  # Width over height.
_DYNAMIC_IMAGE_FILENAME_PATTERN = re.compile(
    r'dynmcimg_(?P<label>[01])_(?P<index>\d+)\.(jpe?g|png)', re.IGNORECASE
)


def read_columbia(paths: Sequence[Path], timeline: Timeline) -> Annotations:
    """Read the Columbia active speaker dataset: one file per person, named after that person.

    Each row has a square head box, as its top-left corner and side length. It is scaled to the
    recording's image width, and reduced to a face box with the same center.
    """
    annotations = Annotations()
    scale = timeline.width / _COLUMBIA_IMAGE_WIDTH_PX
    for path in paths:
        for row in read_headerless_table(path, _COLUMBIA_COLUMNS, 'frame'):
            x = scale * row.parse_number('x')
            y = scale * row.parse_number('y')
            head_size_px = scale * row.parse_number('side')
            face_height_px = _FACE_TO_HEAD_HEIGHT_RATIO * head_size_px
            face_width_px = _FACE_ASPECT_RATIO * face_height_px
            face_box = Box.from_center(
                x + head_size_px / 2, y + head_size_px / 2, face_width_px, face_height_px
            )
            detection = Detection(face_box, path.stem)
            annotations.add_row(row, row.parse_frame_index(), detection, parse_label(row))
    return annotations


def read_realvad(paths: Sequence[Path], timeline: Timeline) -> Annotations:
    """Read the RealVAD dataset: `NAME_VAD.txt` (labels) and `NAME_bbox.txt` for each person.

    Boxes are scaled to the recording's image width. A frame that is listed twice keeps its first
    non-empty box.
    """
    annotations = Annotations(source_type='realvad')
    scale = timeline.width / _REALVAD_IMAGE_WIDTH_PX
    for person_id, paths_by_content in _group_realvad_files(paths).items():
        if len(paths_by_content) < 2:
            raise InputError(f'RealVAD needs both {person_id}_VAD.txt and {person_id}_bbox.txt')
        labels = _read_realvad_labels(paths_by_content['vad'])
        added_frame_indices = set()
        box_rows = read_headerless_table(
            paths_by_content['bbox'], ('frame', *CORNER_COLUMNS), 'frame'
        )
        for row in box_rows:
            frame_index = row.parse_frame_index()
            if frame_index in added_frame_indices:
                continue
            box = parse_box(row)
            if box.area == 0:
                continue
            added_frame_indices.add(frame_index)
            detection = Detection(box.scale(scale, scale), person_id)
            annotations.add_row(row, frame_index, detection, labels.get(frame_index))
    return annotations


def read_ava(path: Path, timeline: Timeline) -> Annotations:
    """Read AVA-ActiveSpeaker labels, assigning each row to the frame nearest to its timestamp.

    A person keeps the first row in each frame. A row after the end of the recording gets the index
    one past the last frame.
    """
    video_name = _select_ava_video(path, timeline.path.stem)
    frame_times_s = timeline.get_frame_times_s()
    # Each frame covers the time up to halfway to the next one.
    midpoints_s = (frame_times_s[1:] + frame_times_s[:-1]) / 2
    frame_end_times_s = np.append(midpoints_s, frame_times_s[-1] + 0.5 / timeline.frame_rate)
    annotations = Annotations()
    added_keys = set()
    for row in read_headerless_table(path, _AVA_COLUMNS, 'timestamp'):
        if row.get_text('video').lower() != video_name:
            continue
        label = AVA_LABELS.get(row.get_text('label').lower())
        if label is None:
            raise row.create_error(f'the label must be one of {", ".join(AVA_LABELS).upper()}')
        frame_index = int(np.searchsorted(frame_end_times_s, row.parse_seconds('timestamp')))
        # AVA's coordinates are fractions of the image size.
        box = parse_box(row).scale(timeline.width, timeline.height)
        person_id = row.get_text('person')
        if (frame_index, person_id) not in added_keys:
            added_keys.add((frame_index, person_id))
            annotations.add_row(row, frame_index, Detection(box, person_id), label)
    return annotations


def list_dynamic_images(directory: Path) -> dict[str, list[tuple[Path, bool]]]:
    """Return a list of (image path, is speaking) for each person, in order of INDEX.

    The files are named `PERSON/DynmcImg_LABEL_INDEX.jpg`. A dynamic image summarizes the motion of
    several consecutive frames.
    """
    entries = []
    for path in directory.glob('*/*'):
        match = _DYNAMIC_IMAGE_FILENAME_PATTERN.fullmatch(path.name)
        if match:
            sort_key = (path.parent.name, int(match['index']))
            entries.append((sort_key, path, match['label'] == '1'))
    images_by_person: dict[str, list[tuple[Path, bool]]] = {}
    for _, path, label in sorted(entries):
        images_by_person.setdefault(path.parent.name, []).append((path, label))
    return images_by_person


def read_dynamic_image(path: Path, size_px: int) -> np.ndarray:
    """Read an image file as an RGB array, resized to the shape (size_px, size_px, 3)."""
    try:
        frame = decode_compressed_image(0, path.read_bytes())  # The stamp 0 is unused.
    except InputError as error:
        raise InputError(f'{path}: {error}') from error
    return frame.crop_region(frame.bounds, (size_px, size_px))


def _group_realvad_files(paths: Sequence[Path]) -> dict[str, dict[str, Path]]:
    """Return the RealVAD files among `paths`, by person id and then by `vad` or `bbox`."""
    paths_by_person: dict[str, dict[str, Path]] = {}
    for path in paths:
        match = REALVAD_FILENAME_PATTERN.fullmatch(path.name)
        if match:
            paths_by_content = paths_by_person.setdefault(match['person'], {})
            paths_by_content[match['content'].lower()] = path
    return paths_by_person


def _read_realvad_labels(path: Path) -> dict[int, bool | None]:
    """Map each frame index to whether the person speaks, or None if unlabeled or conflicting."""
    labels: dict[int, bool | None] = {}
    for row in read_headerless_table(path, ('frame', 'speaking'), 'frame'):
        frame_index = row.parse_frame_index()
        label = parse_label(row)
        is_conflicting = frame_index in labels and labels[frame_index] != label
        labels[frame_index] = None if is_conflicting else label
    return labels


def _select_ava_video(path: Path, recording_name: str) -> str:
    """Return the lower-case value of the `video` column that refers to `recording_name`."""
    rows = read_headerless_table(path, _AVA_COLUMNS, 'timestamp')
    video_names = dict.fromkeys(row.get_text('video').lower() for row in rows)
    return select_recording_name(path, list(video_names), recording_name)
