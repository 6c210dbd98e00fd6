"""Tests of box rotation and of the camera model."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vad_ros import Box, Camera, Frame


def create_camera_info(distortion_model, intrinsics, distortion):
    """Return a mock `CameraInfo` message for a 1280x960 image."""
    return SimpleNamespace(
        width=1280,
        height=960,
        distortion_model=distortion_model,
        k=intrinsics.ravel(),
        d=distortion,
        roi=SimpleNamespace(x_offset=0, y_offset=0, width=0, height=0),
    )


@given(st.integers(0, 3), st.integers(0, 6), st.integers(0, 3))
def test_box_rotation_matches_frame_rotation_and_is_invertible(quarter_turns, x, y):
    pixels = np.zeros((6, 10), np.uint8)
    pixels[y : y + 2, x : x + 3] = 1
    frame = Frame(0, pixels, 'mono8')
    box = Box(x, y, x + 3, y + 2)

    rotated_frame = frame.rotate_90(quarter_turns)
    rotated_box = box.rotate_90(quarter_turns, frame.bounds)

    x1, y1, x2, y2 = rotated_box
    assert rotated_frame.pixels[y1:y2, x1:x2].sum() == rotated_box.area == 6
    assert rotated_box.rotate_90(-quarter_turns, rotated_frame.bounds) == box


@pytest.mark.parametrize(
    ('distortion_model', 'coefficients', 'project_points'),
    [
        ('plumb_bob', [-0.1, 0.02, 0.001, 0.002, 0.0], cv2.projectPoints),
        ('equidistant', [-0.1, 0.02, 0.001, 0.002], cv2.fisheye.projectPoints),
    ],
)
def test_rays_invert_lens_distortion_at_half_resolution(
    distortion_model, coefficients, project_points
):
    intrinsics = np.array([[900.0, 0, 630], [0, 910, 470], [0, 0, 1]])
    distortion = np.array(coefficients)
    expected_ray = np.array([[[0.36, -0.48, 0.8]]])
    pixel, _ = project_points(expected_ray, np.zeros(3), np.zeros(3), intrinsics, distortion)
    camera = Camera.from_info(create_camera_info(distortion_model, intrinsics, distortion))

    ray = camera.compute_rays(Box(0, 0, 640, 480), pixel.reshape(1, 2) / 2)

    assert ray.ravel() == pytest.approx(expected_ray.ravel(), abs=2e-3)


@pytest.mark.parametrize('distortion_model', ['plumb_bob', 'equidistant'])
def test_zero_intrinsics_give_no_camera(distortion_model):
    camera_info = create_camera_info(distortion_model, np.zeros(9), np.zeros(4))
    assert Camera.from_info(camera_info) is None
