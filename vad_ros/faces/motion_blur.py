"""Equalizes the motion blur of two face crops.

Camera shake blurs each frame differently, and optical flow would report the difference as motion.
"""

import math

import cv2
import numpy as np

_PADDING_PX = 8
_PADDED_SIZE_PX = 80  # A 64 px crop with its padding.
_HANN_WINDOW = np.outer(np.hanning(_PADDED_SIZE_PX), np.hanning(_PADDED_SIZE_PX)).astype(np.float32)
_MID_GRAY_LEVEL = 128

_LOG_SHARPNESS_TOLERANCE = 0.15  # Crops that differ less in every direction are left unchanged.
_NOISE_POWER = 1000.0
_MAX_RELIABLE_POWER_RATIO = 3  # Frequencies whose powers differ by more are attenuated further.

_UPPER_FACE_REGION = np.s_[4:40, 10:54]
# Slices along one axis that select each interior pixel, and its neighbors at a distance of 2 px.
_BEFORE_SLICE = slice(None, -4)
_INTERIOR_SLICE = slice(2, -2)
_AFTER_SLICE = slice(4, None)
_OPPOSITE_NEIGHBORS = (
    ((_INTERIOR_SLICE, _BEFORE_SLICE), (_INTERIOR_SLICE, _AFTER_SLICE)),  # Horizontal.
    ((_BEFORE_SLICE, _INTERIOR_SLICE), (_AFTER_SLICE, _INTERIOR_SLICE)),  # Vertical.
    ((_BEFORE_SLICE, _BEFORE_SLICE), (_AFTER_SLICE, _AFTER_SLICE)),  # Diagonal.
    ((_BEFORE_SLICE, _AFTER_SLICE), (_AFTER_SLICE, _BEFORE_SLICE)),  # Antidiagonal.
)


def equalize_blur(first_crop: np.ndarray, second_crop: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return two 64x64 uint8 face crops, filtered so that they are equally blurred.

    Each spatial frequency is attenuated to the lower of its two powers, so that optical flow does
    not report a difference in blur as motion.
    """
    if _has_similar_sharpness(first_crop, second_crop):
        return first_crop, second_crop

    first_padded = _pad_and_subtract_mid_gray(first_crop)
    second_padded = _pad_and_subtract_mid_gray(second_crop)
    first_power = _compute_power_spectrum(first_padded)
    second_power = _compute_power_spectrum(second_padded)
    common_power = np.minimum(first_power, second_power)
    # Blur may invert the sign of a frequency that it nearly removes. Attenuate a frequency in both
    # crops if the ratio of its two powers exceeds `_MAX_RELIABLE_POWER_RATIO`.
    larger_power: np.ndarray = np.maximum(first_power, second_power)
    scaled_power_ratio: np.ndarray = _MAX_RELIABLE_POWER_RATIO * common_power / larger_power
    reliability = np.minimum(scaled_power_ratio, 1)
    return (
        _apply_spectral_gains(first_padded, reliability * np.sqrt(common_power / first_power)),
        _apply_spectral_gains(second_padded, reliability * np.sqrt(common_power / second_power)),
    )


def _has_similar_sharpness(first_crop: np.ndarray, second_crop: np.ndarray) -> bool:
    """Return whether each direction's log sharpness ratio is within `_LOG_SHARPNESS_TOLERANCE`."""
    pairs = zip(_compute_sharpness(first_crop), _compute_sharpness(second_crop), strict=True)
    return all(abs(math.log(first / second)) < _LOG_SHARPNESS_TOLERANCE for first, second in pairs)


def _compute_sharpness(crop: np.ndarray) -> list[float]:
    """Return the upper face's sharpness horizontally, vertically and along both diagonals.

    Each value is the L1 norm of the second difference, plus 1 to keep ratios finite.
    """
    upper_face = crop[_UPPER_FACE_REGION].astype(np.int16)
    doubled_interior = 2 * upper_face[_INTERIOR_SLICE, _INTERIOR_SLICE]
    return [
        cv2.norm(doubled_interior, upper_face[neighbor] + upper_face[opposite], cv2.NORM_L1) + 1
        for neighbor, opposite in _OPPOSITE_NEIGHBORS
    ]


def _add_border(image: np.ndarray, width_px: int, border_type: int) -> np.ndarray:
    return cv2.copyMakeBorder(image, width_px, width_px, width_px, width_px, border_type)


def _pad_and_subtract_mid_gray(crop: np.ndarray) -> np.ndarray:
    """Return `crop` as float32 with a reflected border, and with mid-gray at zero."""
    padded_crop = _add_border(crop, _PADDING_PX, cv2.BORDER_REFLECT_101)
    return np.asarray(padded_crop - np.float32(_MID_GRAY_LEVEL))


def _compute_spectrum(image: np.ndarray) -> np.ndarray:
    return cv2.dft(image, flags=cv2.DFT_COMPLEX_OUTPUT)


def _compute_power_spectrum(padded_crop: np.ndarray) -> np.ndarray:
    """Return the windowed power spectrum, smoothed over 5x5 bins, plus the noise floor."""
    squared_parts = np.square(_compute_spectrum(padded_crop * _HANN_WINDOW))
    power = squared_parts[..., 0] + squared_parts[..., 1]
    smoothed_power = cv2.blur(_add_border(power, 2, cv2.BORDER_WRAP), (5, 5))[2:-2, 2:-2]
    return np.asarray(smoothed_power + np.float32(_NOISE_POWER))


def _apply_spectral_gains(padded_crop: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Scale each frequency by `gains`, remove the padding, add mid-gray, and return uint8."""
    spectrum = _compute_spectrum(padded_crop) * cv2.merge([gains, gains])
    filtered = cv2.idft(spectrum, flags=cv2.DFT_REAL_OUTPUT | cv2.DFT_SCALE)
    crop = filtered[_PADDING_PX:-_PADDING_PX, _PADDING_PX:-_PADDING_PX]
    return np.asarray(cv2.addWeighted(crop, 1, crop, 0, _MID_GRAY_LEVEL, dtype=cv2.CV_8U))
