"""Appearance descriptors: the colors and coarse pattern of a person's head and clothing.

A descriptor is too coarse for face recognition.
"""

from typing import NamedTuple

import numpy as np

from vad_ros.core import Box, Frame

# The descriptor is computed on a grid of square cells around the face.
_GRID_COLUMNS = 20
_GRID_ROWS = 24
_FACE_CENTER_COLUMN = 10
_FACE_CENTER_ROW = 8
_CELL_SIZE_FACE_HEIGHTS = 1 / 8
_HAIR_CELLS = np.s_[2:6, 7:13]
_SKIN_CELLS = np.s_[6:12, 7:13]
_HEAD_CELLS = np.s_[2:13, 6:14]
_CLOTHING_CELLS = np.s_[13:22, 4:16]

# Converts log RGB to brightness, red minus green, and blue minus green.
_OPPONENT_COLOR_MATRIX = np.array([[1 / 3, 1, 0], [1 / 3, -1, -1], [1 / 3, 0, 1]], np.float32)
_COLOR_QUANTILES = np.array([0.2, 0.5, 0.8])
_LOG_OFFSET = 0.08  # Limits the noise of dark cells.
_PATTERN_CONTRAST_OFFSET = 0.05  # Limits the noise of uniform regions.
_MIN_VISIBLE_FRACTION = 0.3  # A segment with less of its cells inside the image is missing.


class _Segment(NamedTuple):
    """A contiguous part of the descriptor.

    Attributes:
        length: The number of values.
        weight: The weight of the segment's mean absolute difference in the total distance.
        missing_difference: The difference that is assumed if the segment is outside the image,
            so that missing evidence counts against a match.
    """

    length: int
    weight: float
    missing_difference: float


# The weights were fitted by logistic regression to pairs of people in conversations.
_HEAD_SEGMENTS = (
    _Segment(3, 5.7, 0.15),  # Hair brightness.
    _Segment(6, 20.0, 0.05),  # Hair color.
    _Segment(3, 0.0, 0.0),  # Skin brightness.
    _Segment(6, 100.0, 0.03),  # Skin color.
    _Segment(88, 7.0, 0.6),  # Head pattern.
)
_CLOTHING_SEGMENTS = (
    _Segment(3, 2.0, 0.2),  # Brightness.
    _Segment(6, 12.0, 0.06),  # Color.
    _Segment(108, 2.5, 2.0),  # Pattern.
)
_SEGMENTS = _HEAD_SEGMENTS + _CLOTHING_SEGMENTS
_SEGMENT_LENGTHS = np.array([segment.length for segment in _SEGMENTS])
_SEGMENT_STARTS = np.cumsum(_SEGMENT_LENGTHS) - _SEGMENT_LENGTHS
_SEGMENT_WEIGHTS = np.array([segment.weight for segment in _SEGMENTS])
_MISSING_DIFFERENCES = np.array([segment.missing_difference for segment in _SEGMENTS])


class DescriptorDistances(NamedTuple):
    """The distances of several descriptors from a query: overall, and for the clothing alone."""

    total: np.ndarray
    clothing: np.ndarray


def compute_descriptor(frame: Frame, face: Box) -> np.ndarray:
    """Return the re-identification descriptor of the head and clothing around `face`.

    It has shape (223,), with NaN for parts outside the image. Colors are sampled on a coarse grid,
    and divided by the skin brightness to be nearly invariant to exposure.
    """
    cell_size_px = _CELL_SIZE_FACE_HEIGHTS * face.height
    grid_box = Box(
        face.x - _FACE_CENTER_COLUMN * cell_size_px,
        face.y - _FACE_CENTER_ROW * cell_size_px,
        face.x + (_GRID_COLUMNS - _FACE_CENTER_COLUMN) * cell_size_px,
        face.y + (_GRID_ROWS - _FACE_CENTER_ROW) * cell_size_px,
    )
    rgb_cells = frame.crop_region(grid_box, (_GRID_COLUMNS, _GRID_ROWS)).astype(np.float32)
    skin_brightness = float(rgb_cells[_SKIN_CELLS].mean()) + 1
    cells = np.log(rgb_cells / skin_brightness + _LOG_OFFSET) @ _OPPONENT_COLOR_MATRIX

    image_bounds = frame.bounds.translate(-grid_box.x1, -grid_box.y1)
    _mask_cells_outside_image(cells, image_bounds.scale(1 / cell_size_px, 1 / cell_size_px))
    return np.concatenate(
        [
            _compute_color_quantiles(cells[_HAIR_CELLS]),
            _compute_color_quantiles(cells[_SKIN_CELLS]),
            _compute_brightness_pattern(cells[_HEAD_CELLS]),
            _compute_color_quantiles(cells[_CLOTHING_CELLS]),
            _compute_brightness_pattern(cells[_CLOTHING_CELLS]),
        ]
    )


