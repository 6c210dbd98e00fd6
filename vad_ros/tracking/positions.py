"""Estimates the direction, distance and facing probability of each tracked face."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vad_ros.core import Box, Reason
from vad_ros.core.camera import Camera, Depth
from vad_ros.faces.position import FACE_HEIGHT_M, FacePosition
from vad_ros.tracking.snapshots import TrackedFrame

_FACE_VISIBLE_REASONS = (Reason.NONE, Reason.TOO_SMALL)


class _FaceRays(NamedTuple):
    """The unit vector toward the center of a face, and the angle from its top to its chin."""

    direction: tuple[float, float, float]
    angular_height_rad: float


_UNKNOWN_RAYS = _FaceRays((0.0, 0.0, 0.0), 0.0)


def estimate_positions(
    tracked_frame: TrackedFrame, camera: Camera | None, depth: Depth | None
) -> list[FacePosition]:
    """Return the position of each track's face, in the order of `tracked_frame.tracks`.

    `camera` is the calibration, without which the directions are zeros. The distance comes from
    `depth` where that is valid, and otherwise from the face's angular height. The distance and the
    facing probability are NaN without a tracked, visible face.
    """
    image_bounds = tracked_frame.to_camera_box(tracked_frame.frame.bounds)
    faces = [tracked_frame.to_camera_box(track.face) for track in tracked_frame.tracks]
    if camera is not None and faces:
        face_rays = _compute_face_rays(camera, image_bounds, faces, tracked_frame.quarter_turns)
    else:
        face_rays = [_UNKNOWN_RAYS] * len(faces)

    positions = []
    for track, face, rays in zip(tracked_frame.tracks, faces, face_rays, strict=True):
        facing_probability = math.nan
        distance_m = math.nan
        if track.has_tracked_face and track.invalid_reason in _FACE_VISIBLE_REASONS:
            facing_probability = track.head_pose.compute_facing_probability(tracked_frame.stamp)
            depth_m = math.nan if depth is None else depth.get_face_depth(image_bounds, face)
            distance_m = _estimate_distance(rays, depth_m, track.head_pose.box_scale)
        positions.append(FacePosition(rays.direction, facing_probability, distance_m))
    return positions


def _compute_face_rays(
    camera: Camera, image_bounds: Box, faces: Sequence[Box], quarter_turns: int
) -> list[_FaceRays]:
    """Return the direction and the angular height of each face, using the calibration `camera`.

    `faces` are boxes in the camera's unrotated image. If the image needs an odd number of
    `quarter_turns` to be upright, a face's height lies along the x axis.
    """
    is_sideways = quarter_turns % 2 == 1
    points = []
    for face in faces:
        if is_sideways:
            points += [(face.x, face.y), (face.x1, face.y), (face.x2, face.y)]
        else:
            points += [(face.x, face.y), (face.x, face.y1), (face.x, face.y2)]
    rays = np.nan_to_num(camera.compute_rays(image_bounds, np.array(points)))
    # The chord between two unit vectors approximates the small angle between them.
    return [
        _FaceRays(tuple(center_ray), math.dist(top_ray, chin_ray))
        for center_ray, top_ray, chin_ray in rays.reshape(-1, 3, 3).tolist()
    ]


def _estimate_distance(rays: _FaceRays, depth_m: float, box_scale: float) -> float:
    """Return the distance to a face in meters, from its depth or else its angular height.

    `depth_m` is NaN if not measured. `box_scale` is the face detector's box height, to which
    `FACE_HEIGHT_M` refers, divided by the tracked box height. Returns NaN if both the depth and the
    angular height are unknown.
    """
    if not math.isnan(depth_m):
        _, _, direction_z = rays.direction
        # Without a calibration, the face is assumed to be on the optical axis.
        return depth_m if direction_z == 0 else depth_m / direction_z
    if rays.angular_height_rad == 0:
        return math.nan
    return FACE_HEIGHT_M / (rays.angular_height_rad * box_scale)
