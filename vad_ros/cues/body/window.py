"""One track's window of frames, and the images and motion features that are computed from it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from vad_ros.core import Box, Frame, Reason
from vad_ros.cues.body.dynamic_images import (
    FLOW_STRIDE_FRAMES,
    MID_GRAY,
    BodyGeometry,
    compute_dynamic_image,
)
from vad_ros.cues.body.head_trajectory import HeadTrajectory
from vad_ros.cues.body.optical_flow import compute_flow_images, pool_flow_images

_HEAD_CROP_SIDE_FACE_HEIGHTS = 1.2
_HEAD_IMAGE_SIZE_PX = 64
_ARM_CROP_SIDE_FACE_HEIGHTS = 3
_ARM_CROP_OFFSET_FRACTION = 0.55  # From the chin down to the crop's center, in crop side lengths.
_ARM_IMAGE_SIZE_PX = 48

_TYPICAL_CONTRAST_LEVELS = 8.0  # The dynamic image's contrast at which the activity is about 0.
_MAX_ACTIVITY = 1.5


@dataclass(frozen=True)
class BodyWindow:
    """References to a window's frames, from which images are computed on demand."""

    frames: Sequence[Frame]
    sample_indices: Sequence[int]  # The index of the nearest frame to each evenly spaced sample.
    pooling_weights: np.ndarray  # One for each frame.
    geometry: BodyGeometry
    face: Box  # In the last frame.
    camera_motions: Sequence[np.ndarray] | None = None  # From the last frame into each frame.
    # Only stabilized windows have a trajectory, and only their exposure is equalized.
    head_trajectory: HeadTrajectory | None = None

    def compute_dynamic_image(self) -> np.ndarray:
        """Return the upper body's motion over the frames, rank-pooled into one uint8 RGB image."""
        return self._compute_region_dynamic_image(
            self.geometry.get_upper_body_box(self.face), self.geometry
        )

    def compute_backbone_images(self) -> list[np.ndarray]:
        """Return the backbone's RGB input: one dynamic image, or a sequence of flow images.

        `geometry.primitive` selects it: `rgb` or a flow method, with the suffix `_di` if the images
        are pooled into a dynamic image, as in `brox_di`.
        """
        method, _, dynamic_image_suffix = self.geometry.primitive.partition('_')
        if method == 'rgb':
            return [self.compute_dynamic_image()]
        flow_images = self.compute_flow_images(method)
        if dynamic_image_suffix:
            return [pool_flow_images(flow_images)]
        return flow_images

    def compute_flow_images(self, method: str) -> list[np.ndarray]:
        """Return the upper body's RGB flow images, between samples `FLOW_STRIDE_FRAMES` apart.

        `method` is a key of `FLOW_METHODS`.
        """
        box = self.geometry.get_upper_body_box(self.face)
        crop_size = (self.geometry.image_size, self.geometry.image_size)
        crops = []
        for frame_index in self.sample_indices[::FLOW_STRIDE_FRAMES]:
            frame = self.frames[frame_index]
            camera_motion = self.camera_motions[frame_index] if self.camera_motions else None
            crops.append(frame.to_gray(frame.sample_region(box, crop_size, camera_motion)))
        return compute_flow_images(crops, method)

    def compute_head_activity(self) -> float:
        """Return how much the head moved: about 0 is typical, and -2 is perfectly still.

        This is the log contrast of the dynamic image, to which an ImageNet network is nearly
        invariant. It needs only the head's region, at a small fraction of the backbone's cost.
        """
        side_px = _HEAD_CROP_SIDE_FACE_HEIGHTS * self.face.height
        box = Box.from_center(self.face.x, self.face.y, side_px, side_px)
        return self._compute_activity(box, _HEAD_IMAGE_SIZE_PX)

    def compute_arm_activity(self) -> float:
        """Return how much the shoulders, arms and hands moved, as a log contrast.

        The contrast is that of the dynamic image of a square below the face. -2 is perfectly still.
        """
        side_px = _ARM_CROP_SIDE_FACE_HEIGHTS * self.face.height
        center_y = self.face.y2 + _ARM_CROP_OFFSET_FRACTION * side_px
        box = Box.from_center(self.face.x, center_y, side_px, side_px)
        return self._compute_activity(box, _ARM_IMAGE_SIZE_PX)

    def _compute_activity(self, box: Box, output_side_px: int) -> float:
        """Return the amount of motion in `box`: the log of its dynamic image's relative contrast.

        `box` is resized to a square of `output_side_px`. The result is 0 at a typical contrast, and
        at most `_MAX_ACTIVITY`. Blurring suppresses sensor noise, and adding 1 keeps the logarithm
        finite for a still region.
        """
        image = self._compute_region_dynamic_image(
            box, replace(self.geometry, image_size=output_side_px)
        )
        contrast = np.abs(cv2.blur(image, (3, 3)) - np.float32(MID_GRAY)).mean()
        return min(math.log((contrast + 1) / _TYPICAL_CONTRAST_LEVELS), _MAX_ACTIVITY)

    def _compute_region_dynamic_image(self, box: Box, geometry: BodyGeometry) -> np.ndarray:
        """Return the dynamic image of `box`.

        The frames' exposure is equalized only if the window has a `head_trajectory`.
        """
        return compute_dynamic_image(
            self.frames,
            self.pooling_weights,
            box,
            geometry,
            self.camera_motions,
            equalize_exposure=self.head_trajectory is not None,
        )


WindowOrReason = BodyWindow | Reason
"""A track's window, or the reason why it is unusable."""
