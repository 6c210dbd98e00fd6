"""Matching of detections, audio and depth images to frames by stamp."""

import math

import numpy as np
import pytest

from vad_ros import Audio, Box, Camera, Depth, Detection, Detections, Frame, Sound, VadError
from vad_ros.core import MAX_DETECTIONS, MILLISECOND
from vad_ros.inputs.synchronizer import Continuity, InputSynchronizer, SensorInput

DETECTION = Detection(Box(10, 10, 30, 30))


@pytest.fixture
def synchronizer():
    return InputSynchronizer()


def create_frame(time_ms, width=64, encoding='bgr8'):
    return Frame(time_ms * MILLISECOND, np.zeros((48, width, 3), np.uint8), encoding)


def create_detections(time_ms):
    return Detections(time_ms * MILLISECOND, [DETECTION])


def create_depth(time_ms):
    return Depth(time_ms * MILLISECOND, np.ones((2, 2), np.float32))


def synchronize_frame(synchronizer, time_ms, **inputs):
    return synchronizer.synchronize(SensorInput(create_frame(time_ms), **inputs))


def get_detection_times_ms(synchronized_input):
    return [message.stamp // MILLISECOND for message in synchronized_input.detections]


@pytest.mark.parametrize(
    ('frame', 'expected_continuity', 'expected_counters'),
    [
        (create_frame(5033), Continuity.CONTINUOUS, {}),
        (create_frame(6000), Continuity.CONTINUOUS, {}),
        (create_frame(6001), Continuity.RESTARTED, {'time_jumps': 1}),
        (create_frame(5000), Continuity.OUT_OF_ORDER, {'images_out_of_order': 1}),
        (create_frame(4000), Continuity.OUT_OF_ORDER, {'images_out_of_order': 1}),
        (create_frame(3999), Continuity.REWOUND, {'time_jumps': 1}),
        (create_frame(5033, width=32), Continuity.RESTARTED, {}),
        (create_frame(5033, encoding='rgb8'), Continuity.RESTARTED, {}),
    ],
)
def test_continuity_depends_on_stamp_size_and_encoding(
    synchronizer, frame, expected_continuity, expected_counters
):
    assert synchronize_frame(synchronizer, 5000).continuity is Continuity.CONTINUOUS

    result = synchronizer.synchronize(SensorInput(frame))

    assert result.continuity is expected_continuity
    assert result.counters == expected_counters


def test_due_detections_are_sorted_and_future_detections_stay_queued(synchronizer):
    messages = [create_detections(time_ms) for time_ms in (1003, 1002, 900)]

    first_result = synchronize_frame(synchronizer, 1000, detections=messages)
    second_result = synchronize_frame(synchronizer, 1033)

    assert get_detection_times_ms(first_result) == [900, 1002]
    assert get_detection_times_ms(second_result) == [1003]
    assert second_result.counters == {'detections_matched': 1, 'boxes_used': 1}


def test_unstamped_detections_get_the_stamp_of_the_next_frame(synchronizer):
    synchronizer.add_detections(Detections(None, [DETECTION]))
    assert get_detection_times_ms(synchronize_frame(synchronizer, 1000)) == [1000]


def test_detections_older_than_a_returned_message_are_superseded(synchronizer):
    synchronize_frame(synchronizer, 1000, detections=[create_detections(1000)])

    messages = [create_detections(999), create_detections(1000)]
    result = synchronize_frame(synchronizer, 1033, detections=messages)

    assert get_detection_times_ms(result) == [1000]
    assert result.counters['detections_superseded'] == 1


def test_excessive_skew_is_reported_until_a_message_matches(synchronizer):
    result = synchronize_frame(synchronizer, 5000, detections=[create_detections(3499)])
    assert get_detection_times_ms(result) == []
    assert result.counters == {'detections_unmatched': 1}
    assert result.detection_skew_s == -1.501

    assert synchronize_frame(synchronizer, 5050).detection_skew_s == -1.501

    result = synchronize_frame(synchronizer, 5100, detections=[create_detections(3600)])
    assert get_detection_times_ms(result) == [3600]
    assert result.detection_skew_s == 0


def test_unusable_boxes_are_removed_and_counted(synchronizer):
    invalid_boxes = [Box(10, 10, 11, 30), Box(0, 0, 300, 30), Box(0, 0, math.nan, 30)]
    outside_box = Box(60, 10, 80, 30)
    detections = [DETECTION, *map(Detection, invalid_boxes), Detection(outside_box)]

    result = synchronize_frame(synchronizer, 1000, detections=[Detections(None, detections)])

    assert result.detections[0].people == [DETECTION]
    assert result.counters == {
        'detections_matched': 1,
        'boxes_used': 1,
        'boxes_invalid': 3,
        'boxes_outside': 1,
    }


def test_message_with_too_many_detections_is_rejected(synchronizer):
    with pytest.raises(VadError, match='past the limit'):
        synchronizer.add_detections(Detections(0, [DETECTION] * (MAX_DETECTIONS + 1)))


def test_size_change_supersedes_detections_of_earlier_images(synchronizer):
    synchronize_frame(synchronizer, 1000)

    messages = [create_detections(1000), create_detections(1033)]
    result = synchronizer.synchronize(SensorInput(create_frame(1033, width=32), messages))

    assert get_detection_times_ms(result) == [1033]


def test_detections_match_again_after_a_backward_time_jump(synchronizer):
    synchronize_frame(synchronizer, 5000, detections=[create_detections(5000)])
    result = synchronize_frame(synchronizer, 100, detections=[create_detections(100)])
    assert get_detection_times_ms(result) == [100]


def test_rejected_frame_leaves_its_inputs_for_the_next_frame(synchronizer):
    audio = Audio(0, np.zeros(160, np.int16), 16_000)
    synchronize_frame(synchronizer, 1000)

    rejected_result = synchronize_frame(
        synchronizer, 990, detections=[create_detections(990)], audio=[audio]
    )
    assert not rejected_result.detections
    assert not rejected_result.audio
    # Continuity is relative to the last accepted frame, not to the rejected one.
    assert synchronize_frame(synchronizer, 995).continuity is Continuity.OUT_OF_ORDER

    next_result = synchronize_frame(synchronizer, 1033)
    assert get_detection_times_ms(next_result) == [990]
    assert next_result.audio == (audio,)
    assert not synchronize_frame(synchronizer, 1066).audio


def test_nearest_depth_image_within_250_ms_is_selected(synchronizer):
    earlier_depth = create_depth(900)
    later_depth = create_depth(1050)
    synchronizer.add_depth(earlier_depth)

    assert synchronize_frame(synchronizer, 950, depths=[later_depth]).depth is earlier_depth
    assert synchronize_frame(synchronizer, 1000).depth is later_depth
    assert synchronize_frame(synchronizer, 1300).depth is later_depth
    assert synchronize_frame(synchronizer, 1301).depth is None


def test_reset_accepts_older_stamps_and_keeps_queued_inputs_and_calibration(synchronizer):
    camera = Camera.pinhole(64, 48, 60)
    synchronizer.set_camera(camera)
    synchronize_frame(synchronizer, 1000, detections=[create_detections(1000)])
    synchronizer.add_detections(create_detections(900))

    synchronizer.reset()
    result = synchronize_frame(synchronizer, 900, sound=Sound.VOICE)

    assert result.continuity is Continuity.CONTINUOUS
    assert get_detection_times_ms(result) == [900]
    assert result.camera is camera
    assert result.sound is Sound.VOICE
