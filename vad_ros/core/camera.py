"""Camera calibration and depth images."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from vad_ros.core.boxes import Box
from vad_ros.core.errors import InputError

_MIN_FIELD_OF_VIEW_DEG = 1
_MAX_FIELD_OF_VIEW_DEG = 170
_FISHEYE_COEFFICIENT_COUNT = 4
_MAX_COEFFICIENT_COUNT = 14  # Of OpenCV's most general distortion model.

_DEPTH_SAMPLE_ROW_COUNT = 8  # A face region is subsampled to about this many rows.
_MIN_VALID_DEPTH_FRACTION = 0.25  # A face needs more valid depth samples than this.
_METERS_PER_MILLIMETER = 1e-3


@dataclass(frozen=True, eq=False)
class Camera:
    """The intrinsic calibration of a camera.

    Attributes:
        k: The 3x3 intrinsic matrix, as in `sensor_msgs/CameraInfo`.
        d: The distortion coefficients, as in `sensor_msgs/CameraInfo`.
        window: The region of the calibrated image that the frames show, at any resolution. An
            empty box means that frame coordinates are the calibrated coordinates.
        fisheye: Whether `d` belongs to the equidistant distortion model.
    """

    k: np.ndarray
    d: np.ndarray
    window: Box
    fisheye: bool = False

    @classmethod
    def from_info(cls, info: Any) -> Camera | None:
        """Convert a `CameraInfo` message. Return None if the camera is uncalibrated."""
        intrinsics = _get_calibration_array(info, 'k')
        distortion = _get_calibration_array(info, 'd')
        is_finite = np.isfinite(intrinsics).all() and np.isfinite(distortion).all()
        # Elements 0 and 4 of the row-major matrix are the focal lengths.
        if not (is_finite and intrinsics[0] > 0 and intrinsics[4] > 0):
            return None

        is_fisheye = (
            info.distortion_model == 'equidistant' and len(distortion) == _FISHEYE_COEFFICIENT_COUNT
        )
        if not is_fisheye:
            # OpenCV accepts only certain lengths. Zero coefficients add no distortion.
            distortion = distortion[:_MAX_COEFFICIENT_COUNT]
            distortion = np.pad(distortion, (0, _MAX_COEFFICIENT_COUNT - len(distortion)))

        # A region of interest of size 0 means the full image.
        roi = info.roi
        calibrated_region = Box(0, 0, roi.width or info.width, roi.height or info.height)
        calibrated_region = calibrated_region.translate(roi.x_offset, roi.y_offset)
        return cls(intrinsics.reshape(3, 3), distortion, calibrated_region, is_fisheye)

    @classmethod
    def pinhole(cls, width: int, height: int, degrees: float) -> Camera:
        """Return a distortion-free camera with a horizontal field of view of `degrees`.

        `width` and `height` are the image size in pixels.
        """
        if not _MIN_FIELD_OF_VIEW_DEG <= degrees <= _MAX_FIELD_OF_VIEW_DEG:
            raise InputError(
                f'the field of view must be from {_MIN_FIELD_OF_VIEW_DEG} to '
                f'{_MAX_FIELD_OF_VIEW_DEG} degrees, not {degrees:g}'
            )
        focal_length_px = width / 2 / math.tan(math.radians(degrees) / 2)
        intrinsics = np.array(
            [
                [focal_length_px, 0, width / 2],
                [0, focal_length_px, height / 2],
                [0, 0, 1],
            ]
        )
        return cls(intrinsics, np.zeros(4), Box(0, 0, width, height))

    def compute_rays(self, image_bounds: Box, pixels: np.ndarray) -> np.ndarray:
        """Back-project `pixels`, of shape (N, 2), to unit vectors of shape (N, 3).

        Each pixel is (x, y) in an image whose size is given by `image_bounds`. The vectors are in
        the optical frame: x right, y down, z forward.
        """
        # `window` is the region of the calibrated image that the frames show, or empty if the
        # frames are already in calibrated coordinates.
        window = self.window if self.window.area else image_bounds
        scale = (window.width / image_bounds.width, window.height / image_bounds.height)
        calibrated_pixels = pixels * scale + (window.x1, window.y1)
        undistort_points: Any = cv2.fisheye.undistortPoints if self.fisheye else cv2.undistortPoints
        rays = np.ones((len(pixels), 3))
        rays[:, :2] = undistort_points(calibrated_pixels[:, None], self.k, self.d)[:, 0]
        lengths = np.sqrt((rays * rays).sum(axis=1, keepdims=True))
        return np.asarray(rays / lengths)


@dataclass(frozen=True, eq=False)
class Depth:
    """A depth image that is registered to the color frames, at any resolution.

    `values` has shape (height, width), and holds distances along the optical axis: millimeters
    for an integer dtype, and meters for a floating-point dtype.
    """

    stamp: int
    values: np.ndarray

    def __post_init__(self) -> None:
        if self.values.ndim != 2 or self.values.size == 0:
            raise InputError(
                f'a depth image must be a non-empty 2D array, not of shape {self.values.shape}'
            )

    def get_face_depth(self, image_bounds: Box, face: Box) -> float:
        """Return the median depth in meters of the center of `face`.

        `face` and `image_bounds` are in pixels of the color image. Return NaN unless more than
        `_MIN_VALID_DEPTH_FRACTION` of the sampled depth values are valid.
        """
        height, width = self.values.shape
        center_region = Box.from_center(face.x, face.y, face.width / 2, face.height / 2)
        depth_region = center_region.scale(width / image_bounds.width, height / image_bounds.height)
        x1, y1, x2, y2 = depth_region.round_corners()
        stride = max((y2 - y1) // _DEPTH_SAMPLE_ROW_COUNT, 1)
        rows = slice(max(y1, 0), max(y2 + 1, 0), stride)
        columns = slice(max(x1, 0), max(x2 + 1, 0), stride)
        samples = self.values[rows, columns]

        valid_samples = np.sort(samples[(samples > 0) & (samples < np.inf)])
        if len(valid_samples) <= _MIN_VALID_DEPTH_FRACTION * samples.size:
            return math.nan
        median = float(valid_samples[len(valid_samples) // 2])
        if samples.dtype.kind == 'f':  # Floats are meters, and integers millimeters (REP 118).
            return median
        return median * _METERS_PER_MILLIMETER


def get_camera_info_topic(image_topic: str) -> str:
    """Return the topic on which a driver conventionally publishes `CameraInfo` for an image."""
    namespace, _, _ = image_topic.removesuffix('/compressed').rpartition('/')
    return f'{namespace}/camera_info'


def _get_calibration_array(info: Any, field_name: str) -> np.ndarray:
    """Return an array field of `CameraInfo`, whose name is upper case in ROS 1."""
    ros1_values = getattr(info, field_name.upper(), ())
    return np.array(getattr(info, field_name, ros1_values), float)
