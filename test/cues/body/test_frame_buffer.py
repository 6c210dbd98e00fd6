"""Window stabilization, and the reasons for which a window is unusable."""

import cv2
import numpy as np

from vad_ros import Frame, Reason
from vad_ros.core import MILLISECOND
from vad_ros.cues.body.dynamic_images import BodyGeometry
from vad_ros.cues.body.frame_buffer import ConsecutiveFrameBuffer, StabilizedFrameBuffer
from vad_ros.faces.face_tracker import FaceTrajectory, TrajectoryPoint
from vad_ros.tracking.snapshots import TrackedFrame, TrackSnapshot

FRAME_INTERVAL_NS = 40 * MILLISECOND


def extract_window(buffer_type, images, face, face_displacement_x_px=0):
    """Return the window that ends on the last of `images`, or the reason why it is unusable.

    The face moves right by `face_displacement_x_px` over the images, and ends at `face`.
    """
    end_stamp = (len(images) - 1) * FRAME_INTERVAL_NS
    trajectory_points = (
        TrajectoryPoint(0, 0, 0),
        TrajectoryPoint(end_stamp, face_displacement_x_px, 0),
    )
    track = TrackSnapshot(
        person_id='person',
        generation=0,
        state_start_stamp=0,
        box=face,
        face=face,
        face_trajectory=FaceTrajectory(trajectory_points),
    )
    frame_buffer = buffer_type(BodyGeometry())
    for frame_index, pixels in enumerate(images):
        stamp = frame_index * FRAME_INTERVAL_NS
        tracked_frame = TrackedFrame(
            Frame(stamp, pixels), [track], sampling_interval_ns=stamp, is_sample_frame=True
        )
        windows = frame_buffer.extract_windows(tracked_frame)
    return windows[track]


def compute_contrast(window):
    """Return the dynamic image's mean distance from mid-gray."""
    return np.abs(window.compute_dynamic_image() - 128.0).mean()


def test_stabilization_removes_camera_pan(static_scene):
    pixels, face = static_scene
    images = [np.roll(pixels, 6 * (frame_index - 9), axis=1) for frame_index in range(10)]

    raw_window = extract_window(ConsecutiveFrameBuffer, images, face)
    stabilized_window = extract_window(StabilizedFrameBuffer, images, face, 54)

    assert compute_contrast(stabilized_window) < 0.1 * compute_contrast(raw_window)


def test_stabilization_removes_exposure_change(static_scene):
    pixels, face = static_scene
    images = [cv2.convertScaleAbs(pixels, alpha=0.6)] * 4 + [pixels] * 6

    raw_window = extract_window(ConsecutiveFrameBuffer, images, face)
    stabilized_window = extract_window(StabilizedFrameBuffer, images, face)

    assert compute_contrast(stabilized_window) < 0.05 * compute_contrast(raw_window)


def test_window_of_walking_person_is_rejected_as_moving(static_scene):
    pixels, face = static_scene
    assert extract_window(StabilizedFrameBuffer, [pixels] * 10, face, -face.height) is Reason.MOVING


def test_window_of_black_images_is_rejected_as_too_dark(static_scene):
    pixels, face = static_scene
    images = [np.zeros_like(pixels)] * 10
    assert extract_window(StabilizedFrameBuffer, images, face) is Reason.TOO_DARK
