"""A constant-velocity motion model for the boxes of a detector."""

from typing import NamedTuple

from vad_ros.core import MILLISECOND, SECOND, Box, compute_ema_alpha

_VELOCITY_TIME_CONSTANT_NS = 200 * MILLISECOND
_MAX_EXTRAPOLATION_NS = SECOND


class BoxMotion(NamedTuple):
    """The newest detected box, the stamp of its image, and its velocity in pixels per second."""

    box: Box
    stamp: int
    velocity_x: float = 0.0
    velocity_y: float = 0.0

    def predict_box(self, stamp: int) -> Box:
        """Return the box extrapolated to `stamp`: forward by at most 1 s, or backward uncapped."""
        elapsed_s = min(stamp - self.stamp, _MAX_EXTRAPOLATION_NS) / SECOND
        return self.box.translate(self.velocity_x * elapsed_s, self.velocity_y * elapsed_s)

    def add_detection(self, box: Box, stamp: int) -> 'BoxMotion':
        """Return a copy updated with a detection of `box` at `stamp`. The velocity is smoothed."""
        elapsed_ns = stamp - self.stamp
        if elapsed_ns <= 0:
            return BoxMotion(box, stamp, self.velocity_x, self.velocity_y)
        alpha = compute_ema_alpha(elapsed_ns, _VELOCITY_TIME_CONSTANT_NS)
        measured_velocity_x = (box.x - self.box.x) * SECOND / elapsed_ns
        measured_velocity_y = (box.y - self.box.y) * SECOND / elapsed_ns
        return BoxMotion(
            box,
            stamp,
            self.velocity_x + alpha * (measured_velocity_x - self.velocity_x),
            self.velocity_y + alpha * (measured_velocity_y - self.velocity_y),
        )
