"""Read a corpus: a directory of videos or bags, each with sidecar files of boxes and labels."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import quote, unquote_to_bytes

from vad_ros.core import InputError
from vad_ros.recordings.bags.paths import METADATA_FILENAME, get_storage_suffix, list_bag_files
from vad_ros.recordings.labels.annotations import Annotations, read_annotations
from vad_ros.recordings.labels.intervals import Intervals
from vad_ros.recordings.labels.loader import read_labels
from vad_ros.recordings.labels.names import normalize_name
from vad_ros.recordings.loader import VIDEO_SUFFIXES, open_recording
from vad_ros.recordings.options import RecordingOptions
from vad_ros.recordings.recording import Recording, Timeline
from vad_ros.recordings.tables import Row, escape_formula, read_leading_cells, read_table

INDEX_FILENAME = 'clips.csv'
INTERVALS_SUFFIX = '.intervals.csv'

_ANNOTATIONS_SUFFIX = '.csv'
# The values of two columns of `clips.csv`. The first of each is the default.
_SPLIT_CHOICES = ('train', 'validation')
_FRAMING_CHOICES = ('upper_body', 'head', 'face')

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Clip:
    """One labeled recording.

    Attributes:
        name: The name of the clip. In a corpus, its relative path without a suffix.
        recording_path: The video or bag.
        labels_path: The labels, in any supported format.
        group: Clips of one group may show the same person, so no split separates them.
        split: `train` or `validation`.
        framing: How much of a person is visible: `upper_body`, `head` or `face`.
        label_source: How the labels were produced: the `labels` column of `clips.csv`.
        boxes_path: Boxes from the user, which replace any in the labels or in the bag.
        tracks_path: The face tracks that accompany an interval sheet. They are used in the same
            way if there is no `boxes_path`.
        box_kind: The user's `--box-kind`, or empty.
        options: How to read the recording.
        frame_range: If set, only these frames are used.
    """

    name: str
    recording_path: Path
    labels_path: Path
    group: str
    split: str = 'train'
    framing: str = 'upper_body'
    label_source: str = ''
    boxes_path: Path | None = None
    tracks_path: Path | None = None
    box_kind: str = ''
    options: RecordingOptions = field(default_factory=RecordingOptions)
    frame_range: range | None = None

    @property
    def source(self) -> str:
        """The corpus subdirectory that contains the clip, or '' at the top level.

        Every source has the same weight in training.
        """
        return self.name.rpartition('/')[0]

    @property
    def is_model_labelled(self) -> bool:
        """Whether a model, and not a person, produced the labels.

        Either the label file has a `model-labelled` cell in its first lines, or `label_source`, the
        `labels` column of the corpus's `clips.csv`, starts with `model`.
        """
        is_csv = self.labels_path.suffix == '.csv'
        if is_csv and 'model-labelled' in read_leading_cells(self.labels_path):
            return True
        return self.label_source.startswith('model')

    def open_recording(self) -> Recording:
        return open_recording(self.recording_path, self.options)

    def read_external_boxes(self) -> Annotations | None:
        """Read the per-frame boxes that are stored apart from the labels, or return None.

        The user's box file takes precedence over the face tracks that accompany time-interval
        labels. `box_kind` overrides whether the boxes enclose a `face` or a `person`.
        """
        if self.boxes_path is not None:
            return read_annotations(self.boxes_path, 'boxes', self.box_kind)
        if self.tracks_path is not None:
            return read_annotations(self.tracks_path, 'tracks', self.box_kind)
        return None

    def read_labels(self, timeline: Timeline) -> Annotations | Intervals:
        """Read the speaking labels, which are either per frame or time intervals.

        `box_kind`, the user's choice of `face` or `person`, applies to the boxes in the label file
        only if the clip has no separate box file.
        """
        labels = read_labels(self.labels_path, timeline)
        has_external_boxes = self.boxes_path is not None or self.tracks_path is not None
        if isinstance(labels, Annotations) and not has_external_boxes:
            labels.box_kind_override = self.box_kind
        return labels

    def read_annotations(self) -> Annotations:
        """Read the per-frame boxes and speaking labels, limited to `frame_range` if it is set.

        `labels_path` must be a `frame,person,x1,y1,x2,y2[,speaking]` CSV file, as
        `ensure_face_annotations` in `evaluation.track_matching` guarantees.
        """
        annotations = read_annotations(self.labels_path)
        if self.frame_range is None:
            return annotations
        return annotations.select_frames(self.frame_range)


def is_corpus(path: Path) -> bool:
    """Return whether `path` is a directory of recordings, and not a file or a bag directory."""
    if not path.is_dir():
        return False
    bag_files = list_bag_files(path)
    if not bag_files:
        return True
    if (path / METADATA_FILENAME).exists():
        return False
    # Without metadata.yaml, the files are either separate recordings or the parts of one bag that
    # was never closed. Only `clips.csv` or a label file indicates separate recordings.
    label_paths = [path / INDEX_FILENAME]
    for bag_file in bag_files:
        label_paths.extend(_get_sidecar_paths(get_stem_path(bag_file)))
    return any(label_path.exists() for label_path in label_paths)


def read_corpus(corpus_directory: Path, options: RecordingOptions | None = None) -> list[Clip]:
    """Return the clips (labeled recordings) that `clips.csv` in `corpus_directory` lists.

    Without that file, every recording is a clip in its own group. A group is a set of clips that
    may show the same person, and so must all be in one split: train or validation.
    """
    if not corpus_directory.is_dir():
        raise InputError(f'there is no directory {corpus_directory}')
    options = options or RecordingOptions()
    index_path = corpus_directory / INDEX_FILENAME
    recording_paths_by_name = {
        get_stem_path(path).relative_to(corpus_directory).as_posix(): path
        for path in _find_recordings(corpus_directory)
    }
    if index_path.exists():
        clips = [
            _parse_index_row(row, recording_paths_by_name, options)
            for row in read_table(index_path, ('clip',))
        ]
    else:
        clips = [
            create_clip_from_sidecars(name, recording_path, corpus_directory / name, options)
            for name, recording_path in recording_paths_by_name.items()
        ]
    if not clips:
        raise InputError(
            f'{corpus_directory} contains no bags or videos ({", ".join(VIDEO_SUFFIXES)})'
        )
    clips = _merge_group_variants(clips)
    _check_group_splits(index_path, clips)
    unique_clips = dict.fromkeys(clips)
    return list(unique_clips)


def create_clip_from_sidecars(
    name: str, recording_path: Path, stem_path: Path, options: RecordingOptions
) -> Clip:
    """Return the clip (labeled recording) whose label files are named after `stem_path`.

    `STEM.intervals.csv` has speech as time intervals, and `STEM.csv` has per-frame boxes and
    labels. If both exist, the first gives the labels and the second only the face tracks.
    """
    annotations_path, intervals_path = _get_sidecar_paths(stem_path)
    clip = Clip(name, recording_path, annotations_path, group=name, options=options)
    if intervals_path.is_file():
        tracks_path = annotations_path if annotations_path.is_file() else None
        return replace(clip, labels_path=intervals_path, tracks_path=tracks_path)
    if not annotations_path.is_file():
        raise InputError(
            f'{recording_path} has no labels: there is no {annotations_path} '
            f'or {intervals_path.name}'
        )
    return clip


def get_stem_path(recording_path: Path) -> Path:
    """Return `recording_path` without its suffix, or unchanged if it is a bag directory."""
    return recording_path if recording_path.is_dir() else recording_path.with_suffix('')


def format_location_cells(recording_path: Path, corpus_directory: Path) -> tuple[str, str]:
    """Return (relative path, original path) of a recording, escaped for use as CSV values.

    `clips.csv` stores both paths for a recording outside `corpus_directory`. The relative path
    (column `recording`) stays valid if the corpus and the recording move together. `recording_path`
    itself (column `original`) stays valid if only the corpus moves.
    """
    relative_path = os.path.relpath(recording_path, corpus_directory.resolve())
    # A relative path may start with a character, such as =, that a spreadsheet reads as a formula.
    return escape_formula(_encode_path(relative_path)), _encode_path(str(recording_path))


def _encode_path(path_text: str) -> str:
    """Percent-encode a path that has unprintable characters, or leading or trailing whitespace.

    Such a path would not be read back unchanged from a CSV file.
    """
    if path_text.isprintable() and path_text == path_text.strip():
        return path_text
    return quote(os.fsencode(path_text))


def _get_sidecar_paths(stem_path: Path) -> tuple[Path, Path]:
    """Return the paths of a recording's label files: (per-frame CSV, time-interval CSV)."""
    return Path(f'{stem_path}{_ANNOTATIONS_SUFFIX}'), Path(f'{stem_path}{INTERVALS_SUFFIX}')


