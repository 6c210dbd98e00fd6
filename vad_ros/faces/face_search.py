"""Searches for one face: inside a person box, or at the position where it is tracked."""

from collections.abc import Iterable, Sequence

from vad_ros.core import Box, Frame
from vad_ros.faces.detectors import FaceDetection, FaceDetector
from vad_ros.faces.face_tracker import FACE_SEARCH_INTERVAL_NS, FaceTracker

# The roll at which tilted faces are searched for. The detectors tolerate about half of it.
TILTED_SEARCH_ROLL_RAD = 0.7

_FACE_REGION_INPUT_SIZE_PX = 64
_HEAD_REGION_INPUT_SIZE_PX = 160

_MIN_REDETECTION_SCORE = 0.5  # For a tracked face, at its tracked position.
_MIN_RECOVERY_SCORE = 0.55  # For a tracked face, anywhere in the head region.
_MIN_NEW_FACE_SCORE = 0.65
_MIN_NEW_TILTED_FACE_SCORE = 0.8
_UPRIGHT_EARLY_EXIT_SCORE = 0.7  # An upright face with this score ends the search over rolls.

_ROLL_STEP_RAD = 0.35
_MAX_ROLL_RAD = 1.1
_SCORE_PENALTY_PER_RAD = 0.1

_HEAD_REGION_MARGIN_BOX_WIDTHS = 0.1
_HEAD_REGION_HEIGHT_BOX_WIDTHS = 1.1
_MIN_HEAD_REGION_OVERLAP = 0.6
_MIN_FACE_HEIGHT_FRACTION = 0.1  # Of the shorter side of the person box.
_MAX_ASSIGNED_FACE_OVERLAP = 0.5

_FACE_HEIGHT_PER_BOX_WIDTH = 0.36
_MAX_FACE_HEIGHT_PER_BOX_HEIGHT = 0.5
_FACE_CENTER_OFFSET_FACE_HEIGHTS = 0.75  # Below the top of the person box.
_FACE_ASPECT_RATIO = 0.75


def estimate_face_box(person_box: Box) -> Box:
    """Return the expected face box of an upright person, based on the shoulder width."""
    height = min(
        _FACE_HEIGHT_PER_BOX_WIDTH * person_box.width,
        _MAX_FACE_HEIGHT_PER_BOX_HEIGHT * person_box.height,
    )
    center_y = person_box.y1 + _FACE_CENTER_OFFSET_FACE_HEIGHTS * height
    return Box.from_center(person_box.x, center_y, _FACE_ASPECT_RATIO * height, height)


def detect_faces_near_box(
    face_detector: FaceDetector, frame: Frame, face_box: Box, roll: float
) -> list[FaceDetection]:
    """Return the faces in a square of two face heights that is centered on `face_box`."""
    side_px = 2 * face_box.height
    region = Box.from_center(face_box.x, face_box.y, side_px, side_px)
    return face_detector.detect_faces(
        frame, region, _FACE_REGION_INPUT_SIZE_PX, _MIN_REDETECTION_SCORE, roll
    )


def redetect_face(
    face_detector: FaceDetector, frame: Frame, face_tracker: FaceTracker
) -> FaceDetection | None:
    """Detect a tracked face at its tracked position, and update `face_tracker.roll`.

    The detectors' landmarks barely rotate with the face, so the roll is estimated by trying the
    current roll and its two neighbors and taking the best score. Returns None, and leaves the roll
    unchanged, if no face is detected.
    """
    candidates = []
    for roll_offset in (0.0, -_ROLL_STEP_RAD, _ROLL_STEP_RAD):
        roll = round(face_tracker.roll + roll_offset, 2)
        if abs(roll) >= _MAX_ROLL_RAD:
            continue
        faces = detect_faces_near_box(face_detector, frame, face_tracker.box, roll)
        face = _select_nearest_face(faces, face_tracker.box)
        if face is None:
            continue
        candidates.append(face)
        if roll == 0 and face.score >= _UPRIGHT_EARLY_EXIT_SCORE:
            break

    if not candidates:
        return None
    best_face = max(candidates, key=_compute_penalized_score)
    face_tracker.roll = best_face.roll
    return best_face


