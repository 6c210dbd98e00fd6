"""Per-frame speech labels of a clip, and queries on them."""

from collections.abc import Mapping

from vad_ros.recordings.corpus import Clip
from vad_ros.training.cross_validation import UNLABELED

Labels = Mapping[str, Mapping[int, bool]]
"""Maps each `person_id`, and then each labeled frame index, to whether that person is speaking."""


def get_label(labels: Labels, person_id: str, frame_index: int) -> int:
    """Return 1 for speaking, 0 for silent, or `UNLABELED`."""
    return int(labels.get(person_id, {}).get(frame_index, UNLABELED))


def flatten_labels(labels: Labels) -> list[bool]:
    """Return the labels of all people and frames in one list."""
    return [label for person_labels in labels.values() for label in person_labels.values()]


def list_labeled_frames(labels: Labels) -> list[int]:
    """Return the sorted frame indices of all labels. A frame appears once per labeled person."""
    return sorted(frame_index for person_labels in labels.values() for frame_index in person_labels)


def is_conversation(labels: Labels) -> bool:
    """Return whether several people are labeled and at least one of them speaks."""
    labeled_person_count = sum(1 for person_labels in labels.values() if person_labels)
    return labeled_person_count > 1 and any(flatten_labels(labels))


def is_assumed_silent(clip: Clip) -> bool:
    """Return whether the clip's labels assume that nobody speaks, as in a sign language video."""
    return clip.label_source == 'assumed_silent'


def get_source_key(clip: Clip) -> str:
    """Return the clip's directory in the corpus as a manifest key: '.' for the corpus root."""
    return clip.source or '.'