def _find_recordings(directory: Path) -> Iterator[Path]:
    """Yield the videos and bags under `directory`, recursively and in sorted order."""
    for path in sorted(directory.iterdir()):
        if is_corpus(path):  # Any other directory is a bag.
            yield from _find_recordings(path)
        elif path.is_dir() or path.suffix.lower() in VIDEO_SUFFIXES or get_storage_suffix(path):
            yield path


def _merge_group_variants(clips: Iterable[Clip]) -> list[Clip]:
    """Return `clips` with one spelling, the first, for each `group` name.

    A group is a set of clips that may show the same person. Names that differ only in case, Unicode
    form, or spaces in place of underscores denote the same group.
    """
    first_spellings: dict[str, str] = {}
    merged_clips = []
    for clip in clips:
        group = first_spellings.setdefault(normalize_name(clip.group), clip.group)
        merged_clips.append(replace(clip, group=group))
    return merged_clips


def _check_group_splits(index_path: Path, clips: Iterable[Clip]) -> None:
    """Raise `InputError` if a group (clips that may show one person) is in train and validation.

    `index_path` is the `clips.csv` file that the error names.
    """
    splits_by_group: dict[str, str] = {}
    for clip in clips:
        group_split = splits_by_group.setdefault(clip.group, clip.split)
        if clip.split != group_split:
            raise InputError(f'{index_path}: group {clip.group!r} is in both train and validation')


