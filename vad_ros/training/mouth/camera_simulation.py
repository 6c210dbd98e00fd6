"""Render a recorded face as a different camera would capture it in different light."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from vad_ros.core import Box, Frame
from vad_ros.training.mouth.codec import VideoCodec
from vad_ros.training.mouth.sequences import ImageQuality
from vad_ros.training.occlusion_augmentation import create_rotation_matrix

_DEGRADATION_PROBABILITIES = {'far': 0.3, 'dark': 0.33, 'shake': 0.3, 'defocus': 0.07}
_SECOND_DEGRADATION_PROBABILITY = 0.15
_COMPRESSION_PROBABILITIES = {'raw': 0.35, 'jpeg': 0.2, 'h264': 0.45}
_FACE_ASPECT_RATIO = 0.75  # The width of a simulated detection over its height.
_MOTION_BLUR_SAMPLE_COUNT = 64

# Each quality target falls from 1 to 0, on a logarithmic scale, over one of these ranges.
_NOISE_TO_CONTRAST_RANGE = (0.12, 0.4)
_BLUR_TO_FACE_HEIGHT_RANGE = (0.02, 0.045)
_NOISE_AVERAGING_FACE_HEIGHT_PX = 40  # Cropping a larger face averages its pixel noise.
_QUANTIZATION_NOISE_GRAY_LEVELS = 0.3
_MIN_CONTRAST_GRAY_LEVELS = 15.0
_PIXEL_BLUR_PX = 0.5  # The blur of sampling itself.


def generate_smooth_noise(
    rng: np.random.Generator, sample_count: int, channel_count: int
) -> np.ndarray:
    """Return low-pass filtered noise of shape (`sample_count`, `channel_count`) and variance 1."""
    sigma = rng.uniform(1.0, 6.0)
    kernel = cv2.getGaussianKernel(2 * math.ceil(3 * sigma) + 1, sigma).ravel()
    white_noise = rng.standard_normal((channel_count, sample_count + len(kernel) - 1))
    channels = [np.convolve(channel, kernel, 'valid') for channel in white_noise]
    return np.asarray(np.array(channels).T / np.linalg.norm(kernel))


class SimulatedCamera:
    """A camera with random distance, angle, shake, focus, exposure, noise and compression.

    It renders `frame_count` grayscale frames of `image_shape`, in which the face is
    `face_height_px` high. If `is_degraded`, it is far away, in the dark, shaking or out of focus.
    """

    def __init__(
        self,
        rng: np.random.Generator,
        frame_count: int,
        image_shape: tuple[int, ...],
        face_height_px: float,
        is_degraded: bool,
    ) -> None:
        """Sample the camera's parameters for each of `frame_count` frames.

        `image_shape` and `face_height_px` describe the input frames, which are never upscaled. If
        `is_degraded`, the camera is far away, in the dark, shaking or out of focus.
        """
        self._rng = rng
        self._frame_count = frame_count
        degradations = self._sample_degradations(is_degraded)

        self._output_face_height_px = min(self._sample_face_height(degradations), face_height_px)
        self._resize_factor = self._output_face_height_px / face_height_px
        width = math.ceil(image_shape[1] * self._resize_factor)
        height = math.ceil(image_shape[0] * self._resize_factor)
        self._output_size = (width, height)
        self._pixel_grid = np.dstack(np.meshgrid(range(width), range(height))).astype(np.float32)

        self._linear_transforms = self._sample_linear_transforms()
        self._shake_offsets_px, self._motion_blur_vectors_px = self._sample_shake(degradations)
        self._head_turn_offsets_px = self._sample_smooth_offsets(
            probability=0.5, max_std_face_heights=0.06
        )
        self._defocus_sigma_px = self._sample_defocus_sigma(degradations)
        self._gains = self._sample_gains(degradations)
        self._gamma = math.exp(rng.normal(0, 0.3))
        self._noise_gray_levels = self._sample_noise_level(degradations)
        self._jpeg_quality, self._codec = self._sample_compression()
        self._box_errors = self._sample_box_errors()

        # Placeholders: `render_frame` measures both on frame 0.
        self._pivot_px = np.zeros(2)
        self._contrast_gray_levels = 0.0

    def render_frame(
        self, frame_index: int, gray_pixels: np.ndarray, face: Box
    ) -> tuple[np.ndarray, Box]:
        """Return the frame as this camera captures it, and a noisy detection of `face` in it.

        Frames must be rendered in order. Frame 0 sets the rotation's pivot, and the face contrast
        that `compute_quality` uses.
        """
        pixels = cv2.resize(gray_pixels, self._output_size, interpolation=cv2.INTER_AREA)
        face = face.scale(self._resize_factor, self._resize_factor)
        if frame_index == 0:
            self._pivot_px = np.array([face.x, face.y])

        linear = self._linear_transforms[frame_index]
        offset = self._pivot_px - linear @ self._pivot_px + self._shake_offsets_px[frame_index]
        transform = np.column_stack([linear, offset])
        pixels = cv2.warpAffine(pixels, transform, self._output_size, borderMode=cv2.BORDER_REFLECT)
        x, y = transform @ (face.x, face.y, 1)
        if self._head_turn_offsets_px.any():
            pixels = self._apply_head_turn(pixels, x, y, self._head_turn_offsets_px[frame_index])

        pixels = _apply_motion_blur(pixels, self._motion_blur_vectors_px[frame_index])
        if self._defocus_sigma_px > 0:
            pixels = cv2.GaussianBlur(pixels, (0, 0), self._defocus_sigma_px)
        if frame_index == 0:
            thumbnail = Frame(0, pixels, 'mono8').sample_region(face, (16, 16))
            self._contrast_gray_levels = float(np.std(thumbnail))
        pixels = self._apply_sensor_response(pixels, self._gains[frame_index])
        pixels = self._apply_compression(pixels)

        x_error, y_error, log_scale_error = self._box_errors[frame_index]
        height = face.height * math.exp(log_scale_error)
        detected_face = Box.from_center(
            x + x_error * height, y + y_error * height, _FACE_ASPECT_RATIO * height, height
        )
        return pixels, detected_face

    def compute_quality(self) -> ImageQuality:
        """Return the training targets for brightness and sharpness, from 0 (unusable) to 1 (good).

        Brightness decreases as noise / contrast increases. Sharpness decreases as blur / face
        height increases. Frame 0 must have been rendered.
        """
        codec_error = self._codec.error_gray_levels if self._codec else 0.0
        noise = math.hypot(self._noise_gray_levels, codec_error)
        noise *= min(1.0, _NOISE_AVERAGING_FACE_HEIGHT_PX / self._output_face_height_px)
        noise = math.hypot(noise, _QUANTIZATION_NOISE_GRAY_LEVELS)
        contrast = max(self._contrast_gray_levels, _MIN_CONTRAST_GRAY_LEVELS)
        noise_to_contrast = noise / (contrast * float(np.median(self._gains)))

        # A line kernel's variance is length^2 / 12, where length^2 = 2 * mean(x^2, y^2).
        motion_blur_variance = float(np.mean(self._motion_blur_vectors_px**2)) / 6
        blur_px = math.sqrt(self._defocus_sigma_px**2 + motion_blur_variance + _PIXEL_BLUR_PX**2)
        relative_blur = blur_px / self._output_face_height_px
        return ImageQuality(
            brightness=1 - _normalize_log_scale(noise_to_contrast, *_NOISE_TO_CONTRAST_RANGE),
            sharpness=1 - _normalize_log_scale(relative_blur, *_BLUR_TO_FACE_HEIGHT_RANGE),
        )

    def _sample_uniform_or_zero(self, probability: float, maximum: float) -> float:
        """Return a uniform value from 0 to `maximum` with `probability`, and otherwise 0."""
        if self._rng.random() < probability:
            return self._rng.uniform(0, maximum)
        return 0.0

    def _sample_log_uniform(self, low: float, high: float) -> float:
        return math.exp(self._rng.uniform(math.log(low), math.log(high)))

    def _sample_degradations(self, is_degraded: bool) -> list[str]:
        """Return one or two keys of `_DEGRADATION_PROBABILITIES`, or none unless `is_degraded`."""
        names = list(_DEGRADATION_PROBABILITIES)
        candidates = self._rng.choice(names, 2, p=list(_DEGRADATION_PROBABILITIES.values()))
        degradation_count = 2 if self._rng.random() < _SECOND_DEGRADATION_PROBABILITY else 1
        if not is_degraded:
            return []
        return list(candidates[:degradation_count])

    def _sample_face_height(self, degradations: Sequence[str]) -> float:
        """Return a random face height in output pixels: large or medium, or small if 'far'."""
        height_range_px = (60, 96) if self._rng.random() < 0.5 else (26, 60)
        height_px = self._rng.uniform(*height_range_px)
        if 'far' in degradations:
            height_px = self._sample_log_uniform(11, 26)
        return height_px

    def _sample_linear_transforms(self) -> list[np.ndarray]:
        """Return each frame's 2 x 2 matrix: a fixed horizontal scale and shear, and then a roll."""
        roll_deviation_rad = 0.12 if self._rng.random() < 0.8 else 0.3
        mean_roll_rad = self._rng.normal(0, roll_deviation_rad)
        roll_amplitude_rad = self._sample_uniform_or_zero(probability=0.3, maximum=0.04)
        roll_noise = generate_smooth_noise(self._rng, self._frame_count, 1)[:, 0]
        rolls_rad = mean_roll_rad + roll_amplitude_rad * roll_noise
        horizontal_scale = self._rng.uniform(0.75, 1.1)
        shear = self._rng.normal(0, 0.08)
        distortion = np.array([[horizontal_scale, shear], [0, 1]])
        return [create_rotation_matrix(roll_rad) @ distortion for roll_rad in rolls_rad]

    def _sample_smooth_offsets(self, probability: float, max_std_face_heights: float) -> np.ndarray:
        """Return a smooth random (x, y) offset in pixels for each frame, of shape (frames, 2).

        `probability` is the chance that the offsets are nonzero. Their standard deviation is then
        drawn uniformly from 0 to `max_std_face_heights`.
        """
        amplitude_px = (
            self._sample_uniform_or_zero(probability, max_std_face_heights)
            * self._output_face_height_px
        )
        return amplitude_px * generate_smooth_noise(self._rng, self._frame_count, 2)

    def _sample_shake(self, degradations: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return each frame's (x, y) camera offset and (y, x) motion blur vector, in pixels.

        The offsets may drift smoothly even without degradations. 'shake' in `degradations` adds
        per-frame jitter and motion blur, both proportional to the face height.
        """
        shape = (self._frame_count, 2)
        offsets_px = self._sample_smooth_offsets(probability=0.4, max_std_face_heights=0.2)
        if 'shake' not in degradations:
            return offsets_px, np.zeros(shape)
        jitter = self._rng.standard_normal(shape) * self._rng.uniform(0.3, 1, 2)
        offsets_px += self._sample_log_uniform(0.01, 0.1) * self._output_face_height_px * jitter
        mean_blur_length_px = self._sample_log_uniform(0.03, 0.22) * self._output_face_height_px
        # 1.25 is the mean length of a standard normal vector in two dimensions.
        blur_vectors_px = mean_blur_length_px * self._rng.standard_normal(shape) / 1.25
        return offsets_px, blur_vectors_px

    def _sample_defocus_sigma(self, degradations: Sequence[str]) -> float:
        """Return the standard deviation of the defocus blur in pixels."""
        if 'defocus' in degradations:
            return self._output_face_height_px * self._sample_log_uniform(0.02, 0.1)
        return self._output_face_height_px * self._sample_uniform_or_zero(
            probability=0.4, maximum=0.02
        )

    def _sample_gains(self, degradations: Sequence[str]) -> np.ndarray:
        """Return each frame's brightness gain, with flicker and rare steps in the exposure."""
        flicker_amplitude = self._sample_uniform_or_zero(probability=0.3, maximum=0.08)
        log_flicker = flicker_amplitude * self._rng.standard_normal(self._frame_count)
        log_steps = self._rng.normal(0, 0.3, self._frame_count)
        has_step = self._rng.random(self._frame_count) < 0.01
        log_exposure = np.cumsum(np.where(has_step, log_steps, 0.0)).clip(-0.5, 0.5)
        if 'dark' in degradations:
            base_gain = self._sample_log_uniform(0.03, 0.35)
        else:
            base_gain = self._rng.uniform(0.5, 1.2)
        return np.asarray(base_gain * np.exp(log_flicker + log_exposure))

    def _sample_noise_level(self, degradations: Sequence[str]) -> float:
        """Return the standard deviation of the sensor noise in gray levels."""
        if 'dark' in degradations:
            return self._rng.uniform(0.3, 5)
        return self._sample_uniform_or_zero(probability=0.5, maximum=8.0)

    def _sample_compression(self) -> tuple[int | None, VideoCodec | None]:
        """Return a random JPEG quality and H.264 codec, of which at least one is `None`."""
        names = list(_COMPRESSION_PROBABILITIES)
        compression = self._rng.choice(names, p=list(_COMPRESSION_PROBABILITIES.values()))
        if compression == 'jpeg':
            return int(self._rng.uniform(30, 90)), None
        if compression == 'h264':
            return None, VideoCodec(self._output_size, int(self._rng.uniform(20, 38)))
        return None, None

    def _sample_box_errors(self) -> np.ndarray:
        """Return simulated face detector errors of shape (frames, 3): a constant bias plus jitter.

        The columns are x and y in face heights, and the logarithm of the box's scale factor.
        """
        jitter_amplitude = self._sample_uniform_or_zero(probability=0.5, maximum=0.05)
        jitter = jitter_amplitude * self._rng.standard_normal((self._frame_count, 3))
        bias = self._rng.normal(0, (0.04, 0.04, 0.08))
        return jitter + bias

    def _apply_head_turn(
        self, pixels: np.ndarray, x: float, y: float, offset_px: np.ndarray
    ) -> np.ndarray:
        """Shift the face's center (`x`, `y`) more than its edges, as a turn or a nod does.

        The shift is `offset_px` at the center, and has a Gaussian falloff over about the face's
        half-width (0.35 face heights) and half-height (0.6).
        """
        grid = self._pixel_grid
        column_weights = np.exp(
            -(((grid[0, :, 0] - x) / (0.35 * self._output_face_height_px)) ** 2)
        )
        row_weights = np.exp(-(((grid[:, 0, 1] - y) / (0.6 * self._output_face_height_px)) ** 2))
        weights = np.outer(row_weights, column_weights).astype(np.float32)
        map_x = grid[..., 0] - float(offset_px[0]) * weights
        map_y = grid[..., 1] - float(offset_px[1]) * weights
        return cv2.remap(pixels, map_x, map_y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)

    def _apply_sensor_response(self, pixels: np.ndarray, gain: float) -> np.ndarray:
        """Apply gamma, `gain` and noise, and round to uint8."""
        lookup_table = 255 * gain * np.linspace(0, 1, 256) ** self._gamma
        intensities: np.ndarray = cv2.LUT(pixels, lookup_table.astype(np.float32))
        if self._noise_gray_levels > 0:
            noise = self._rng.standard_normal(pixels.shape, np.float32)
            intensities += self._noise_gray_levels * noise
        return np.asarray((intensities + 0.5).clip(0, 255), np.uint8)

    def _apply_compression(self, pixels: np.ndarray) -> np.ndarray:
        """Return `pixels` after this camera's JPEG or H.264 round trip, if it has either."""
        if self._jpeg_quality is not None:
            _, jpeg_buffer = cv2.imencode(
                '.jpg', pixels, (cv2.IMWRITE_JPEG_QUALITY, self._jpeg_quality)
            )
            return np.asarray(cv2.imdecode(jpeg_buffer, cv2.IMREAD_GRAYSCALE))
        if self._codec is not None:
            return self._codec.transcode_frame(pixels)
        return pixels


def _apply_motion_blur(pixels: np.ndarray, blur_vector_px: np.ndarray) -> np.ndarray:
    """Convolve `pixels` with a line along the (y, x) `blur_vector_px`, if longer than 1 px."""
    length_px = float(np.hypot(*blur_vector_px))
    if length_px <= 1:
        return pixels
    radius_px = math.ceil(length_px / 2)
    kernel = np.zeros((2 * radius_px + 1, 2 * radius_px + 1), np.float32)
    fractions = np.linspace(-0.5, 0.5, _MOTION_BLUR_SAMPLE_COUNT)
    points = radius_px + fractions[:, None] * blur_vector_px
    np.add.at(kernel, tuple(points.round().astype(int).T), 1 / _MOTION_BLUR_SAMPLE_COUNT)
    return cv2.filter2D(pixels, -1, kernel)


def _normalize_log_scale(value: float, low: float, high: float) -> float:
    """Map `low` to 0 and `high` to 1 on a logarithmic scale, and clip to that range."""
    position = math.log(max(value, 1e-9) / low) / math.log(high / low)
    return min(max(position, 0.0), 1.0)
