"""Dynamic images (Bilen et al., CVPR 2016): a clip's motion, rank-pooled into one image."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from vad_ros.core import SECOND, Box, Frame
from vad_ros.core.settings import PRIMITIVES

FLOW_STRIDE_FRAMES = 3  # Optical flow is computed between frames that are this far apart.
MID_GRAY = 128  # The value of a dynamic image where nothing moved.

_EXPOSURE_SAMPLE_GRID = np.s_[::8, ::8, ...]  # The pixels from which exposure is estimated.


@dataclass(frozen=True)
class BodyGeometry:
    """How the upper body is cropped and pooled. A model is valid only with its own geometry."""

    frame_count: int = 10  # Samples per window.
    frame_rate: float = 25.0  # Samples per second.
    image_size: int = 224  # The side of the pooled image, in pixels.
    crop_side: float = 4.0  # The side of the square crop, in face heights.
    crop_offset_y: float = 1.1  # From the face's center down to the crop's, in face heights.
    gain: float = 0.125  # Gray levels per unit of pooled intensity, around mid-gray.
    primitive: str = PRIMITIVES[0]  # The image source, with the suffix `_di` if it is pooled.

    @classmethod
    def from_manifest(cls, manifest: Mapping[str, Any]) -> BodyGeometry:
        """Parse `manifest['geometry']`. Raise `KeyError`, `TypeError` or `ValueError` if bad."""
        entry = manifest['geometry']
        if entry['primitive'] not in PRIMITIVES:
            raise ValueError(
                f'there is no primitive {entry["primitive"]!r}: '
                f'geometry.primitive must be one of {", ".join(PRIMITIVES)}'
            )
        return cls(
            frame_count=int(entry['frames']),
            frame_rate=float(entry['frame_rate']),
            image_size=int(entry['size']),
            crop_side=float(entry['side']),
            crop_offset_y=float(entry['drop']),
            gain=float(entry['gain']),
            primitive=str(entry['primitive']),
        )

    def to_manifest_entry(self) -> dict[str, Any]:
        """Return the value to store as `manifest['geometry']`."""
        return {
            'frames': self.frame_count,
            'frame_rate': self.frame_rate,
            'size': self.image_size,
            'side': self.crop_side,
            'drop': self.crop_offset_y,
            'gain': self.gain,
            'primitive': self.primitive,
        }

    @property
    def duration_ns(self) -> int:
        """The time from a window's first sample to its last."""
        return round((self.frame_count - 1) * SECOND / self.frame_rate)

    @property
    def images_per_window(self) -> int:
        """The number of images that the backbone gets for one window of `frame_count` frames.

        `primitive` names the backbone's input type. The suffix `_di` means one dynamic image per
        window. Any other type has one optical flow image per `FLOW_STRIDE_FRAMES` frames.
        """
        if self.primitive.endswith('_di'):
            return 1
        return (self.frame_count - 1) // FLOW_STRIDE_FRAMES

    def get_upper_body_box(self, face: Box) -> Box:
        """Return the square crop for the person whose face box is `face`."""
        side_px = self.crop_side * face.height
        return Box.from_center(face.x, face.y + self.crop_offset_y * face.height, side_px, side_px)


def compute_pooling_weights(frame_count: int) -> np.ndarray:
    """Return the approximate rank-pooling weights of N = `frame_count` frames. They sum to 0.

    The weight of frame t = 1..N is the sum over j = t..N of (2j - N - 1) / j.
    """
    j = np.arange(1, frame_count + 1)
    summands = (2 * j - frame_count - 1) / j
    return np.cumsum(summands[::-1])[::-1]


def compute_resampled_weights(stamps: Sequence[int], geometry: BodyGeometry) -> np.ndarray:
    """Return a rank-pooling weight for each of the frames at `stamps`, which may be uneven.

    Pooling is defined on `geometry.frame_count` evenly spaced samples that end at the last stamp.
    Each sample is interpolated linearly between its two nearest frames.
    """
    frame_offsets_ns = np.array([stamp - stamps[-1] for stamp in stamps], float)
    sample_offsets_ns = np.linspace(-geometry.duration_ns, 0, geometry.frame_count)
    # Interpolating a frame's one-hot vector gives that frame's contribution to each sample.
    interpolation_matrix = np.array(
        [np.interp(sample_offsets_ns, frame_offsets_ns, one_hot) for one_hot in np.eye(len(stamps))]
    )
    return np.asarray(interpolation_matrix @ compute_pooling_weights(geometry.frame_count))


