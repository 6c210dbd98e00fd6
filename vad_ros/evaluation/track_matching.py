"""Track the faces in a recording, and match labels to the tracks by position or by id."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from vad_ros.core import Box, Detection, InputError, Reason, Status
from vad_ros.evaluation.detection_source import DetectionSource
from vad_ros.evaluation.replay import TrackingReplay
from vad_ros.faces.face_search import estimate_face_box
from vad_ros.inputs.detections import resolve_box_kind
from vad_ros.recordings.corpus import Clip
from vad_ros.recordings.labels.annotations import Annotations, write_annotations
from vad_ros.recordings.labels.intervals import Intervals, describe_unmatched_names
from vad_ros.recordings.labels.names import resolve_name
from vad_ros.recordings.results import Decision
from vad_ros.recordings.tables import read_leading_cells
from vad_ros.tracking.snapshots import TrackedFrame
from vad_ros.utils.cache import compute_cache_key, compute_code_fingerprint
from vad_ros.utils.filesystem import write_atomically

LabelsByPerson = dict[str, dict[int, bool]]
"""Whether a person is speaking, by person id and frame index."""

_MAX_MATCH_DISTANCE_FACE_HEIGHTS = 1.0  # Between the centers of a tracked and an annotated face.
_ANNOTATION_COLUMNS = {'frame', 'person', 'x1'}  # These identify a table of boxes in our format.


def track_faces(source: DetectionSource) -> Annotations:
    """Return the face boxes of every frame, with the person ids that the detector would assign."""
    tracking = TrackingReplay(source.settings)
    annotations = Annotations()
    for frame_index, tracked_frame in tracking.track_frames(source.read_frames()):
        annotations.boxes[frame_index] = get_face_detections(tracked_frame)
    source.check_inputs(tracking.counters, tracking.detection_skew_s)
    return annotations


def get_face_detections(tracked_frame: TrackedFrame) -> list[Detection]:
    """Return the face box, in camera pixels, of each confirmed track that is currently detected."""
    return [
        Detection(tracked_frame.to_camera_box(track.face), track.person_id)
        for track in tracked_frame.confirmed_tracks
        if track.invalid_reason is not Reason.NOT_DETECTED
    ]


def get_detection_frames(annotations: Annotations, frame_count: int) -> dict[str, list[int]]:
    """Return the frame indices below `frame_count` at which a person has a box, by person id."""
    frames_by_person = defaultdict[str, list[int]](list)
    for frame_index, detections in annotations.boxes.items():
        if frame_index < frame_count:
            for detection in detections:
                frames_by_person[detection.id].append(frame_index)
    return frames_by_person


def fill_detection_gaps(
    detection_frames: Mapping[str, Iterable[int]], frame_rate: float
) -> dict[str, list[int]]:
    """Return each person's sorted frame indices, with gaps of up to one second filled in."""
    visible_frames = {}
    for person_id, frame_indices in detection_frames.items():
        sorted_indices = sorted(frame_indices)
        filled_indices: list[int] = []
        for frame_index, next_index in itertools.pairwise(sorted_indices):
            if next_index - frame_index <= frame_rate:
                filled_indices.extend(range(frame_index, next_index))
            else:
                filled_indices.append(frame_index)
        filled_indices.append(sorted_indices[-1])
        visible_frames[person_id] = filled_indices
    return visible_frames


def assign_annotated_ids(
    decisions: Iterable[Decision], annotations: Annotations
) -> Iterator[Decision]:
    """Replace each decision's person id with that of the nearest annotated face in its frame.

    An annotated face receives at most one decision per frame. Unmatched decisions are dropped.
    """
    decisions_by_frame = itertools.groupby(decisions, key=lambda decision: decision.end_frame)
    for frame_index, frame_decisions in decisions_by_frame:
        annotated_faces = _get_annotated_faces(annotations, frame_index)
        statuses = (decision.status for decision in frame_decisions)
        for person_id, status in _match_statuses(statuses, annotated_faces).items():
            yield Decision(frame_index, replace(status, person_id=person_id))


def _get_annotated_faces(annotations: Annotations, frame_index: int) -> list[Detection]:
    """Return a frame's annotated faces, estimating them if the boxes are person boxes."""
    detections = annotations.boxes.get(frame_index, [])
    if annotations.box_kind == 'face':
        return list(detections)
    return [Detection(estimate_face_box(detection.box), detection.id) for detection in detections]