def compute_distances(descriptors: np.ndarray, query: np.ndarray) -> DescriptorDistances:
    """Return the total and the clothing-only distance from each of `descriptors` to `query`.

    `descriptors` has one row per descriptor. A distance is a weighted sum of the mean absolute
    differences of the descriptor's segments (such as hair color). A segment with at most
    `_MIN_VISIBLE_FRACTION` of its values inside both images counts as its `missing_difference`.
    """
    differences = np.abs(descriptors - query)
    visible_counts = np.add.reduceat(np.isfinite(differences), _SEGMENT_STARTS, axis=1, dtype=int)
    difference_sums = np.add.reduceat(np.nan_to_num(differences), _SEGMENT_STARTS, axis=1)
    mean_differences = difference_sums / np.maximum(visible_counts, 1)
    is_visible = visible_counts > _MIN_VISIBLE_FRACTION * _SEGMENT_LENGTHS
    distances = np.where(is_visible, mean_differences, _MISSING_DIFFERENCES) * _SEGMENT_WEIGHTS
    clothing_distances = distances[:, len(_HEAD_SEGMENTS) :]
    return DescriptorDistances(distances.sum(axis=1), clothing_distances.sum(axis=1))


def _mask_cells_outside_image(cells: np.ndarray, image_bounds: Box) -> None:
    """Set to NaN, in place, the grid cells that extend more than 0.1 cells beyond the image.

    `image_bounds` is in grid coordinates: x is a column of `cells`, and y a row.
    """
    # Adding 0.9 or 0.1 before truncating rounds inward, with a tolerance of 0.1 cells.
    first_row = max(int(image_bounds.y1 + 0.9), 0)
    end_row = max(int(image_bounds.y2 + 0.1), 0)
    first_column = max(int(image_bounds.x1 + 0.9), 0)
    end_column = max(int(image_bounds.x2 + 0.1), 0)
    cells[:first_row] = np.nan
    cells[end_row:] = np.nan
    cells[:, :first_column] = np.nan
    cells[:, end_column:] = np.nan


def _compute_color_quantiles(cells: np.ndarray) -> np.ndarray:
    """Return three quantiles of each channel of `cells`, as shape (9,), channel by channel.

    `cells` has shape (rows, columns, 3), with NaN outside the image. The result is all NaN unless
    more than `_MIN_VISIBLE_FRACTION` of the cells are inside.
    """
    sorted_channels = np.sort(cells.reshape(-1, 3), axis=0)  # NaN sorts last.
    visible_count = np.count_nonzero(~np.isnan(sorted_channels[:, 0]))
    if visible_count <= _MIN_VISIBLE_FRACTION * len(sorted_channels):
        return np.full(3 * len(_COLOR_QUANTILES), np.nan, np.float32)
    quantile_indices = (visible_count * _COLOR_QUANTILES).astype(int)
    return np.asarray(sorted_channels[quantile_indices].T.ravel())


def _compute_brightness_pattern(cells: np.ndarray) -> np.ndarray:
    """Return each cell's brightness, standardized by the mean and the mean absolute deviation.

    `cells` has shape (rows, columns, 3), with brightness in channel 0. The result is flat, and
    cells that are NaN (outside the image) stay NaN.
    """
    brightness = cells[..., 0].ravel()
    visible_brightness = brightness[~np.isnan(brightness)]
    visible_count = len(visible_brightness)
    if visible_count == 0:
        return brightness
    mean = visible_brightness.sum() / visible_count
    mean_deviation = np.abs(visible_brightness - mean).sum() / visible_count
    return np.asarray((brightness - mean) / (mean_deviation + _PATTERN_CONTRAST_OFFSET))
