"""Distances from the camera calibration and the depth images of a bag."""

import csv

import numpy as np
import pytest

from vad_ros import Camera
from vad_ros.recordings.bags.writer import create_message, open_bag_writer

WIDTH_PX = 176
HEIGHT_PX = 144
FIELD_OF_VIEW_DEG = 33  # At this field of view, the size of the face implies a distance of 1 m.
DEPTH_MM = 4000


@pytest.fixture(scope='module')
def calibrated_bag(talking_clip, tmp_path_factory):
    """The path of a bag with a `CameraInfo`, and a constant depth image for each frame."""
    path = tmp_path_factory.mktemp('calibration') / 'bag'
    camera_info = create_message(
        'sensor_msgs/msg/CameraInfo',
        k=Camera.pinhole(WIDTH_PX, HEIGHT_PX, FIELD_OF_VIEW_DEG).k.ravel(),
        d=np.zeros(5),
        width=WIDTH_PX,
        height=HEIGHT_PX,
    )
    depth_data = np.full(WIDTH_PX * HEIGHT_PX, DEPTH_MM, '<u2').view(np.uint8)
    with open_bag_writer(path) as writer:
        writer.write_message('/camera_info', 0, camera_info)
        for recorded_frame in talking_clip[:80]:
            frame = recorded_frame.frame
            depth_image = create_message(
                'sensor_msgs/msg/Image',
                header=writer.message_factory.create_header(frame.stamp),
                width=WIDTH_PX,
                height=HEIGHT_PX,
                step=2 * WIDTH_PX,
                encoding='16UC1',
                data=depth_data,
            )
            writer.write_message('/depth', frame.stamp, depth_image)
            writer.write_detections(frame.stamp, recorded_frame.detections.people, 'face')
            writer.write_image(frame, jpeg=False)
    return path


@pytest.mark.parametrize(
    ('topic_flags', 'expected_distance_m', 'expected_floor'),
    [(['--image-topic', 'image'], 1, '1'), (['--depth-topic', 'depth'], 4, '0')],
    ids=['calibration', 'depth'],
)
def test_speaker_gets_the_floor_only_within_max_distance(
    run_cli, calibrated_bag, tmp_path, topic_flags, expected_distance_m, expected_floor
):
    output_path = tmp_path / 'out.csv'
    flags = ('--output', output_path, '--device', 'cpu', '--max-distance', '2', *topic_flags)
    run_cli('run', calibrated_bag, *flags)
    with output_path.open() as file:
        last_row = list(csv.DictReader(file))[-1]
    assert last_row['state'] == 'speaking'
    assert round(float(last_row['distance'])) == expected_distance_m
    assert last_row['floor'] == expected_floor


def test_max_distance_without_calibration_gives_a_warning(run_cli, talking_bag, tmp_path):
    output = run_cli('run', talking_bag, '--output', tmp_path / 'out.csv', '--max-distance', '2')
    assert 'has no effect' in output
