"""Extract the mouth network's input: the mouth's motion relative to the head between two frames."""

from typing import NamedTuple

import cv2
import numpy as np

from vad_ros.core import Reason
from vad_ros.faces.head_motion import CROP_SIZE_PX, HeadMotion
from vad_ros.tracking.snapshots import TrackedFrame, TrackSnapshot

PATCH_PLANES = (
    'flow_x',  # Optical flow of the lower face relative to the head, positive to the right.
    'flow_y',  # The same, positive downward.
    'difference',  # Brightness change after compensating for the head's motion.
    'residual',  # Brightness change after compensating for the dense flow.
    'mouth_appearance',  # Gray levels of the lower face.
    'face_appearance',  # Gray levels of the whole face.
)
"""The planes of a patch, in order. A network reads a prefix of them."""

PATCH_ROWS = 24
PATCH_COLUMNS = 32

# Keys in the mouth cue's `CueOutput.values` that are inputs of the voice network.
OPENING_RATE = 'opening_rate'
LIP_FLOW_MAGNITUDE = 'lip_flow_magnitude'

# Regions of the face crop, as rows and columns.
_LOWER_FACE_REGION = np.s_[26:62, 8:56]
_WHOLE_FACE_REGION = np.s_[2:62, 8:56]
_CROP_GRID = np.dstack(np.meshgrid(np.arange(CROP_SIZE_PX), np.arange(CROP_SIZE_PX)))
_LOWER_FACE_GRID = _CROP_GRID.astype(np.float32)[_LOWER_FACE_REGION]  # Each pixel's (x, y).

_MID_GRAY = 128
_MAX_PATCH_VALUE = 127
_COMPRESSION_GAIN = 36  # Patch units per unit of arcsinh.
_FLOW_GAIN_PER_PX = 4  # The compression is nearly linear for flow below the reciprocal of this.
_LINEAR_DIFFERENCE_LEVELS = 6  # The compression is nearly linear below this brightness change.

_FLOW_Y_PLANE_INDEX = PATCH_PLANES.index('flow_y')
_LIP_REGION_SIDE_PX = 16
_LIP_REGION = np.s_[_FLOW_Y_PLANE_INDEX, 6:22, 8:24]  # Plane, rows and columns of a patch.
_UPPER_LIP_ROWS = np.s_[:4]  # Within the lip region.
_LOWER_LIP_ROWS = np.s_[6:]
_OPENING_RATE_SCALE = 30  # In patch units, as is the next scale.
_LIP_FLOW_SCALE = 40


class MouthFeatures(NamedTuple):
    """The mouth network's input for one track and one sampling interval.

    `patch` is int8 of shape (len(PATCH_PLANES), PATCH_ROWS, PATCH_COLUMNS). `head_features` is
    float32: the head's compressed x and y displacement, from about -1 to 1, followed by the
    image-quality features.
    """

    patch: np.ndarray
    head_features: np.ndarray


class LipMotion(NamedTuple):
    """A summary of the vertical flow at the lips. Both values are about 1 for fast motion."""

    opening_rate: float  # Negative while the mouth closes.
    flow_magnitude: float


def extract_mouth_features(tracked_frame: TrackedFrame) -> dict[TrackSnapshot, MouthFeatures]:
    """Return the features of each valid track whose head motion was estimated on this frame.

    Estimation may skip a motionless face and repeat the previous result. Such a track is left out.
    """
    features_by_track = {}
    for track in tracked_frame.tracks:
        if track.invalid_reason is not Reason.NONE:
            continue
        if track.head_motion is not None and not track.head_motion.is_skipped:
            features_by_track[track] = compute_mouth_features(track.head_motion)
    return features_by_track


