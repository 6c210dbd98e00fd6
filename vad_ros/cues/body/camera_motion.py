"""Estimate the camera's own motion by tracking corner points in the background."""

import weakref
from collections.abc import Sequence

import cv2
import numpy as np

from vad_ros.core import Box, Frame

# Motion is estimated on thumbnails, and all pixel distances below are thumbnail pixels.
_MAX_THUMBNAIL_SIDE_PX = 320
_MAX_POINT_COUNT = 60
_MIN_POINT_COUNT = 10
_MIN_CORNER_QUALITY = 0.01  # Relative to the strongest corner.
_MIN_POINT_SPACING_PX = 8
_TRACKING_WINDOW_SIZE_PX = (15, 15)
_STATIC_DISPLACEMENT_PX = 0.15  # Compensating for less would add more noise than it removes.
_RANSAC_THRESHOLD_PX = 0.7
_MIN_INLIER_FRACTION = 0.4

_thumbnail_cache: weakref.WeakKeyDictionary[Frame, np.ndarray] = weakref.WeakKeyDictionary()


def estimate_camera_motions(
    frames: Sequence[Frame], body_boxes: Sequence[Box]
) -> list[np.ndarray] | None:
    """Return, for each frame, the 2x3 similarity that maps the last frame's background into it.

    `body_boxes` are in the last frame, and are excluded from the background. The result is `None`
    if the camera was static, or if too little background is visible to estimate its motion.
    """
    bounds = frames[-1].bounds
    scale = min(1.0, _MAX_THUMBNAIL_SIDE_PX / max(bounds.width, bounds.height))
    thumbnail_size = (max(round(bounds.width * scale), 1), max(round(bounds.height * scale), 1))
    last_thumbnail = _get_thumbnail(frames[-1], thumbnail_size)
    points = _detect_background_points(
        last_thumbnail, [box.scale(scale, scale) for box in body_boxes]
    )
    if points is None or _is_camera_static(frames, last_thumbnail, points):
        return None

    # Go back in time, so that each frame's motion is the initial guess for the frame before it.
    motions: list[np.ndarray] = [np.eye(2, 3)]
    for frame in reversed(frames[:-1]):
        initial_points = cv2.transform(points, motions[-1])
        source_points, target_points = _track_points(last_thumbnail, frame, points, initial_points)
        motion = _fit_similarity(source_points, target_points)
        if motion is None:
            return None
        motions.append(motion)
    # Only the translation column depends on the thumbnail's scale.
    return [motion / (1, 1, scale) for motion in reversed(motions)]


def _detect_background_points(
    thumbnail: np.ndarray, body_boxes: Sequence[Box]
) -> np.ndarray | None:
    """Return N x 1 x 2 corner points outside `body_boxes`, or `None` if N < `_MIN_POINT_COUNT`."""
    background_mask = np.full(thumbnail.shape, 255, np.uint8)
    for box in body_boxes:
        x1, y1, x2, _ = box.round_corners()
        # The lower body moves too, so mask the box down to the bottom of the image.
        background_mask[max(y1, 0) :, max(x1, 0) : max(x2, 0)] = 0
    points = cv2.goodFeaturesToTrack(
        thumbnail,
        _MAX_POINT_COUNT,
        _MIN_CORNER_QUALITY,
        _MIN_POINT_SPACING_PX,
        mask=background_mask,
    )
    if points is None or len(points) < _MIN_POINT_COUNT:
        return None
    return points


def _is_camera_static(
    frames: Sequence[Frame], last_thumbnail: np.ndarray, points: np.ndarray
) -> bool:
    """Return whether the median shift of the background is below `_STATIC_DISPLACEMENT_PX`.

    `points` are tracked from `last_thumbnail` into only two of `frames`: the first, and the one at
    two thirds. A static camera is the common case, and this test costs a fifth as much as tracking
    every frame.
    """
    for frame in (frames[0], frames[(2 * len(frames)) // 3 - 1]):
        source_points, target_points = _track_points(last_thumbnail, frame, points, points)
        if _compute_median_displacement(source_points, target_points) >= _STATIC_DISPLACEMENT_PX:
            return False
    return True


def _track_points(
    last_thumbnail: np.ndarray, frame: Frame, points: np.ndarray, initial_points: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Track `points` from `last_thumbnail` into `frame`, starting the search at `initial_points`.

    `last_thumbnail` shows the sequence's newest frame, and all points are in thumbnail pixels.
    Return the points that were tracked successfully, and their positions in `frame`'s thumbnail.
    """
    height, width = last_thumbnail.shape[:2]
    target_points, statuses, _ = cv2.calcOpticalFlowPyrLK(
        last_thumbnail,
        _get_thumbnail(frame, (width, height)),
        points,
        initial_points.copy(),
        winSize=_TRACKING_WINDOW_SIZE_PX,
        flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
    )
    is_tracked = statuses.ravel() == 1
    return points[is_tracked], target_points[is_tracked]


def _fit_similarity(source_points: np.ndarray, target_points: np.ndarray) -> np.ndarray | None:
    """Return the 2x3 similarity transform from `source_points` to `target_points`.

    The result is `None` if the inliers are below `_MIN_POINT_COUNT` or `_MIN_INLIER_FRACTION`.
    """
    if len(source_points) < _MIN_POINT_COUNT:
        return None
    motion, inlier_mask = cv2.estimateAffinePartial2D(
        source_points, target_points, ransacReprojThreshold=_RANSAC_THRESHOLD_PX
    )
    min_inlier_count = max(_MIN_POINT_COUNT, _MIN_INLIER_FRACTION * len(source_points))
    if motion is None or np.count_nonzero(inlier_mask) < min_inlier_count:
        return None
    return motion


def _compute_median_displacement(source_points: np.ndarray, target_points: np.ndarray) -> float:
    """Return the median Chebyshev distance between matched points, or 0 if there are none."""
    if not len(source_points):
        return 0.0
    return float(np.median(np.abs(target_points - source_points).max(axis=-1)))


def _get_thumbnail(frame: Frame, size: tuple[int, int]) -> np.ndarray:
    """Return `frame` in grayscale at `size` (width, height). A cache hit ignores `size`."""
    if frame not in _thumbnail_cache:
        width, height = size
        # A bilinear resize to twice the size keeps the area filter cheap on a large frame.
        double_size_image = frame.to_gray(cv2.resize(frame.pixels, (2 * width, 2 * height)))
        _thumbnail_cache[frame] = cv2.resize(double_size_image, size, interpolation=cv2.INTER_AREA)
    return _thumbnail_cache[frame]
