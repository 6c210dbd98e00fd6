"""Optical flow encoded as RGB images: the flow-based motion primitives of the ICIAP 2019 paper."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from vad_ros.cues.body.brox_flow import compute_brox_flow
from vad_ros.cues.body.dynamic_images import MID_GRAY, compute_pooling_weights

_GRAY_LEVELS_PER_PX = 16
_MIN_NORMALIZATION_RANGE_PX = 1.0  # Normalizing by a smaller flow would amplify sensor noise.
_POOLING_GAIN = 0.5


class FlowMethod(NamedTuple):
    """A flow algorithm and the image encoding that is used with it.

    `compute_flow` maps two grayscale images to an H x W x 2 flow in pixels, as (x, y).
    `encode_flow` maps that flow to a uint8 RGB image.
    """

    compute_flow: Callable[[np.ndarray, np.ndarray], np.ndarray]
    encode_flow: Callable[[np.ndarray], np.ndarray]


def compute_tvl1_flow(previous_image: np.ndarray, next_image: np.ndarray) -> np.ndarray:
    """Return the TV-L1 flow of Zach, Pock and Bischof (DAGM 2007)."""
    from skimage.registration import optical_flow_tvl1

    flow_y, flow_x = optical_flow_tvl1(previous_image, next_image)  # type: ignore[no-untyped-call]
    return np.dstack([flow_x, flow_y])


def compute_dis_flow(previous_image: np.ndarray, next_image: np.ndarray) -> np.ndarray:
    """Return H x W x 2 (x, y) flow in pixels, by dense inverse search (Kroeger et al., 2016)."""
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    return estimator.calc(previous_image, next_image, None)  # type: ignore[call-overload,no-any-return]


def encode_flow_as_channels(flow: np.ndarray) -> np.ndarray:
    """Encode x in red and y in green, both around mid-gray, and the magnitude in blue."""
    channels_px = np.dstack([flow, np.linalg.norm(flow, axis=-1)])
    gray_levels = _GRAY_LEVELS_PER_PX * channels_px + (MID_GRAY, MID_GRAY, 0)
    return np.asarray(gray_levels.round().clip(0, 255), np.uint8)


def encode_flow_as_hues(flow: np.ndarray) -> np.ndarray:
    """Return a uint8 RGB image with the flow's direction as hue and its magnitude as saturation.

    Saturation is full at the largest x or y component, or `_MIN_NORMALIZATION_RANGE_PX` if larger.
    """
    flow_range_px = max(np.abs(flow).max(), _MIN_NORMALIZATION_RANGE_PX)
    flow_x, flow_y = cv2.split((flow / flow_range_px).astype(np.float32))
    magnitude, angle_deg = cv2.cartToPolar(flow_x, flow_y, angleInDegrees=True)
    hsv_image = np.dstack([angle_deg, magnitude.clip(0, 1), np.ones_like(angle_deg)])
    return np.asarray((255 * cv2.cvtColor(hsv_image, cv2.COLOR_HSV2RGB)).round(), np.uint8)


FLOW_METHODS = {
    'brox': FlowMethod(compute_brox_flow, encode_flow_as_channels),
    'tvl1': FlowMethod(compute_tvl1_flow, encode_flow_as_hues),
    'dis': FlowMethod(compute_dis_flow, encode_flow_as_hues),
}


def compute_flow_images(crops: Sequence[np.ndarray], method: str) -> list[np.ndarray]:
    """Return an RGB flow image for each consecutive pair of grayscale `crops`.

    `method` is a key of `FLOW_METHODS`.
    """
    compute_flow, encode_flow = FLOW_METHODS[method]
    return [
        encode_flow(compute_flow(previous_crop, next_crop))
        for previous_crop, next_crop in itertools.pairwise(crops)
    ]


def pool_flow_images(images: Sequence[np.ndarray]) -> np.ndarray:
    """Return the uint8 dynamic image of a sequence of flow images."""
    weighted_sum = np.tensordot(compute_pooling_weights(len(images)), np.stack(images), 1)
    # The conversion truncates, so adding 0.5 rounds to the nearest gray level.
    return np.asarray((_POOLING_GAIN * weighted_sum + (MID_GRAY + 0.5)).clip(0, 255), np.uint8)