def _parse_index_row(
    row: Row, recording_paths_by_name: Mapping[str, Path], options: RecordingOptions
) -> Clip:
    """Return the clip (labeled recording) that a row of the corpus's `clips.csv` describes.

    The `recording` column locates a recording outside the corpus. If it is empty, the clip name is
    looked up in `recording_paths_by_name`, which has the recordings inside the corpus.
    """
    name = row.get_text('clip').replace('\\', '/')
    recording_cell = row.get_text('recording')
    if recording_cell:
        recording_path = _locate_external_recording(row)
    else:
        recording_path = recording_paths_by_name.get(name)
    if recording_path is None or not recording_path.exists():
        raise row.create_error(f'there is no bag or video named {recording_cell or name!r}')
    split = _parse_choice(row, 'split', _SPLIT_CHOICES)
    framing = _parse_choice(row, 'framing', _FRAMING_CHOICES)
    options = replace(options, image_topic=row.get_text('image_topic') or options.image_topic)
    clip = create_clip_from_sidecars(name, recording_path, row.path.parent / name, options)
    return replace(
        clip,
        group=row.get_text('group') or name,
        label_source=row.get_text('labels').lower(),
        split=split,
        framing=framing,
    )


def _parse_choice(row: Row, column: str, choices: Sequence[str]) -> str:
    """Return the lower-case cell, which must be one of `choices`. Empty selects the first."""
    text = row.get_text(column)
    choice = text.lower() or choices[0]
    if choice not in choices:
        raise row.create_error(f'{column} must be {" or ".join(choices)}, not {text!r}')
    return choice


def _locate_external_recording(row: Row) -> Path | None:
    """Return the recording outside the corpus that a `clips.csv` row refers to, or None.

    The `recording` column (relative to the corpus directory) is tried before `original` (the path
    when the row was written). Each is tried literally, and then percent-decoded. If neither exists,
    `_locate_moved_recording` searches the corpus directory and its parent.
    """
    corpus_directory = row.path.parent.resolve()
    for column in ('recording', 'original'):
        path_text = row.get_text(column)
        if not path_text:
            continue
        decoded_path_text = os.fsdecode(unquote_to_bytes(path_text))
        for path in (corpus_directory / path_text, corpus_directory / decoded_path_text):
            if path.exists():
                return path
    return _locate_moved_recording(row.get_text('recording'), corpus_directory)


def _locate_moved_recording(path_text: str, corpus_directory: Path) -> Path | None:
    """Find a recording whose absolute path became invalid when it moved with the corpus.

    Leading components of `path_text` are dropped one by one, and the rest is tried in the corpus
    directory and in its parent. Returns None if `path_text` is relative or nothing matches.
    """
    stale_path = Path(path_text)
    if not stale_path.is_absolute():
        return None
    for tail_index in range(1, len(stale_path.parts)):
        for base_directory in (corpus_directory, corpus_directory.parent):
            path = base_directory.joinpath(*stale_path.parts[tail_index:])
            if path.exists():
                _logger.warning('%s does not exist, so %s is used', path_text, path)
                return path
    return None
