"""Tests of head motion estimation."""

import numpy as np
import pytest

from vad_ros import Frame
from vad_ros.cues.mouth.features import compute_mouth_features
from vad_ros.faces.head_motion import HeadMotionEstimator


@pytest.mark.parametrize('shift_px', [(1, 0), (-3, 2), (12, -6)])
def test_rigid_shift_is_measured_and_removed_from_mouth_flow(static_scene, shift_px):
    pixels, face = static_scene
    shifted_pixels = np.roll(pixels, shift_px, axis=(1, 0))

    motion = HeadMotionEstimator().estimate_motion(Frame(0, pixels), Frame(1, shifted_pixels), face)

    assert motion.image_displacement == pytest.approx(shift_px, abs=0.3)
    mouth_flow = compute_mouth_features(motion).patch[:2, :, 8:24]
    assert np.abs(mouth_flow).mean() < 12  # Equivalent to 0.1 px.