def compute_dynamic_image(
    frames: Sequence[Frame],
    weights: np.ndarray,
    box: Box,
    geometry: BodyGeometry,
    camera_motions: Sequence[np.ndarray] | None = None,
    equalize_exposure: bool = False,
) -> np.ndarray:
    """Return the weighted sum of `box` over `frames`: uint8 RGB, mid-gray where nothing moved.

    `weights` holds each frame's rank-pooling weight. `camera_motions` are 2x3 transforms that map
    the box from the last frame into each frame. `equalize_exposure` scales each crop to the last
    one's brightness. The sum is scaled by the constant `geometry.gain`, since stretching it to the
    full range would turn sensor noise into apparent motion.
    """
    crop_size = (geometry.image_size, geometry.image_size)
    crops = []
    for frame_index, frame in enumerate(frames):
        camera_motion = None if camera_motions is None else camera_motions[frame_index]
        crops.append(frame.sample_region(box, crop_size, camera_motion))
    valid_region = _find_valid_region(frames[-1].bounds, box, geometry.image_size, camera_motions)

    weighted_sum: np.ndarray = np.zeros(crops[-1].shape, np.float32)
    for crop, weight in zip(crops, weights, strict=True):
        exposure_ratio = 1.0
        if equalize_exposure:
            exposure_ratio = _estimate_exposure_ratio(crop[valid_region], crops[-1][valid_region])
        crop_weight = float(weight * exposure_ratio * geometry.gain)
        weighted_sum = cv2.addWeighted(weighted_sum, 1, crop, crop_weight, 0, dtype=cv2.CV_32F)

    image = np.full(weighted_sum.shape, MID_GRAY, np.uint8)
    # The assignment truncates, so adding 0.5 rounds to the nearest gray level.
    image[valid_region] = (weighted_sum[valid_region] + (MID_GRAY + 0.5)).clip(0, 255)
    return frames[-1].to_rgb(image)


def _estimate_exposure_ratio(crop: np.ndarray, reference_crop: np.ndarray) -> float:
    """Return the median factor that scales `crop` to the brightness of `reference_crop`."""
    if not crop.size:
        return 1.0
    # Adding 1 avoids dividing by zero at black pixels.
    reference_levels = reference_crop[_EXPOSURE_SAMPLE_GRID] + np.float32(1)
    levels = crop[_EXPOSURE_SAMPLE_GRID] + np.float32(1)
    ratios = (reference_levels / levels).ravel()
    median_index = ratios.size // 2
    return float(np.partition(ratios, median_index)[median_index])


def _find_valid_region(
    image_bounds: Box, box: Box, crop_size_px: int, camera_motions: Sequence[np.ndarray] | None
) -> tuple[slice, slice]:
    """Return the row and column slices of the resized crop of `box` that lie inside every frame.

    `camera_motions` are 2x3 transforms from the last frame into each frame, or `None` if static.
    """
    common_bounds = image_bounds
    for camera_motion in camera_motions or ():
        common_bounds = common_bounds.intersect(
            _map_bounds_to_last_frame(image_bounds, camera_motion)
        )
    scale = crop_size_px / box.width
    bounds_in_crop = common_bounds.translate(-box.x1, -box.y1).scale(scale, scale)
    inset_bounds = np.add(bounds_in_crop, (1, 1, -1, -1))  # Border pixels may blend with padding.
    x1, y1, x2, y2 = inset_bounds.clip(0, crop_size_px).round().astype(int)
    return slice(y1, y2), slice(x1, x2)


def _map_bounds_to_last_frame(image_bounds: Box, camera_motion: np.ndarray) -> Box:
    """Return an axis-aligned box inside an earlier frame's bounds, in last-frame coordinates.

    `camera_motion` is the 2x3 transform from the last frame into the earlier one.
    """
    width = image_bounds.x2
    height = image_bounds.y2
    corners = np.array([[(0, 0), (width, 0), (0, height), (width, height)]], float)
    mapped_corners = cv2.transform(corners, cv2.invertAffineTransform(camera_motion))[0]
    top_left, top_right, bottom_left, bottom_right = mapped_corners
    return Box(
        max(top_left[0], bottom_left[0]),
        max(top_left[1], top_right[1]),
        min(top_right[0], bottom_right[0]),
        min(bottom_left[1], bottom_right[1]),
    )
