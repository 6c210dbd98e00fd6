"""Tests of matching detections to a frame, in time and in coordinates."""

import math

import numpy as np
import pytest

from vad_ros import Box, Detection, Detections, Frame, VadError
from vad_ros.core import MAX_DETECTIONS, MILLISECOND
from vad_ros.inputs.detections import map_box_to_image
from vad_ros.inputs.synchronizer import InputSynchronizer, SensorInput

BLANK_PIXELS = np.zeros((480, 640, 3), np.uint8)
VALID_DETECTION = Detection(Box.from_center(100, 200, 80, 200))


def synchronize_frame(synchronizer, stamp_ms):
    return synchronizer.synchronize(SensorInput(Frame(stamp_ms * MILLISECOND, BLANK_PIXELS)))


def get_detection_stamps_ms(synchronized_input):
    return [message.stamp / MILLISECOND for message in synchronized_input.detections]


def test_early_detections_wait_for_their_frame_and_late_ones_are_sorted():
    synchronizer = InputSynchronizer()
    for stamp_ms in (12_000, 9_200, 10_500, 9_100):
        synchronizer.add_detections(Detections(stamp_ms * MILLISECOND, [VALID_DETECTION]))

    first_input = synchronize_frame(synchronizer, 10_000)
    assert get_detection_stamps_ms(first_input) == [9_100, 9_200]
    assert first_input.counters['detections_unmatched'] == 1

    superseded_message = Detections(9_000 * MILLISECOND + 1, [VALID_DETECTION])
    synchronizer.add_detections(superseded_message)
    assert get_detection_stamps_ms(synchronize_frame(synchronizer, 10_500)) == [10_500]


def test_unusable_boxes_are_removed_and_counted():
    unusable_boxes = [
        Box(math.nan, 0, 9, 9),
        Box(0, 0, math.inf, 9),
        Box(5, 5, 5, 5),
        Box(0, 0, 1e9, 1e9),
        Box(900, 0, 990, 90),
    ]
    synchronizer = InputSynchronizer()
    detections = [*map(Detection, unusable_boxes), VALID_DETECTION]
    synchronizer.add_detections(Detections(None, detections))

    synchronized_input = synchronize_frame(synchronizer, 7)

    assert synchronized_input.detections[0].people == [VALID_DETECTION]
    assert synchronized_input.counters['boxes_invalid'] == 4
    assert synchronized_input.counters['boxes_outside'] == 1


def test_message_with_too_many_detections_is_rejected():
    message = Detections(0, [VALID_DETECTION] * (MAX_DETECTIONS + 1))
    with pytest.raises(VadError, match='limit of 256'):
        InputSynchronizer().add_detections(message)


@pytest.mark.parametrize(
    ('fit', 'box'),
    [
        ('stretch', Box(80, 80, 160, 160)),
        ('letterbox', Box(80, 100, 160, 160)),
        ('letterbox_corner', Box(80, 60, 160, 120)),
        ('crop', Box(160 / 3, 80, 160, 160)),
    ],
)
def test_box_in_detector_pixels_maps_to_image_pixels(fit, box):
    image_box = map_box_to_image(box, (320, 320), fit, Box(0, 0, 640, 480))
    assert image_box == pytest.approx(Box(160, 120, 320, 240))
