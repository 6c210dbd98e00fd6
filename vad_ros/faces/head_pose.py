"""Estimates the yaw of a head from the landmarks of the face detectors."""

import math
from typing import NamedTuple

from vad_ros.core import MILLISECOND, Box, Frame
from vad_ros.core.math import compute_sigmoid
from vad_ros.faces.detectors import FaceDetection, FaceDetector
from vad_ros.faces.face_search import detect_faces_near_box
from vad_ros.utils.scheduling import is_due

_LANDMARK_DETECTION_INTERVAL_NS = 600 * MILLISECOND
_POSE_TIMEOUT_NS = 1500 * MILLISECOND
_SMOOTHING_ALPHA = 0.6  # The weight of the newest detection.
_MIN_FACE_OVERLAP = 0.5

# The profile weight rises linearly from 0 to 1 between these absolute yaw ratios.
_PROFILE_START_YAW_RATIO = 0.12
_FULL_PROFILE_YAW_RATIO = 0.18

# A logistic regression from the yaw ratio to a yaw below 25 degrees, as measured by MediaPipe
# Face Mesh.
_FACING_MIDPOINT_YAW_RATIO = 0.113
_FACING_SLOPE = 54.0


class HeadPose(NamedTuple):
    """An immutable estimate of a head's yaw.

    Attributes:
        yaw_ratio: The moving average of `FaceDetection.yaw_ratio`, or NaN before any detection.
        box_scale: The height of the face detector's box divided by that of the tracked box. It
            differs from 1 if an external detector draws face boxes differently.
        stamp: The stamp of the newest detection.
    """

    yaw_ratio: float = math.nan
    box_scale: float = 1.0
    stamp: int = 0

    @property
    def profile_weight(self) -> float:
        """How far the face is in profile, from 0 (frontal or unknown) to 1."""
        ramp_width = _FULL_PROFILE_YAW_RATIO - _PROFILE_START_YAW_RATIO
        weight = (abs(self.yaw_ratio) - _PROFILE_START_YAW_RATIO) / ramp_width
        return min(weight, 1.0) if weight > 0 else 0.0  # An unknown (NaN) yaw gives 0.

    def compute_facing_probability(self, stamp: int) -> float:
        """Return the probability that the face points at the camera, or NaN if unknown or stale.

        A nose that points at the lens lies on its own line of sight, so it appears in the middle
        of the face at any image position. No correction for the optical axis is needed.
        """
        if math.isnan(self.yaw_ratio) or stamp - self.stamp > _POSE_TIMEOUT_NS:
            return math.nan
        logit = _FACING_SLOPE * (_FACING_MIDPOINT_YAW_RATIO - abs(self.yaw_ratio))
        return float(compute_sigmoid(logit))


UNKNOWN_HEAD_POSE = HeadPose()


class HeadPoseEstimator:
    """Smooths the detections of one face into `pose`."""

    def __init__(self) -> None:
        self.pose = UNKNOWN_HEAD_POSE
        self._last_landmark_search_stamp: int | None = None

    def add_detection(self, stamp: int, face: FaceDetection) -> None:
        """Update `pose` with the moving average of `yaw_ratio`, given a detection at `stamp`.

        The yaw ratio is the nose's horizontal offset from the middle of the face, in face widths.
        It is NaN until the first detection, which initializes the average.
        """
        previous_ratio = face.yaw_ratio if math.isnan(self.pose.yaw_ratio) else self.pose.yaw_ratio
        yaw_ratio = previous_ratio + _SMOOTHING_ALPHA * (face.yaw_ratio - previous_ratio)
        self.pose = HeadPose(yaw_ratio, self.pose.box_scale, stamp)

    def detect_landmarks_if_due(
        self, face_detector: FaceDetector, frame: Frame, face_box: Box, roll: float
    ) -> None:
        """Periodically redetect a face whose box came without landmarks, and update `pose`.

        This also smooths `pose.box_scale`, the detected height divided by `face_box.height`.
        `roll` is the expected clockwise tilt of the face, in radians.
        """
        last_stamp = self._last_landmark_search_stamp
        if not is_due(last_stamp, frame.stamp, _LANDMARK_DETECTION_INTERVAL_NS):
            return
        self._last_landmark_search_stamp = frame.stamp

        matching_faces = [
            face
            for face in detect_faces_near_box(face_detector, frame, face_box, roll)
            if face.box.intersection_over_minimum(face_box) > _MIN_FACE_OVERLAP
        ]
        if not matching_faces:
            return
        best_face = max(matching_faces, key=lambda face: face.score)
        self.add_detection(frame.stamp, best_face)
        box_scale = self.pose.box_scale
        box_scale += _SMOOTHING_ALPHA * (best_face.box.height / face_box.height - box_scale)
        self.pose = self.pose._replace(box_scale=box_scale)
