"""Keeps a stable box on a face between detections that may be sparse, noisy and late."""

import math
from typing import NamedTuple

from vad_ros.core import MILLISECOND, SECOND, Box, compute_ema_alpha

FACE_SEARCH_INTERVAL_NS = 300 * MILLISECOND

_TRAJECTORY_DURATION_NS = 2 * SECOND
_POSITION_TIME_CONSTANT_NS = 150 * MILLISECOND
_SIZE_TIME_CONSTANT_NS = 400 * MILLISECOND
# A detection with a smaller error confirms the tracked box.
_MAX_CONFIRMING_ERROR_FACE_HEIGHTS = 0.1
# A detection with a larger error replaces the tracked box without smoothing.
_MAX_SMOOTHED_ERROR_FACE_HEIGHTS = 0.4
_MAX_STATIONARY_DISPLACEMENT_FACE_HEIGHTS = 0.25


class TrajectoryPoint(NamedTuple):
    """The cumulative displacement of a head at `stamp`, in pixels."""

    stamp: int
    x: float
    y: float


class FaceTrajectory(NamedTuple):
    """An immutable, non-empty history of a head's cumulative displacement, oldest first."""

    points: tuple[TrajectoryPoint, ...]

    def add_displacement(self, stamp: int, dx: float, dy: float) -> 'FaceTrajectory':
        """Return a copy with a new point at `stamp`, (`dx`, `dy`) pixels from the newest point.

        Points older than `_TRAJECTORY_DURATION_NS` are dropped.
        """
        newest = self.points[-1]
        points = (*self.points, TrajectoryPoint(stamp, newest.x + dx, newest.y + dy))
        first_index = 0
        while points[first_index].stamp < stamp - _TRAJECTORY_DURATION_NS:
            first_index += 1
        return FaceTrajectory(points[first_index:])

    def compute_displacement_since(self, stamp: int) -> tuple[float, float]:
        """Return the displacement (dx, dy) in pixels from `stamp` to the newest point."""
        newest = self.points[-1]
        if stamp >= newest.stamp:
            return 0.0, 0.0
        x, y = self._interpolate_position(stamp)
        return newest.x - x, newest.y - y

    def _interpolate_position(self, stamp: int) -> tuple[float, float]:
        """Return the cumulative displacement (x, y) in pixels at `stamp`, interpolated linearly.

        A `stamp` outside the range of `points` gives the nearest end point.
        """
        later = self.points[-1]
        for earlier in reversed(self.points):
            if earlier.stamp <= stamp:
                fraction = (stamp - earlier.stamp) / max(later.stamp - earlier.stamp, 1)
                x = earlier.x + fraction * (later.x - earlier.x)
                y = earlier.y + fraction * (later.y - earlier.y)
                return x, y
            later = earlier
        oldest = self.points[0]
        return oldest.x, oldest.y


class FaceTracker:
    """A face box that moves with the estimated head motion and is corrected by detections.

    A late detection is first moved by the head's displacement since its stamp, so that it removes
    drift without pulling the box back to an earlier position.

    Attributes:
        box: The current face box.
        roll: The roll of the face, in radians clockwise.
        last_detection_stamp: The stamp of the newest detection.
        trajectory: The recent displacement of the head.
    """

    def __init__(self, stamp: int, box: Box, roll: float = 0.0) -> None:
        """Start tracking the face detected in `box` at `stamp`. `roll` is in radians clockwise."""
        self.box = box
        self.roll = roll
        self.last_detection_stamp = stamp
        self.trajectory = FaceTrajectory((TrajectoryPoint(stamp, 0.0, 0.0),))
        self._is_confirmed = False  # Whether the newest detection agreed closely with `box`.

    def apply_motion(self, stamp: int, dx: float, dy: float) -> None:
        """Move `box` by the head's displacement since the previous call, and extend `trajectory`.

        `dx` and `dy` are in pixels.
        """
        self.box = self.box.translate(dx, dy)
        self.trajectory = self.trajectory.add_displacement(stamp, dx, dy)

    def apply_detection(self, stamp: int, detected_box: Box) -> None:
        """Correct `box` with a face that was detected in the possibly earlier frame at `stamp`.

        The detection is first moved by the head's motion since `stamp`. It replaces `box` if they
        differ by more than `_MAX_SMOOTHED_ERROR_FACE_HEIGHTS`, and is otherwise blended in. A
        difference below `_MAX_CONFIRMING_ERROR_FACE_HEIGHTS` confirms `box` for `can_skip_search`.
        """
        dx, dy = self.trajectory.compute_displacement_since(stamp)
        target = detected_box.translate(dx, dy)
        current = self.box
        elapsed_ns = stamp - self.last_detection_stamp
        self.last_detection_stamp = stamp

        error_px = max(
            abs(target.x - current.x),
            abs(target.y - current.y),
            abs(target.height - current.height),
        )
        self._is_confirmed = error_px < _MAX_CONFIRMING_ERROR_FACE_HEIGHTS * current.height
        if error_px > _MAX_SMOOTHED_ERROR_FACE_HEIGHTS * current.height:
            self.box = target
            return

        position_alpha = compute_ema_alpha(elapsed_ns, _POSITION_TIME_CONSTANT_NS)
        size_alpha = compute_ema_alpha(elapsed_ns, _SIZE_TIME_CONSTANT_NS)
        self.box = Box.from_center(
            current.x + position_alpha * (target.x - current.x),
            current.y + position_alpha * (target.y - current.y),
            current.width + size_alpha * (target.width - current.width),
            current.height + size_alpha * (target.height - current.height),
        )

    def can_skip_search(self, stamp: int) -> bool:
        """Return whether the face search that is due at `stamp` may be skipped.

        The last detection must have confirmed `box` less than two search intervals ago, and the
        head must since have moved less than `_MAX_STATIONARY_DISPLACEMENT_FACE_HEIGHTS`.
        """
        if not self._is_confirmed:
            return False
        # At most one search in a row is skipped.
        if stamp - self.last_detection_stamp >= 2 * FACE_SEARCH_INTERVAL_NS:
            return False
        dx, dy = self.trajectory.compute_displacement_since(self.last_detection_stamp)
        return math.hypot(dx, dy) < _MAX_STATIONARY_DISPLACEMENT_FACE_HEIGHTS * self.box.height
