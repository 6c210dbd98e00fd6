"""Detects when one person's body interferes with the body cue of another."""

import math

from vad_ros.core import Box

# A face that is this many times as tall as another is nearer to the camera.
FOREGROUND_HEIGHT_RATIO = 1.25

_BODY_HALF_WIDTH_FACE_HEIGHTS = 1.1
_MIN_PASSING_DISPLACEMENT_FACE_HEIGHTS = 0.6  # Per window.
_NEIGHBORHOOD_SIZE_FACE_HEIGHTS = 4
_MAX_FACE_COVERAGE = 0.4


def is_occluding(other_faces: tuple[Box, Box], target_faces: tuple[Box, Box]) -> bool:
    """Return whether another person's body covers the target's face or passes close to it.

    Each argument is one person's (start, end) face boxes for the same time interval. The other
    person's body is modeled as a rectangle that extends downward from the top of the face, and
    spans both the start and end positions.
    """
    other_start, other_end = other_faces
    target_start, target_end = target_faces
    half_width_px = _BODY_HALF_WIDTH_FACE_HEIGHTS * other_end.height
    swept_body = Box(
        min(other_start.x, other_end.x) - half_width_px,
        min(other_start.y1, other_end.y1),
        max(other_start.x, other_end.x) + half_width_px,
        math.inf,
    )

    # Camera motion moves both faces equally, so only the relative displacement counts.
    relative_displacement_px = math.hypot(
        other_end.x - other_start.x - target_end.x + target_start.x,
        other_end.y - other_start.y - target_end.y + target_start.y,
    )
    if relative_displacement_px > _MIN_PASSING_DISPLACEMENT_FACE_HEIGHTS * other_end.height:
        side_px = _NEIGHBORHOOD_SIZE_FACE_HEIGHTS * target_end.height
        neighborhood = Box.from_center(target_end.x, target_end.y, side_px, side_px)
        return swept_body.intersection_over_minimum(neighborhood) > 0

    is_in_front = other_end.height > FOREGROUND_HEIGHT_RATIO * target_end.height
    return is_in_front and swept_body.intersection_over_minimum(target_end) > _MAX_FACE_COVERAGE