def _match_statuses(
    statuses: Iterable[Status], annotated_faces: Sequence[Detection]
) -> dict[str, Status]:
    """Assign each status to its nearest annotated face, and return the nearest status by face id.

    A face is omitted if no status is nearer than `_MAX_MATCH_DISTANCE_FACE_HEIGHTS`.
    """
    if not annotated_faces:
        return {}
    matched_statuses = {}
    matched_distances: dict[str, float] = {}
    for status in statuses:
        distance, person_id = min(
            (_compute_face_distance(face.box, status.face), face.id) for face in annotated_faces
        )
        if distance < matched_distances.get(person_id, _MAX_MATCH_DISTANCE_FACE_HEIGHTS):
            matched_distances[person_id] = distance
            matched_statuses[person_id] = status
    return matched_statuses


def _compute_face_distance(annotated_face: Box, tracked_face: Box) -> float:
    """Return the distance between the box centers, divided by the height of `annotated_face`."""
    distance_px = math.dist((annotated_face.x, annotated_face.y), (tracked_face.x, tracked_face.y))
    return distance_px / annotated_face.height


def match_labels_by_id(
    labels_path: Path, labels: LabelsByPerson, person_ids: Sequence[str]
) -> LabelsByPerson:
    """Return `labels` keyed by the recording's `person_ids`, whose spelling may differ.

    Raise `InputError` if a name matches no id, or if two names match the same id.
    """
    unmatched_names = [name for name in labels if not resolve_name(name, person_ids)]
    if unmatched_names:
        raise InputError(describe_unmatched_names(labels_path, unmatched_names, person_ids))
    labels_by_id = {
        resolve_name(name, person_ids) or name: frame_labels
        for name, frame_labels in labels.items()
    }
    if len(labels_by_id) < len(labels):
        raise InputError(
            f'{labels_path} has conflicting labels for one person, under two spellings of the name'
        )
    return labels_by_id


def ensure_face_annotations(clip: Clip, cache_directory: Path) -> Clip:
    """Return a clip whose `labels_path` is a CSV file of face boxes and labels, for training.

    If `clip` has no such file, one is generated, tracking the faces if necessary, and is stored in
    `cache_directory`.
    """
    if _has_face_annotations(clip):
        return clip
    cache_key = compute_cache_key(
        *compute_code_fingerprint(__name__),
        clip.recording_path,
        clip.labels_path,
        clip.boxes_path,
        clip.tracks_path,
        clip.box_kind,
        clip.options,
    )
    table_path = cache_directory / f'{cache_key}.csv'
    if not table_path.exists():
        with write_atomically(table_path) as temporary_path:
            write_annotations(temporary_path, _build_face_annotations(clip))
    return replace(clip, labels_path=table_path, boxes_path=None, tracks_path=None, box_kind='')


def _has_face_annotations(clip: Clip) -> bool:
    """Return whether the clip's only boxes are face boxes in a CSV with `_ANNOTATION_COLUMNS`."""
    if not clip.labels_path.is_file():
        return False
    if not _ANNOTATION_COLUMNS.issubset(read_leading_cells(clip.labels_path)):
        return False
    if clip.boxes_path or clip.tracks_path:
        return False
    return resolve_box_kind('labels', clip.box_kind) == 'face'


def _build_face_annotations(clip: Clip) -> Annotations:
    """Return the clip's face boxes, tracking them if necessary, with their per-frame labels.

    Labels in seconds (`Intervals`) apply to the frames in which the person is visible.
    """
    recording = clip.open_recording()
    ground_truth = clip.read_labels(recording)
    boxes = clip.read_external_boxes()
    if boxes is None and isinstance(ground_truth, Annotations) and ground_truth.boxes:
        boxes = ground_truth
    if boxes is None or boxes.box_kind != 'face':
        boxes = track_faces(DetectionSource(recording, clip.options.settings, boxes))

    detection_frames = get_detection_frames(boxes, len(recording.stamps))
    if isinstance(ground_truth, Intervals):
        visible_frames = fill_detection_gaps(detection_frames, recording.frame_rate)
        labels = ground_truth.to_frame_labels(recording.get_frame_times_s(), visible_frames)
    else:
        labels = match_labels_by_id(clip.labels_path, ground_truth.labels, list(detection_frames))
    return replace(boxes, labels=labels)
