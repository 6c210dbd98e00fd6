"""The simulated H.264 compression."""

import numpy as np

from vad_ros.training.mouth.codec import VideoCodec


def compute_mean_frame_difference(frames):
    return np.abs(np.diff(np.array(frames, float), axis=0)).mean()


def test_codec_preserves_image_and_removes_temporal_noise(talking_clip):
    rng = np.random.default_rng(0)
    frame = talking_clip[0].frame
    dark_pixels = frame.to_gray(frame.pixels)[:91, :77] // 6
    noisy_frames = [dark_pixels + rng.integers(0, 3, dark_pixels.shape, np.uint8) for _ in range(8)]

    codec = VideoCodec((77, 91), quantization_parameter=30)
    decoded_frames = [codec.transcode_frame(pixels) for pixels in noisy_frames]

    assert np.abs(np.array(decoded_frames, float) - noisy_frames).mean() < 3
    input_noise = compute_mean_frame_difference(noisy_frames)
    assert compute_mean_frame_difference(decoded_frames) < 0.2 * input_noise
