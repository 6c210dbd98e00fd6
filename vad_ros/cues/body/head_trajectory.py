"""The head's motion through a window, relative to the background."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from vad_ros.core import SECOND, Box

_REFERENCE_INTERVAL_S = 0.08  # Velocity changes are normalized to a sampling interval this long.

# Velocity changes per reference interval, in face heights per second.
_TYPICAL_VELOCITY_CHANGE = 0.065
_VELOCITY_CHANGE_FLOOR = 0.01  # Keeps the logarithm finite for a still head.


class HeadSample(NamedTuple):
    """The head's motion over one sampling interval."""

    start_stamp: int
    end_stamp: int
    displacement_px: tuple[float, float]  # In the image, as (x, y).
    quality_features: np.ndarray


class HeadTrajectory(NamedTuple):
    """A row for each of a window's N sampling intervals. Velocities are face heights per second."""

    durations_s: np.ndarray  # N
    head_velocities: np.ndarray  # N x 2, relative to the background.
    camera_velocities: np.ndarray  # N x 2, the background's apparent velocity at the face.
    quality_features: np.ndarray  # N x len(QUALITY_FEATURE_NAMES)

    def compute_log_accelerations(self) -> tuple[float, float]:
        """Return log(mean absolute head acceleration / typical acceleration) for x and for y.

        Acceleration is the velocity change per `_REFERENCE_INTERVAL_S`, plus
        `_VELOCITY_CHANGE_FLOOR`. This needs at least two sampling intervals.
        """
        velocity_changes = np.abs(np.diff(self.head_velocities, axis=0))
        normalized_changes = velocity_changes * _REFERENCE_INTERVAL_S / self.durations_s[1:, None]
        mean_changes = normalized_changes.mean(axis=0) + _VELOCITY_CHANGE_FLOOR
        log_ratio_x, log_ratio_y = np.log(mean_changes / _TYPICAL_VELOCITY_CHANGE).tolist()
        return log_ratio_x, log_ratio_y

    def compute_camera_shake(self) -> float:
        """Return the mean absolute change in camera velocity from one interval to the next.

        The unit is face heights per second. This needs at least two sampling intervals.
        """
        return float(np.abs(np.diff(self.camera_velocities, axis=0)).mean())


def compute_head_trajectory(
    head_samples: Iterable[HeadSample],
    face: Box,
    frame_stamps: np.ndarray,
    camera_motions: Sequence[np.ndarray] | None,
) -> HeadTrajectory:
    """Return the head's velocity against the background, in face heights per second.

    There is one row for each of `head_samples` that starts at or after the first of `frame_stamps`.
    `face` is the face box in the last frame. `camera_motions` are 2x3 transforms of the last
    frame's background into each frame, or `None` for a static camera.
    """
    window_start_stamp = frame_stamps[0]
    samples = [sample for sample in head_samples if sample.start_stamp >= window_start_stamp]
    interval_stamps = [(sample.start_stamp, sample.end_stamp) for sample in samples]
    intervals_ns = np.array(interval_stamps, np.int64).reshape(-1, 2) - window_start_stamp
    durations_s = np.diff(intervals_ns) / SECOND
    displacements_px = np.array([sample.displacement_px for sample in samples]).reshape(-1, 2)

    if camera_motions is None:
        camera_displacements_px = np.zeros_like(displacements_px)
    else:
        camera_displacements_px = _compute_camera_displacements(
            face, camera_motions, frame_stamps - window_start_stamp, intervals_ns
        )

    velocity_scale = 1 / (face.height * durations_s)
    return HeadTrajectory(
        durations_s=durations_s[:, 0],
        head_velocities=(displacements_px - camera_displacements_px) * velocity_scale,
        camera_velocities=camera_displacements_px * velocity_scale,
        quality_features=np.array([sample.quality_features for sample in samples]),
    )


def expand_quality_features(quality_features: np.ndarray) -> np.ndarray:
    """Return each row as [1, features, squared features]: the image-quality classifier's input.

    The manifest stores that classifier's weights as `body_readability`.
    """
    return np.column_stack([np.ones(len(quality_features)), quality_features, quality_features**2])


def _compute_camera_displacements(
    face: Box,
    camera_motions: Sequence[np.ndarray],
    frame_times_ns: np.ndarray,
    intervals_ns: np.ndarray,
) -> np.ndarray:
    """Return how far, as N x 2 pixels, the background at `face` moves in each of N intervals.

    `intervals_ns` holds rows of (start, end), on the same time axis as `frame_times_ns`.
    `camera_motions` are 2x3 transforms from the last frame, which contains `face`, into each frame.
    """
    positions_px = np.array([motion @ (face.x, face.y, 1) for motion in camera_motions])
    axis_displacements_px = [
        np.diff(np.interp(intervals_ns, frame_times_ns, axis_positions_px))
        for axis_positions_px in positions_px.T
    ]
    return np.hstack(axis_displacements_px)
