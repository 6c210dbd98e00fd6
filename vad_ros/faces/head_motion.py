"""Estimates the motion of a head between two frames, using dense optical flow."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from vad_ros.core import MILLISECOND, Box, Frame
from vad_ros.core.frames import compute_rotation_matrix
from vad_ros.faces.motion_blur import equalize_blur

CROP_SIZE_PX = 64
MAX_SKIPPED_SAMPLES = 2  # Consecutive samples of an idle, motionless face that may be skipped.

# The sampling interval in nanoseconds, the face height in pixels, the contrast in gray levels, and
# the mean absolute Laplacian divided by the contrast, at full and at half resolution.
QUALITY_FEATURE_NAMES = ('step', 'size', 'contrast', 'fine_detail', 'coarse_detail')
_QUALITY_REFERENCE_VALUES = np.array([80 * MILLISECOND, 60, 30, 0.4, 0.8])
_QUALITY_LOG_OFFSET = 1e-2
_MAX_EFFECTIVE_FACE_HEIGHT_PX = 96  # A larger face adds no detail to the crop.

_CROP_WIDTH_HEIGHT_PX = (CROP_SIZE_PX, CROP_SIZE_PX)
_HALF_CROP_WIDTH_HEIGHT_PX = (CROP_SIZE_PX // 2, CROP_SIZE_PX // 2)
_CROP_SIDE_FACE_HEIGHTS = 1.15
_CROP_OFFSET_FACE_HEIGHTS = 0.07  # Downward, to include the chin when the mouth is open.

# Regions of the crop, as (rows, columns).
_UPPER_FACE_REGION = np.s_[10:34, 18:46]
_INNER_FACE_REGION = np.s_[12:56, 18:46]
_LIP_REGION = np.s_[38:58, 18:46]
# Regions of the half-size crop.
_HALF_INNER_FACE_REGION = np.s_[6:28, 9:23]
_NEAR_TEMPLATE_REGION = np.s_[7:23, 9:23]
_WIDE_TEMPLATE_REGION = np.s_[3:29, 6:26]
# The (row, column) at which each template matches if the head has not moved.
_NEAR_MATCH_ORIGIN = (7, 9)
_WIDE_MATCH_ORIGIN = (19, 22)

_MIN_NEAR_CORRELATION = 0.8
_MIN_WIDE_CORRELATION = 0.6
_MIN_CORRELATION_GAIN = 0.1  # Over the correlation at zero shift.

_MAX_STATIC_LIP_CHANGE = 0.1  # The mean absolute change of the lip region, over the contrast.
_LOW_CONTRAST_GRAY_LEVELS = 12.0  # A crop with less contrast is denoised.
_MIN_CONTRAST_GRAY_LEVELS = 1.5  # Limits the gain that normalization applies.
_NORMALIZED_MEAN_GRAY_LEVEL = 128
_NORMALIZED_CONTRAST_GRAY_LEVELS = 36
_MIN_DENOISING_SIGMA_PX = 0.3
_MAX_DENOISING_SIGMA_PX = 1.4
_DENOISING_SIGMA_SLOPE_PX = 0.4


class HeadMotion(NamedTuple):
    """The motion of a head between two sample frames. Consumers must not modify the arrays.

    Attributes:
        previous_crop: The upright, normalized face in the earlier frame: uint8, shape (64, 64).
        current_crop: The same for the later frame, aligned by the coarse shift.
        flow: The optical flow between the crops, in crop pixels: shape (64, 64, 2).
        global_flow: The median (x, y) of `flow` over the upper face, which is the rigid part.
        crop_displacement: `global_flow` plus the coarse shift: the head's motion in crop pixels.
        image_displacement: The head's motion (dx, dy) in frame pixels.
        quality_features: For each of `QUALITY_FEATURE_NAMES`, the log of its ratio to a reference.
        is_skipped: Whether the face was motionless, so that this repeats the previous estimate
            with an `image_displacement` of zero.
    """

    previous_crop: np.ndarray
    current_crop: np.ndarray
    flow: np.ndarray
    global_flow: np.ndarray
    crop_displacement: np.ndarray
    image_displacement: tuple[float, float]
    quality_features: np.ndarray
    is_skipped: bool = False


@dataclass
class HeadMotionCache:
    """The newest computed motion of one face, and the number of samples skipped since then."""

    last_motion: HeadMotion | None = None
    skipped_count: int = 0


class _CropGeometry(NamedTuple):
    """A square box in the frame, its side, and the rotation that makes the face upright."""

    box: Box
    side_px: float
    rotation: np.ndarray | None

    @classmethod
    def from_face(cls, face: Box, roll: float) -> '_CropGeometry':
        """Return the square crop around `face`, offset downward to include an open mouth's chin.

        `roll` is the roll of the face, in radians clockwise.
        """
        side_px = _CROP_SIDE_FACE_HEIGHTS * face.height
        center_y = face.y + _CROP_OFFSET_FACE_HEIGHTS * face.height
        box = Box.from_center(face.x, center_y, side_px, side_px)
        return cls(box, side_px, compute_rotation_matrix(face, roll))

    def crop_frame(self, frame: Frame, box: Box) -> np.ndarray:
        """Return the upright grayscale crop of `box`."""
        return frame.crop_region(
            box, _CROP_WIDTH_HEIGHT_PX, grayscale=True, transform=self.rotation
        )

    def to_image_displacement(self, crop_displacement: np.ndarray) -> tuple[float, float]:
        """Convert a displacement in pixels of the upright crop to frame pixels."""
        displacement = crop_displacement
        if self.rotation is not None:
            displacement = self.rotation[:, :2] @ crop_displacement
        dx, dy = (self.side_px / CROP_SIZE_PX * displacement).tolist()
        return dx, dy


class HeadMotionEstimator:
    """Estimates head motion. Both frames are cropped with one box, so box jitter adds no motion."""

    def __init__(self) -> None:
        self._optical_flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
        self._optical_flow.setFinestScale(0)  # Full resolution, because the crops are small.
        self._optical_flow.setPatchStride(4)

    def estimate_motion(
        self,
        previous_frame: Frame,
        frame: Frame,
        face: Box,
        roll: float = 0.0,
        cache: HeadMotionCache | None = None,
        *,
        is_idle: bool = False,
    ) -> HeadMotion:
        """Return the motion from `previous_frame` to `frame`.

        Args:
            previous_frame: The earlier frame.
            frame: The later frame.
            face: The face box in `previous_frame`.
            roll: The roll of the face, in radians clockwise.
            cache: The cache of this face, which is updated.
            is_idle: Whether the cached motion may be repeated if the lips have not moved.
        """
        if cache is None:
            cache = HeadMotionCache()
        geometry = _CropGeometry.from_face(face, roll)
        previous_crop = geometry.crop_frame(previous_frame, geometry.box)
        current_crop = geometry.crop_frame(frame, geometry.box)
        contrast = _compute_contrast(previous_crop)

        if (
            is_idle
            and cache.last_motion is not None
            and cache.skipped_count < MAX_SKIPPED_SAMPLES
            and _are_lips_static(previous_crop, current_crop, contrast)
        ):
            cache.skipped_count += 1
            return cache.last_motion._replace(image_displacement=(0.0, 0.0), is_skipped=True)

        previous_half_crop = _halve_crop(previous_crop)
        current_half_crop = _halve_crop(current_crop)
        quality_features = _compute_quality_features(
            frame.stamp - previous_frame.stamp, face, contrast, current_crop, current_half_crop
        )

        # Template matching removes a large shift first, and optical flow measures the rest.
        coarse_shift = _estimate_shift_within_crop(previous_half_crop, current_half_crop)
        if coarse_shift is None:
            coarse_shift = _estimate_shift_in_wide_crop(previous_half_crop, frame, geometry)
        if coarse_shift.any():
            dx, dy = coarse_shift * (geometry.side_px / CROP_SIZE_PX)
            current_crop = geometry.crop_frame(frame, geometry.box.translate(dx, dy))

        previous_crop, current_crop = equalize_blur(
            _normalize_crop(previous_crop, contrast), _normalize_crop(current_crop, contrast)
        )
        flow = self._optical_flow.calc(previous_crop, current_crop, None)  # type: ignore[call-overload]
        global_flow = _compute_global_flow(flow)
        crop_displacement = global_flow + coarse_shift

        cache.skipped_count = 0
        cache.last_motion = HeadMotion(
            previous_crop,
            current_crop,
            flow,
            global_flow,
            crop_displacement,
            geometry.to_image_displacement(crop_displacement),
            quality_features,
        )
        return cache.last_motion


def _halve_crop(crop: np.ndarray) -> np.ndarray:
    return cv2.resize(crop, _HALF_CROP_WIDTH_HEIGHT_PX, interpolation=cv2.INTER_AREA)


def _compute_contrast(crop: np.ndarray) -> float:
    """Return the standard deviation of the inner face in gray levels, clamped above zero."""
    _, standard_deviation = cv2.meanStdDev(crop[_INNER_FACE_REGION])
    return max(float(standard_deviation[0, 0]), _MIN_CONTRAST_GRAY_LEVELS / 2)


def _are_lips_static(previous_crop: np.ndarray, current_crop: np.ndarray, contrast: float) -> bool:
    """Return whether the lip region's mean absolute change is below `_MAX_STATIC_LIP_CHANGE`.

    The change is relative to `contrast`, the face's measured standard deviation in gray levels.
    """
    previous_lips = previous_crop[_LIP_REGION]
    total_change = cv2.norm(previous_lips, current_crop[_LIP_REGION], cv2.NORM_L1)
    return total_change < _MAX_STATIC_LIP_CHANGE * contrast * previous_lips.size


def _compute_quality_features(
    interval_ns: int, face: Box, contrast: float, crop: np.ndarray, half_crop: np.ndarray
) -> np.ndarray:
    """Return five float32 image-quality features, each as the log of its ratio to a reference.

    They are `interval_ns` between the two frames, the capped face height, `contrast` (the face's
    standard deviation), and the mean absolute Laplacian over `contrast` of the later frame's face
    `crop` and of its half-resolution copy `half_crop`.
    """
    values = (
        interval_ns,
        min(face.height, _MAX_EFFECTIVE_FACE_HEIGHT_PX),
        contrast,
        _compute_mean_laplacian(crop[_INNER_FACE_REGION]) / contrast,
        _compute_mean_laplacian(half_crop[_HALF_INNER_FACE_REGION]) / contrast,
    )
    log_ratios: np.ndarray = np.log(values / _QUALITY_REFERENCE_VALUES + _QUALITY_LOG_OFFSET)
    return log_ratios.astype(np.float32)


def _compute_mean_laplacian(image: np.ndarray) -> float:
    """Return the mean absolute Laplacian, which measures image detail."""
    return float(cv2.norm(cv2.Laplacian(image, cv2.CV_16S), cv2.NORM_L1) / image.size)


def _compute_global_flow(flow: np.ndarray) -> np.ndarray:
    """Return the median (x, y) of the flow over the upper face, which speech does not deform."""
    vectors = flow[_UPPER_FACE_REGION][::2, ::2].reshape(-1, 2)
    median: np.ndarray = np.sort(vectors, axis=0)[len(vectors) // 2]
    return median


def _estimate_shift_within_crop(
    previous_half_crop: np.ndarray, current_half_crop: np.ndarray
) -> np.ndarray | None:
    """Estimate a head shift that is too large for the optical flow, by template matching.

    The inputs are half-resolution face crops. Returns (dx, dy) in full-resolution crop pixels,
    which is zero unless the shift improves the correlation by `_MIN_CORRELATION_GAIN`. Returns None
    if the best match is below `_MIN_NEAR_CORRELATION` or at the search border.
    """
    template = previous_half_crop[_NEAR_TEMPLATE_REGION]
    correlations = cv2.matchTemplate(current_half_crop, template, cv2.TM_CCOEFF_NORMED)
    _, best_correlation, _, (column, row) = cv2.minMaxLoc(correlations)
    row_count, column_count = correlations.shape
    is_at_border = column in (0, column_count - 1) or row in (0, row_count - 1)
    if best_correlation < _MIN_NEAR_CORRELATION or is_at_border:
        return None
    if best_correlation >= correlations[_NEAR_MATCH_ORIGIN] + _MIN_CORRELATION_GAIN:
        return _to_crop_shift(row, column, _NEAR_MATCH_ORIGIN)
    return np.zeros(2)


def _estimate_shift_in_wide_crop(
    previous_half_crop: np.ndarray, frame: Frame, geometry: _CropGeometry
) -> np.ndarray:
    """Search for the whole face in twice the crop's extent, for an abrupt camera motion.

    That extent is cropped at half resolution, the scale of `previous_half_crop`. Returns (dx, dy)
    in full-resolution crop pixels, which is zero unless the best correlation reaches
    `_MIN_WIDE_CORRELATION` and exceeds the correlation at zero shift by `_MIN_CORRELATION_GAIN`.
    """
    wide_side_px = 2 * geometry.side_px
    wide_box = Box.from_center(geometry.box.x, geometry.box.y, wide_side_px, wide_side_px)
    wide_crop = geometry.crop_frame(frame, wide_box)
    template = previous_half_crop[_WIDE_TEMPLATE_REGION]
    correlations = cv2.matchTemplate(wide_crop, template, cv2.TM_CCOEFF_NORMED)
    _, best_correlation, _, (column, row) = cv2.minMaxLoc(correlations)
    min_correlation = max(
        _MIN_WIDE_CORRELATION, correlations[_WIDE_MATCH_ORIGIN] + _MIN_CORRELATION_GAIN
    )
    if best_correlation >= min_correlation:
        return _to_crop_shift(row, column, _WIDE_MATCH_ORIGIN)
    return np.zeros(2)


def _to_crop_shift(row: int, column: int, origin: tuple[int, int]) -> np.ndarray:
    """Convert a template match at half resolution to a shift (dx, dy) at full resolution.

    `origin` is the (row, column) at which the template matches if the head has not moved.
    """
    origin_row, origin_column = origin
    return np.array([2.0 * (column - origin_column), 2.0 * (row - origin_row)])


def _normalize_crop(crop: np.ndarray, measured_contrast: float) -> np.ndarray:
    """Return a uint8 crop with a fixed mean and contrast, which removes exposure and flicker.

    If `measured_contrast`, the face's standard deviation, is below `_LOW_CONTRAST_GRAY_LEVELS`, the
    crop is smoothed first, because amplified noise would appear as motion.
    """
    if measured_contrast < _LOW_CONTRAST_GRAY_LEVELS:
        contrast_deficit = _LOW_CONTRAST_GRAY_LEVELS / measured_contrast - 1
        sigma_px = _MIN_DENOISING_SIGMA_PX + _DENOISING_SIGMA_SLOPE_PX * contrast_deficit
        sigma_px = min(sigma_px, _MAX_DENOISING_SIGMA_PX)
        crop = cv2.GaussianBlur(crop.astype(np.float32), (7, 7), sigma_px)
    mean, standard_deviation = cv2.meanStdDev(crop[_INNER_FACE_REGION])
    crop_contrast = max(float(standard_deviation[0, 0]), _MIN_CONTRAST_GRAY_LEVELS)
    gain = _NORMALIZED_CONTRAST_GRAY_LEVELS / crop_contrast
    offset = _NORMALIZED_MEAN_GRAY_LEVEL - gain * float(mean[0, 0])
    return cv2.addWeighted(crop, gain, crop, 0, offset, dtype=cv2.CV_8U)
