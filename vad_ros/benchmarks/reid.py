"""Re-identification accuracy: ids kept across an absence, and false matches between people."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from vad_ros.benchmarks.tables import Table
from vad_ros.benchmarks.video_perturbations import (
    convert_to_person_boxes,
    get_boxes,
    get_image_size,
)
from vad_ros.core import SECOND, Detection, Detections, Frame, Reason, Settings
from vad_ros.evaluation.replay import TrackingReplay
from vad_ros.model.bundle import load_model
from vad_ros.recordings.corpus import Clip
from vad_ros.recordings.recording import RecordedFrame, read_annotated_frames
from vad_ros.tracking.appearance import compute_descriptor, compute_distances
from vad_ros.tracking.reid import (
    DESCRIPTOR_INTERVAL_NS,
    MAX_DESCRIPTOR_COUNT,
    MAX_MATCH_DISTANCE,
    REID_WINDOW_NS,
)
from vad_ros.tracking.snapshots import TrackSnapshot
from vad_ros.utils.parallel import run_in_parallel

_DEPARTURE_STAMP = 2 * SECOND
_RETURN_STAMP = 7 * SECOND
_CHECK_START_STAMP = 8 * SECOND  # Ids are compared from here, once re-identification is complete.
_CHECK_END_STAMP = _CHECK_START_STAMP + SECOND // 2
_MIN_FACE_OVERLAP = 0.6  # Intersection over minimum, between a tracked and an annotated face.


class _Appearance(NamedTuple):
    """The appearance descriptors of one person in one clip, by ascending stamp."""

    clip: Clip
    descriptors_by_stamp: dict[int, np.ndarray]


def generate_reid_tables(
    corpus: Sequence[Clip], settings: Settings, *, job_count: int
) -> Iterator[Table]:
    """Yield the re-identification table, over the corpus subdirectories with a multi-person clip.

    Subdirectories (sources) that the model's manifest lists as `busy`, meaning that mouths are
    mostly occluded, are excluded.
    """
    sources = {clip.source for clip in corpus if len(clip.read_annotations().labels) > 1}
    sources -= set(load_model(settings.model).manifest['training'].get('busy', ()))
    clips = [clip for clip in corpus if clip.source in sources]
    yield build_reid_table(clips, settings, job_count)


def build_reid_table(clips: Sequence[Clip], settings: Settings, job_count: int) -> Table:
    """Return re-identification results: one row for upper-body clips, and one for close-ups.

    A row counts the people who keep their id after a simulated absence, and the ordered pairs of
    different people in which the second would get the id of the first. A row is omitted if nobody
    was tracked both before and after the absence.
    """
    clips_by_row = {
        'Head and shoulders': [clip for clip in clips if clip.framing == 'upper_body'],
        'Close-ups': [clip for clip in clips if clip.framing != 'upper_body'],
    }
    rows = []
    for row_name, row_clips in clips_by_row.items():
        retention_tasks = [partial(_check_id_retention, clip, settings) for clip in row_clips]
        retention_results = run_in_parallel(f'{row_name}, absence', job_count, retention_tasks)
        id_kept_flags = list(itertools.chain.from_iterable(retention_results))

        appearance_tasks = [partial(_extract_appearances, clip, settings) for clip in row_clips]
        appearance_results = run_in_parallel(f'{row_name}, appearance', job_count, appearance_tasks)
        appearances = itertools.chain.from_iterable(appearance_results)
        false_match_flags = [
            _is_match(departed, arriving)
            for departed, arriving in itertools.permutations(appearances, 2)
            if _are_different_people(departed, arriving)
        ]
        if id_kept_flags:
            rows.append(
                {
                    'Ids': row_name,
                    'Kept after 5 s away': _format_true_count(id_kept_flags),
                    'Pairs in which a stranger inherits': _format_true_count(false_match_flags),
                }
            )
    return rows


def _format_true_count(outcomes: Sequence[bool]) -> str:
    return f'{outcomes.count(True)} of {len(outcomes)}'


def _simulate_absence(recording: Iterable[RecordedFrame]) -> Iterator[RecordedFrame]:
    """Remove everyone from the video between `_DEPARTURE_STAMP` and `_RETURN_STAMP`.

    The other frames have person boxes without ids, so that the tracker must assign its own.
    """
    for recorded_frame in convert_to_person_boxes(recording):
        frame = recorded_frame.frame
        detections = [Detection(box) for box in get_boxes(recorded_frame)]
        if _DEPARTURE_STAMP <= frame.stamp < _RETURN_STAMP:
            # Downscaling to 2x2 pixels and back removes the people, but keeps the overall colors.
            background = cv2.resize(cv2.resize(frame.pixels, (2, 2)), get_image_size(frame.pixels))
            frame = Frame(frame.stamp, background)
            detections = []
        yield RecordedFrame(recorded_frame.frame_index, frame, Detections(frame.stamp, detections))


def _check_id_retention(clip: Clip, settings: Settings) -> list[bool]:
    """Simulate an absence of everyone in `clip`, and return whether each person kept their id.

    Only people who are tracked both before and after the absence have an element, in arbitrary
    order.
    """
    annotations = clip.read_annotations()
    recorded_frames = _simulate_absence(read_annotated_frames(clip.open_recording(), annotations))
    # Both map an annotated person id to the id that the tracker assigned.
    ids_before: dict[str, str] = {}
    ids_after: dict[str, str] = {}
    for frame_index, tracked_frame in TrackingReplay(settings).track_frames(recorded_frames):
        if tracked_frame.stamp > _CHECK_END_STAMP:
            break
        annotated_faces = annotations.boxes.get(frame_index, ())
        if tracked_frame.stamp < _DEPARTURE_STAMP:
            ids_before.update(_match_track_ids(annotated_faces, tracked_frame.tracks))
        elif tracked_frame.stamp >= _CHECK_START_STAMP:
            ids_after.update(_match_track_ids(annotated_faces, tracked_frame.tracks))
    common_ids = ids_before.keys() & ids_after.keys()
    return [ids_before[annotated_id] == ids_after[annotated_id] for annotated_id in common_ids]


def _match_track_ids(
    annotated_faces: Iterable[Detection], tracks: Sequence[TrackSnapshot]
) -> dict[str, str]:
    """Map each annotated id to the `person_id` of a valid track whose face overlaps it."""
    track_ids = {}
    for annotated_face, track in itertools.product(annotated_faces, tracks):
        if track.invalid_reason is not Reason.NONE:
            continue
        if track.face.intersection_over_minimum(annotated_face.box) > _MIN_FACE_OVERLAP:
            track_ids[annotated_face.id] = track.person_id
    return track_ids


def _extract_appearances(clip: Clip, settings: Settings) -> list[_Appearance]:
    """Return each person's appearance descriptors, one per face detection, from the clip's start.

    Extraction stops after `MAX_DESCRIPTOR_COUNT * DESCRIPTOR_INTERVAL_NS`, the time in which the
    tracker collects a full set of descriptors.
    """
    annotated_frames = read_annotated_frames(clip.open_recording(), clip.read_annotations())
    recorded_frames = convert_to_person_boxes(annotated_frames)
    descriptors_by_person = defaultdict[str, dict[int, np.ndarray]](dict)
    for _, tracked_frame in TrackingReplay(settings).track_frames(recorded_frames):
        stamp = tracked_frame.stamp
        if stamp > MAX_DESCRIPTOR_COUNT * DESCRIPTOR_INTERVAL_NS:
            break
        for track in tracked_frame.tracks:
            if track.invalid_reason is Reason.NONE and track.face_detection_stamp == stamp:
                descriptor = compute_descriptor(tracked_frame.frame, track.face)
                descriptors_by_person[track.person_id][stamp] = descriptor
    return [_Appearance(clip, descriptors) for descriptors in descriptors_by_person.values()]


def _are_different_people(first: _Appearance, second: _Appearance) -> bool:
    """Return whether the two are certainly different people.

    Within one clip, they must be visible at the same time. Across clips, they must be in different
    corpus groups, since the clips of one group may show the same person.
    """
    if first.clip == second.clip:
        return not first.descriptors_by_stamp.keys().isdisjoint(second.descriptors_by_stamp)
    return first.clip.group != second.clip.group


def _is_match(departed: _Appearance, arriving: _Appearance) -> bool:
    """Return whether re-identification would give `arriving` the id of `departed`.

    Only the descriptors within `REID_WINDOW_NS` of the arrival count. The tracker's position
    penalty is left out, which is the worst case: both people are at the same position.
    """
    departed_descriptors = np.array(list(departed.descriptors_by_stamp.values()))
    window_end_stamp = min(arriving.descriptors_by_stamp) + REID_WINDOW_NS
    return any(
        compute_distances(departed_descriptors, descriptor).total.min() < MAX_MATCH_DISTANCE
        for stamp, descriptor in arriving.descriptors_by_stamp.items()
        if stamp < window_end_stamp
    )
