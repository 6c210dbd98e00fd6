"""The optical flow methods, and their encodings as images."""

import cv2
import numpy as np
import pytest

from vad_ros.cues.body.optical_flow import (
    FLOW_METHODS,
    encode_flow_as_channels,
    encode_flow_as_hues,
    pool_flow_images,
)

IMAGE_SIZE = (224, 224)
INTERIOR_REGION = np.s_[20:-20, 20:-20]
AFFINE_MOTIONS = {
    'small_translation': np.array([[1, 0, 0.4], [0, 1, -0.3]]),
    'large_translation': np.array([[1.0, 0, 9], [0, 1, 6]]),
    'rotation_and_zoom': cv2.getRotationMatrix2D((112, 112), 3, 1.02),
}


@pytest.mark.parametrize('motion_name', AFFINE_MOTIONS)
@pytest.mark.parametrize('method', FLOW_METHODS)
def test_flow_method_recovers_affine_motion(talking_clip, method, motion_name):
    motion = AFFINE_MOTIONS[motion_name]
    frame = talking_clip[0].frame
    image = frame.crop_region(frame.bounds, IMAGE_SIZE, grayscale=True)
    warped_image = cv2.warpAffine(image, motion, IMAGE_SIZE, borderMode=cv2.BORDER_REFLECT)
    rows, columns = np.indices(image.shape)
    homogeneous_coordinates = np.dstack([columns, rows, np.ones_like(rows)])
    expected_flow = homogeneous_coordinates @ (motion - np.eye(2, 3)).T

    flow = FLOW_METHODS[method].compute_flow(image, warped_image)

    endpoint_errors_px = np.linalg.norm(flow - expected_flow, axis=-1)[INTERIOR_REGION]
    mean_magnitude_px = np.linalg.norm(expected_flow, axis=-1).mean()
    assert endpoint_errors_px.mean() < 0.15 + 0.08 * mean_magnitude_px


def test_flow_encodings_match_paper():
    flow = np.array([[[0, 0], [2, 0], [0, -1]]], np.float32)

    channel_image = encode_flow_as_channels(flow)
    hue_image = encode_flow_as_hues(flow)

    assert channel_image.tolist() == [[[128, 128, 0], [160, 128, 32], [128, 112, 16]]]
    expected_hues = [[255, 255, 255], [255, 0, 0], [191, 128, 255]]
    np.testing.assert_allclose(hue_image[0], expected_hues, atol=1)
    assert (pool_flow_images([hue_image] * 3) == 128).all()
