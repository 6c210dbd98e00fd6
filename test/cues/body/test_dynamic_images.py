"""Rank pooling, compared with the published weights, and the geometry's manifest entry."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vad_ros import Box, Frame
from vad_ros.core import MILLISECOND, SECOND
from vad_ros.cues.body.dynamic_images import (
    BodyGeometry,
    compute_dynamic_image,
    compute_pooling_weights,
    compute_resampled_weights,
)

GEOMETRY = BodyGeometry()
PUBLISHED_WEIGHTS = [
    -12.218651,
    -3.218651,
    0.281349,
    1.948016,
    2.698016,
    2.898016,
    2.731349,
    2.302778,
    1.677778,
    0.9,
]


def test_pooling_weights_match_published_values():
    np.testing.assert_allclose(compute_pooling_weights(10), PUBLISHED_WEIGHTS, atol=1e-6)


@given(st.integers(2, 40))
def test_pooling_weights_match_closed_form_in_harmonic_numbers(frame_count):
    t = np.arange(1, frame_count + 1)
    harmonic_numbers = np.concatenate([[0], np.cumsum(1 / t)])
    harmonic_tails = harmonic_numbers[frame_count] - harmonic_numbers[t - 1]
    expected_weights = 2 * (frame_count - t + 1) - (frame_count + 1) * harmonic_tails
    np.testing.assert_allclose(compute_pooling_weights(frame_count), expected_weights, atol=1e-9)


@given(st.floats(12, 60))
def test_linear_ramp_pools_to_same_value_at_any_frame_rate(frame_rate_hz):
    stamps = [round(index * SECOND / frame_rate_hz) for index in range(int(frame_rate_hz))]
    nominal_stamps = np.arange(10) * 40 * MILLISECOND

    weights = compute_resampled_weights(stamps, GEOMETRY)

    assert weights.sum() == pytest.approx(0, abs=1e-9)
    assert weights @ stamps == pytest.approx(np.dot(PUBLISHED_WEIGHTS, nominal_stamps), rel=1e-5)


def test_dynamic_image_is_weighted_sum_around_mid_gray():
    images = np.random.default_rng(0).integers(100, 130, (10, 224, 224, 3), np.uint8)
    frames = [Frame(0, pixels, 'rgb8') for pixels in images]
    box = Box(0, 0, 224, 224)

    dynamic_image = compute_dynamic_image(frames, compute_pooling_weights(10), box, GEOMETRY)

    expected_image = 128 + GEOMETRY.gain * np.tensordot(PUBLISHED_WEIGHTS, images, 1)
    assert np.abs(dynamic_image - expected_image)[1:-1, 1:-1].max() < 0.51


def test_geometry_maps_to_stored_manifest_keys():
    entry = {
        'frames': 7,
        'frame_rate': 30.0,
        'size': 112,
        'side': 3.5,
        'drop': 0.9,
        'gain': 0.25,
        'primitive': 'dis',
    }
    geometry = BodyGeometry(
        frame_count=7,
        frame_rate=30.0,
        image_size=112,
        crop_side=3.5,
        crop_offset_y=0.9,
        gain=0.25,
        primitive='dis',
    )
    assert BodyGeometry.from_manifest({'geometry': entry}) == geometry
    assert geometry.to_manifest_entry() == entry