def detect_face_in_person_box(
    face_detector: FaceDetector,
    frame: Frame,
    person_box: Box,
    face_tracker: FaceTracker | None,
    assigned_faces: Sequence[Box],
) -> FaceDetection | None:
    """Return the face that belongs to `person_box`, or None, and update `face_tracker.roll`.

    Without a `face_tracker`, the head region is searched upright and then tilted. With one, the
    tracked position is searched first. `assigned_faces` are the faces of other tracks, which are
    never returned.
    """
    head_region = _compute_head_region(person_box)
    min_height_px = _MIN_FACE_HEIGHT_FRACTION * min(person_box.width, person_box.height)

    def is_plausible(face: FaceDetection) -> bool:
        return (
            face.box.intersection_over_minimum(head_region) > _MIN_HEAD_REGION_OVERLAP
            and face.box.height > min_height_px
            and not _is_assigned(face.box, assigned_faces)
        )

    def search_head_region(min_score: float, roll: float) -> FaceDetection | None:
        faces = face_detector.detect_faces(
            frame, head_region, _HEAD_REGION_INPUT_SIZE_PX, min_score, roll
        )
        return _select_nearest_face(filter(is_plausible, faces), estimate_face_box(person_box))

    if face_tracker is None:
        face = search_head_region(_MIN_NEW_FACE_SCORE, roll=0.0)
        if face is None:
            face = search_head_region(_MIN_NEW_TILTED_FACE_SCORE, _select_tilted_roll(frame.stamp))
        return face

    face = redetect_face(face_detector, frame, face_tracker)
    if face is not None and is_plausible(face):
        return face
    face = search_head_region(_MIN_RECOVERY_SCORE, roll=0.0)
    if face is not None:
        face_tracker.roll = face.roll
    return face


def _compute_head_region(person_box: Box) -> Box:
    """Return the top part of `person_box`, with a margin above and at both sides."""
    margin_px = _HEAD_REGION_MARGIN_BOX_WIDTHS * person_box.width
    height_px = min(person_box.height, _HEAD_REGION_HEIGHT_BOX_WIDTHS * person_box.width)
    return Box(
        person_box.x1 - margin_px,
        person_box.y1 - margin_px,
        person_box.x2 + margin_px,
        person_box.y1 + height_px,
    )


def _is_assigned(face_box: Box, assigned_faces: Sequence[Box]) -> bool:
    """Return whether `face_box` overlaps another track's face by > `_MAX_ASSIGNED_FACE_OVERLAP`."""
    return any(
        face_box.intersection_over_minimum(assigned_face) > _MAX_ASSIGNED_FACE_OVERLAP
        for assigned_face in assigned_faces
    )


def _select_tilted_roll(stamp: int) -> float:
    """Return the roll in radians for a tilted-face search at `stamp`.

    The sign alternates between search intervals, so successive searches cover both directions.
    """
    interval_index = stamp // FACE_SEARCH_INTERVAL_NS
    return TILTED_SEARCH_ROLL_RAD if interval_index % 2 == 1 else -TILTED_SEARCH_ROLL_RAD


def _compute_penalized_score(face: FaceDetection) -> float:
    """Return the detection score minus a penalty for roll, so that near ties favor upright."""
    return face.score - _SCORE_PENALTY_PER_RAD * abs(face.roll)


def _select_nearest_face(faces: Iterable[FaceDetection], target: Box) -> FaceDetection | None:
    """Return the face whose top center is nearest to that of `target`, or None if there is none.

    The metric is the L1 distance, with the vertical offset weighted twice.
    """

    def compute_distance(face: FaceDetection) -> float:
        return abs(face.box.x - target.x) + 2 * abs(face.box.y1 - target.y1)

    return min(faces, key=compute_distance, default=None)
