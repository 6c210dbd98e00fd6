"""Bounding boxes in pixel coordinates, and the detections that contain them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from vad_ros.core.errors import InputError

MAX_DETECTIONS = 256
"""A detector message with more people than this is rejected entirely."""


class Box(NamedTuple):
    """An axis-aligned box: its top-left (x1, y1) and bottom-right (x2, y2) corners in pixels.

    A box may extend outside the image. It is immutable: each method returns a new value.
    """

    x1: float
    y1: float
    x2: float
    y2: float

    @classmethod
    def from_center(cls, x: float, y: float, width: float, height: float) -> Box:
        return cls(x - width / 2, y - height / 2, x + width / 2, y + height / 2)

    @property
    def width(self) -> float:
        return self.x2 - self.x1

    @property
    def height(self) -> float:
        return self.y2 - self.y1

    @property
    def x(self) -> float:
        """The x coordinate of the center."""
        return (self.x1 + self.x2) / 2

    @property
    def y(self) -> float:
        """The y coordinate of the center."""
        return (self.y1 + self.y2) / 2

    @property
    def area(self) -> float:
        """The area in square pixels, or 0 if the width or height is negative."""
        return max(self.x2 - self.x1, 0.0) * max(self.y2 - self.y1, 0.0)

    def translate(self, dx: float, dy: float) -> Box:
        return Box(self.x1 + dx, self.y1 + dy, self.x2 + dx, self.y2 + dy)

    def scale(self, scale_x: float, scale_y: float) -> Box:
        """Scale about the image origin, giving this box in an image resized by these factors."""
        return Box(self.x1 * scale_x, self.y1 * scale_y, self.x2 * scale_x, self.y2 * scale_y)

    def rotate_90(self, quarter_turns: int, image_bounds: Box) -> Box:
        """Return this box after its image is rotated clockwise by `quarter_turns` * 90 degrees.

        `image_bounds` is the image before the rotation. Negative values rotate counterclockwise.
        """
        box = self
        image_width = image_bounds.width
        image_height = image_bounds.height
        for _ in range(quarter_turns % 4):
            box = Box(image_height - box.y2, box.x1, image_height - box.y1, box.x2)
            image_width, image_height = image_height, image_width
        return box

    def interpolate(self, other: Box, fraction: float) -> Box:
        """Interpolate the corners linearly: a `fraction` of 0 gives this box, and 1 `other`."""
        return Box(
            self.x1 + fraction * (other.x1 - self.x1),
            self.y1 + fraction * (other.y1 - self.y1),
            self.x2 + fraction * (other.x2 - self.x2),
            self.y2 + fraction * (other.y2 - self.y2),
        )

    def intersect(self, other: Box) -> Box:
        """Return the intersection. For disjoint boxes, its width or height is negative."""
        return Box(
            max(self.x1, other.x1),
            max(self.y1, other.y1),
            min(self.x2, other.x2),
            min(self.y2, other.y2),
        )

    def intersection_over_minimum(self, other: Box) -> float:
        """Return the intersection's area divided by the smaller box's area, from 0 to 1."""
        # Fast path: this is called for every pair of tracks, and most pairs are disjoint.
        if self.x2 <= other.x1 or other.x2 <= self.x1 or self.y2 <= other.y1 or other.y2 <= self.y1:
            return 0.0
        overlap_width = min(self.x2, other.x2) - max(self.x1, other.x1)
        overlap_height = min(self.y2, other.y2) - max(self.y1, other.y1)
        return max(overlap_width, 0.0) * max(overlap_height, 0.0) / min(self.area, other.area)

    def round_corners(self) -> tuple[int, int, int, int]:
        """Return x1, y1, x2 and y2, each rounded to the nearest integer."""
        return round(self.x1), round(self.y1), round(self.x2), round(self.y2)


@dataclass(frozen=True, slots=True)
class Detection:
    """One detected person or face. `id` is the detector's track id, or empty if it has none."""

    box: Box
    id: str = ''


@dataclass(frozen=True)
class Detections:
    """All detections in the image with this `stamp`. A stamp of None means the newest image."""

    stamp: int | None
    people: Sequence[Detection]


def check_detection_count(detections: Sequence[Detection]) -> None:
    """Raise `InputError` if one frame has more than `MAX_DETECTIONS` detections."""
    if len(detections) > MAX_DETECTIONS:
        raise InputError(
            f'{len(detections)} people in one frame is past the limit of {MAX_DETECTIONS}'
        )
