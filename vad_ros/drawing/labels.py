"""Draws boxes with text labels that do not overlap each other."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from vad_ros.core import Box

FONT = cv2.FONT_HERSHEY_SIMPLEX

_FONT_SCALE = 0.5
_TEXT_COLOR = (0, 0, 0)
_LABEL_HEIGHT_PX = 21
_TEXT_PADDING_PX = 3  # At the left and at the right.
_TEXT_BASELINE_PX = 6  # Above the bottom of the label.
_CANDIDATE_ROW_COUNT = 8  # In each direction from a box.


class LabeledBox(NamedTuple):
    """A box in canvas pixels, with its label, BGR color and line thickness."""

    box: Box
    text: str
    color: tuple[int, int, int]
    thickness_px: int


def draw_labeled_boxes(image: np.ndarray, labeled_boxes: Sequence[LabeledBox]) -> None:
    """Draw the boxes and their labels on `image`. Thicker boxes have priority for label space."""
    labeled_boxes = sorted(labeled_boxes, key=lambda labeled_box: -labeled_box.thickness_px)
    for box, _, color, thickness_px in labeled_boxes:
        x1, y1, x2, y2 = box.round_corners()
        cv2.rectangle(image, (x1, y1), (x2, y2), color, thickness_px)

    image_height, image_width = image.shape[:2]
    label_regions = layout_labels(
        [labeled_box.box for labeled_box in labeled_boxes],
        [_measure_label_width(labeled_box.text) for labeled_box in labeled_boxes],
        Box(0, 0, image_width, image_height),
    )
    visible_labels = [
        (labeled_box, region)
        for labeled_box, region in zip(labeled_boxes, label_regions, strict=True)
        if region is not None
    ]
    # All leader lines are drawn first, so that none crosses a label.
    for labeled_box, region in visible_labels:
        _draw_leader_line(image, labeled_box, region)
    for labeled_box, region in visible_labels:
        _draw_label(image, labeled_box, region)


def layout_labels(
    boxes: Sequence[Box], label_widths_px: Sequence[int], image_bounds: Box
) -> list[Box | None]:
    """Return the nearest free region for the label of each box, or None where there is none."""
    label_regions: list[Box | None] = []
    for box, width_px in zip(boxes, label_widths_px, strict=True):
        candidates = _generate_candidate_regions(box, width_px, image_bounds)
        free_regions = (region for region in candidates if _is_region_free(region, label_regions))
        label_regions.append(next(free_regions, None))
    return label_regions


def _generate_candidate_regions(box: Box, width_px: int, image_bounds: Box) -> Iterator[Box]:
    """Yield regions for a label of `width_px` inside the image, in order of preference.

    They alternate above and below `box`, moving outward. The last ones overlap `box`.
    """
    left = max(min(round(box.x1), image_bounds.x2 - width_px), 0)
    preferred_top = max(round(box.y1) - _LABEL_HEIGHT_PX, 0)
    first_top = min(preferred_top, image_bounds.y2 - _LABEL_HEIGHT_PX)
    offsets_px = range(0, _CANDIDATE_ROW_COUNT * _LABEL_HEIGHT_PX, _LABEL_HEIGHT_PX)

    tops = []
    for offset_px in offsets_px:
        tops.append(first_top - offset_px)
        tops.append(round(box.y2) + offset_px)
    tops.extend(first_top + offset_px for offset_px in offsets_px)
    for top in tops:
        bottom = top + _LABEL_HEIGHT_PX
        if top >= 0 and bottom <= image_bounds.y2:
            yield Box(left, top, left + width_px, bottom)


def _is_region_free(region: Box, label_regions: Sequence[Box | None]) -> bool:
    """Return whether `region` overlaps no placed label. None is a label that did not fit."""
    return all(
        label_region is None or label_region.intersection_over_minimum(region) == 0
        for label_region in label_regions
    )


def _measure_label_width(text: str) -> int:
    (text_width_px, _), _ = cv2.getTextSize(text, FONT, _FONT_SCALE, 1)
    return text_width_px + 2 * _TEXT_PADDING_PX


def _draw_leader_line(image: np.ndarray, labeled_box: LabeledBox, label_region: Box) -> None:
    """Connect the left edge of the label to the top left corner of its box."""
    label_left, label_top, _, _ = label_region.round_corners()
    label_anchor = (label_left, label_top + _LABEL_HEIGHT_PX // 2)
    box_corner = labeled_box.box.round_corners()[:2]
    cv2.line(image, label_anchor, box_corner, labeled_box.color, 1, cv2.LINE_AA)


def _draw_label(image: np.ndarray, labeled_box: LabeledBox, label_region: Box) -> None:
    x1, y1, x2, y2 = label_region.round_corners()
    cv2.rectangle(image, (x1, y1), (x2 - 1, y2 - 1), labeled_box.color, cv2.FILLED)
    text_origin = (x1 + _TEXT_PADDING_PX, y2 - _TEXT_BASELINE_PX)
    cv2.putText(
        image, labeled_box.text, text_origin, FONT, _FONT_SCALE, _TEXT_COLOR, 1, cv2.LINE_AA
    )
