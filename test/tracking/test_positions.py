"""Tests of the direction and distance of a face."""

import math

import cv2
import numpy as np
import pytest
from clips import create_detector, get_face_box

from vad_ros import Box, Camera, Depth
from vad_ros.benchmarks.video_corruptions import rotate_camera
from vad_ros.benchmarks.video_perturbations import replace_pixels, resize_frames
from vad_ros.evaluation.replay import replay_recording


def create_camera(focal_length_px, width=176, height=144):
    """Return a pinhole camera, by default for the size of the talking clip."""
    field_of_view_deg = 2 * math.degrees(math.atan(width / 2 / focal_length_px))
    return Camera.pinhole(width, height, field_of_view_deg)


def compute_last_status(recorded_frames, camera, **settings):
    with create_detector(**settings) as detector:
        detector.set_camera(camera)
        return list(replay_recording(detector, recorded_frames))[-1].status


def attach_constant_depth(recorded_frames, depth_values):
    return [
        recorded_frame._replace(depths=[Depth(recorded_frame.frame.stamp, depth_values)])
        for recorded_frame in recorded_frames
    ]


@pytest.fixture(scope='module')
def reference_status(talking_clip):
    """The status after 25 frames, with a focal length of 300 px."""
    return compute_last_status(talking_clip[:25], create_camera(300))


def test_distance_is_inversely_proportional_to_face_height(talking_clip, reference_status):
    expected_distance_m = 300 * 0.183 / get_face_box(talking_clip[24]).height
    assert reference_status.distance == pytest.approx(expected_distance_m, rel=0.12)

    half_size_frames = resize_frames(talking_clip[:25], 0.5)
    status = compute_last_status(half_size_frames, create_camera(300, 88, 72))
    assert status.distance == pytest.approx(2 * reference_status.distance, rel=0.1)


def test_distance_is_independent_of_image_rotation(talking_clip, reference_status):
    recording = rotate_camera(talking_clip[:40], 1)
    status = compute_last_status(recording, create_camera(300, 144, 176), box_kind='person')
    assert status.distance == pytest.approx(reference_status.distance, rel=0.12)


def test_distance_is_unknown_without_calibration(talking_clip):
    assert math.isnan(compute_last_status(talking_clip[:25], camera=None).distance)


def test_distance_and_facing_are_independent_of_camera_yaw(talking_clip, reference_status):
    original_intrinsics = np.array([[300.0, 0, 88], [0, 300, 72], [0, 0, 1]])
    wide_camera = create_camera(300, 900, 300)
    yaw_rotation, _ = cv2.Rodrigues(np.array([0, math.radians(35), 0]))
    homography = wide_camera.k @ yaw_rotation @ np.linalg.inv(original_intrinsics)

    def warp_box(box):
        edge_centers = [[box.x1, box.y], [box.x, box.y1], [box.x2, box.y], [box.x, box.y2]]
        warped_points = cv2.perspectiveTransform(np.float32([edge_centers]), homography)
        left, top, right, bottom = warped_points[0].tolist()
        return Box(left[0], top[1], right[0], bottom[1])

    def warp_frame(recorded_frame):
        pixels = cv2.warpPerspective(recorded_frame.frame.pixels, homography, (900, 300))
        return replace_pixels(recorded_frame, pixels, warp_box)

    status = compute_last_status(map(warp_frame, talking_clip[:25]), wide_camera)

    assert status.direction[0] > 0.5
    assert status.distance == pytest.approx(reference_status.distance, rel=0.12)
    assert status.facing > 0.7
    assert reference_status.facing > 0.7


@pytest.mark.parametrize(
    ('dtype', 'valid_value', 'invalid_value'), [(np.uint16, 2500, 0), (np.float32, 2.5, np.nan)]
)
def test_valid_depth_takes_precedence_over_face_height(
    talking_clip, dtype, valid_value, invalid_value
):
    camera = create_camera(3000)
    partly_valid_depth = np.full((72, 88), valid_value, dtype)
    partly_valid_depth[::3] = invalid_value
    invalid_depth = np.full_like(partly_valid_depth, invalid_value)

    with_valid_depth = attach_constant_depth(talking_clip[:9], partly_valid_depth)
    with_invalid_depth = attach_constant_depth(talking_clip[:9], invalid_depth)

    assert compute_last_status(with_valid_depth, camera).distance == pytest.approx(2.5, abs=0.01)
    assert compute_last_status(with_invalid_depth, camera).distance > 5
