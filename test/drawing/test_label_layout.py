"""Tests of the layout of text labels."""

import itertools

from hypothesis import given
from hypothesis import strategies as st

from vad_ros import Box
from vad_ros.drawing.labels import layout_labels


@given(st.lists(st.tuples(st.integers(-50, 690), st.integers(-50, 400)), max_size=6))
def test_labels_of_small_group_are_inside_image_and_disjoint(centers):
    image_bounds = Box(0, 0, 640, 360)
    boxes = [Box.from_center(x, y, 60, 80) for x, y in centers]

    regions = layout_labels(boxes, [250] * len(boxes), image_bounds)

    assert None not in regions
    for region in regions:
        assert region.intersection_over_minimum(image_bounds) == 1
    for first_region, second_region in itertools.combinations(regions, 2):
        assert first_region.intersection_over_minimum(second_region) == 0