def compute_mouth_features(head_motion: HeadMotion) -> MouthFeatures:
    """Convert a pair of face crops and their optical flow to the mouth network's input.

    The result has an int8 stack of flow and appearance images (the patch), and a vector of the
    head's (x, y) displacement followed by the image-quality features.
    """
    # arcsinh is nearly linear below half a pixel, and logarithmic above.
    compressed_displacement = np.arcsinh(2 * head_motion.crop_displacement) / 2
    head_features = np.concatenate(
        [compressed_displacement, head_motion.quality_features], dtype=np.float32
    )
    return MouthFeatures(_quantize_patch(_compute_patch(head_motion)), head_features)


def compute_lip_motion(features: MouthFeatures) -> LipMotion:
    """Return how fast the mouth opens, and the root mean square of the lips' vertical flow.

    Both are unitless, and about 1 for fast motion.
    """
    lip_flow_y = features.patch[_LIP_REGION]
    upper_lip_flow = cv2.mean(lip_flow_y[_UPPER_LIP_ROWS])[0]
    lower_lip_flow = cv2.mean(lip_flow_y[_LOWER_LIP_ROWS])[0]
    return LipMotion(
        opening_rate=float(lower_lip_flow - upper_lip_flow) / _OPENING_RATE_SCALE,
        flow_magnitude=cv2.norm(lip_flow_y) / _LIP_REGION_SIDE_PX / _LIP_FLOW_SCALE,
    )


def _compute_patch(head_motion: HeadMotion) -> np.ndarray:
    """Return the mouth network's input images: float32, `PATCH_PLANES` x rows x columns.

    Flow is in crop pixels, and the other planes are in gray levels. The global flow is the head's
    rigid motion, so removing it leaves the motion of the lips and jaw.
    """
    previous_mouth = head_motion.previous_crop[_LOWER_FACE_REGION].astype(np.float32)
    current_crop = head_motion.current_crop.astype(np.float32)
    dense_flow = head_motion.flow[_LOWER_FACE_REGION]
    # Broadcasting over a trailing axis of length 2 is far slower than over a tiled row.
    global_flow = head_motion.global_flow[np.newaxis].repeat(_LOWER_FACE_GRID.shape[1], axis=0)
    relative_flow = dense_flow - global_flow
    head_aligned_mouth = _warp_image(current_crop, _LOWER_FACE_GRID + global_flow)
    flow_aligned_mouth = _warp_image(current_crop, _LOWER_FACE_GRID + dense_flow)

    mouth_planes = (
        relative_flow[..., 0],
        relative_flow[..., 1],
        head_aligned_mouth - previous_mouth,
        flow_aligned_mouth - previous_mouth,
        head_aligned_mouth - _MID_GRAY,
    )
    patch_size = (PATCH_COLUMNS, PATCH_ROWS)
    resized_planes = [cv2.resize(plane, patch_size) for plane in mouth_planes]
    face = cv2.resize(current_crop[_WHOLE_FACE_REGION], patch_size, interpolation=cv2.INTER_AREA)
    return np.array([*resized_planes, face - _MID_GRAY])


def _quantize_patch(patch: np.ndarray) -> np.ndarray:
    """Compress the flow and brightness-change planes of `patch` in place, and convert it to int8.

    Lips move by a fraction of a pixel and hands by many pixels. arcsinh keeps both within 8 bits.
    """
    # Planes 0 and 1 are the flow, and planes 2 and 3 the brightness changes.
    patch[:2] = _COMPRESSION_GAIN * np.arcsinh(_FLOW_GAIN_PER_PX * patch[:2])
    patch[2:4] = _COMPRESSION_GAIN * np.arcsinh(patch[2:4] / _LINEAR_DIFFERENCE_LEVELS)
    return patch.clip(-_MAX_PATCH_VALUE, _MAX_PATCH_VALUE).round().astype(np.int8)


def _warp_image(image: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
    """Sample `image` bilinearly at `coordinates`, an H x W x 2 array of (x, y)."""
    return cv2.remap(image, coordinates, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)  # type: ignore[call-overload,no-any-return]
