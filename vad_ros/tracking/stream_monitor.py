"""Detects faults of the image stream: frozen images, darkness, and interleaved cameras."""

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np

from vad_ros.core import MILLISECOND, Box, Frame, Reason

DARK_GRAY_LEVEL = 20  # An image with nothing brighter is too dark to use.

_FROZEN_TIMEOUT_NS = 250 * MILLISECOND
_CODEC_NOISE_GRAY_LEVELS = 0.025  # The mean absolute change that a codec adds to a frozen image.
_REPEAT_SAMPLE_SIZE = (32, 32)

_SUBSAMPLED_SIZE = (48, 36)
_THUMBNAIL_SIZE = (12, 9)
_THUMBNAIL_HISTORY_FRAMES = 8
_MIN_THUMBNAIL_CONTRAST_GRAY_LEVELS = 4.0

# A camera switch is a frame that differs from its predecessor, and is several times closer to an
# earlier frame. Distances between thumbnails of the same image format range from 0 to 2.
_MIN_SWITCH_DISTANCE = 0.2
_MIN_SWITCH_DISTANCE_RATIO = 4.0
_FORMAT_MISMATCH_DISTANCE = 9.0
_SWITCH_HISTORY_FRAMES = 30
_MIXED_CAMERAS_SWITCH_COUNT = 4


def is_repeated_frame(previous_frame: Frame, frame: Frame, regions: Iterable[Box]) -> bool:
    """Return whether all `regions` changed by at most codec noise, which is below sensor noise."""
    for region in regions:
        visible_region = region.intersect(frame.bounds)
        if visible_region.area == 0:
            continue
        previous_pixels = previous_frame.sample_region(visible_region, _REPEAT_SAMPLE_SIZE)
        pixels = frame.sample_region(visible_region, _REPEAT_SAMPLE_SIZE)
        if cv2.norm(previous_pixels, pixels, cv2.NORM_L1) > _CODEC_NOISE_GRAY_LEVELS * pixels.size:
            return False
    return True


class _Thumbnail(NamedTuple):
    """A small gray image with zero mean and at most unit norm, and the format of its frame."""

    pixels: np.ndarray
    image_format: tuple[tuple[int, ...], str]

    def compute_distance(self, other: '_Thumbnail') -> float:
        """Return the L2 distance, from 0 to 2, or more if the frames' size or encoding differ."""
        if self.image_format != other.image_format:
            return _FORMAT_MISMATCH_DISTANCE
        return cv2.norm(self.pixels, other.pixels)


class StreamMonitor:
    """Monitors every frame of a stream, including those that are rejected as out of order.

    Attributes:
        is_dark: Whether the newest frame is too dark to use.
    """

    def __init__(self) -> None:
        self.is_dark = False
        self._thumbnails: deque[_Thumbnail] = deque(maxlen=_THUMBNAIL_HISTORY_FRAMES)
        self._switch_history: deque[bool] = deque(maxlen=_SWITCH_HISTORY_FRAMES)
        self._last_change_stamp = 0

    @property
    def has_mixed_cameras(self) -> bool:
        """Whether the recent frames alternate between two cameras that share the topic."""
        return self._switch_history.count(True) >= _MIXED_CAMERAS_SWITCH_COUNT

    def add_frame(self, frame: Frame) -> None:
        """Update `is_dark`, and record whether `frame` indicates a switch between cameras.

        Cameras are compared by thumbnails that are normalized for brightness and contrast. Frames
        must be added in order of arrival.
        """
        subsampled = cv2.resize(frame.pixels, _SUBSAMPLED_SIZE, interpolation=cv2.INTER_NEAREST)
        gray = cv2.resize(frame.to_gray(subsampled), _THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA)
        mean, standard_deviation = (float(value[0, 0]) for value in cv2.meanStdDev(gray))
        # The mean plus two standard deviations approximates the brightest part of the image.
        self.is_dark = mean + 2 * standard_deviation < DARK_GRAY_LEVEL

        norm = max(standard_deviation, _MIN_THUMBNAIL_CONTRAST_GRAY_LEVELS) * gray.size**0.5
        normalized = (gray - np.float32(mean)) / np.float32(norm)
        thumbnail = _Thumbnail(normalized, (frame.pixels.shape, frame.encoding))
        self._switch_history.append(self._is_camera_switch(thumbnail))
        self._thumbnails.append(thumbnail)

    def record_image_change(self, stamp: int) -> None:
        """Record that the image at `stamp` has changed, which restarts the frozen timeout."""
        self._last_change_stamp = stamp

    def get_frozen_reason(self, stamp: int) -> Reason | None:
        """Return TOO_DARK or FROZEN after `_FROZEN_TIMEOUT_NS` of no image change, or else None."""
        if stamp - self._last_change_stamp <= _FROZEN_TIMEOUT_NS:
            return None
        return Reason.TOO_DARK if self.is_dark else Reason.FROZEN

    def _is_camera_switch(self, thumbnail: _Thumbnail) -> bool:
        """Return whether `thumbnail` differs from the previous frame but resembles an earlier one.

        That pattern occurs when two cameras publish on one topic, and not at a plain scene change.
        """
        if len(self._thumbnails) < 2:
            return False
        *earlier_thumbnails, previous_thumbnail = self._thumbnails
        previous_distance = thumbnail.compute_distance(previous_thumbnail)
        if previous_distance <= _MIN_SWITCH_DISTANCE:
            return False
        min_earlier_distance = min(map(thumbnail.compute_distance, earlier_thumbnails))
        return previous_distance > _MIN_SWITCH_DISTANCE_RATIO * min_earlier_distance
