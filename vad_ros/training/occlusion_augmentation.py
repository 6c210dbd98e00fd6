"""Paint synthetic masks, hair, hands and objects over faces, in gray, in any image encoding."""

import math

import cv2
import numpy as np

from vad_ros.core import Box

_TEXTURE_SIZE_PX = 64  # The side of every texture and of its alpha channel.
_HAIR_PROBABILITY = 0.6  # That a mask over the whole face is hair rather than cloth.
_SUPERELLIPSE_EXPONENTS = (2, 2, 3, 20)  # 2 gives an ellipse, and 20 nearly a rectangle.
_FINGER_COUNTS = (1, 1, 2, 4)
_FINGER_SPACING_PX = 12
_FINGER_BASE_Y_PX = 99  # Below the texture, so that the fingers reach its bottom edge.
_FINGERTIP_PX = (32, 6)  # The point of the texture that follows the occluder's trajectory.
_OCCLUDER_EXTENT_FACE_HEIGHTS = 2.4  # The side of a square that contains the whole occluder.
_BLEND_MARGIN_PX = 2  # Covers the pixels that interpolation touches outside a texture's box.


class SyntheticMask:
    """A random shape and texture that stays at a fixed position on a face.

    It covers the lower face, or all of it if `covers_whole_face` is set.
    """

    def __init__(self, rng: np.random.Generator, *, covers_whole_face: bool = False) -> None:
        """Sample a cloth mask over the lower face, or cloth or hair if `covers_whole_face`."""
        if covers_whole_face and rng.random() < _HAIR_PROBABILITY:
            self._texture = _generate_hair_texture(rng)
        else:
            self._texture = _generate_cloth_texture(rng)
        self._alpha = _draw_superellipse(rng.choice(_SUPERELLIPSE_EXPONENTS))

        # The edges are fractions of the face box, measured from its top left corner.
        side_margin = rng.uniform(-0.05, 0.15)
        bottom = rng.uniform(1.0, 1.2)
        top = rng.uniform(-0.2, 0.05) if covers_whole_face else rng.uniform(0.42, 0.6)
        self._relative_box = Box(-side_margin, top, 1 + side_margin, bottom)

    def paint_face(self, pixels: np.ndarray, face: Box) -> None:
        """Paint the mask over `face`, modifying `pixels` in place."""
        box = self._relative_box.scale(face.width, face.height).translate(face.x1, face.y1)
        transform = np.array(
            [
                [box.width / _TEXTURE_SIZE_PX, 0, box.x1],
                [0, box.height / _TEXTURE_SIZE_PX, box.y1],
            ]
        )
        _blend_texture(pixels, self._texture, self._alpha, transform, box)


class SyntheticOccluder:
    """A random hand or object that moves around the mouth.

    `trajectory` has shape (frame count, 2), and a standard deviation of about 1.
    """

    def __init__(self, rng: np.random.Generator, trajectory: np.ndarray) -> None:
        """Sample the texture, shape and path of fingers that move around the mouth.

        `trajectory` is each frame's unitless (x, y) displacement, with a standard deviation of
        about 1. A random amplitude scales it to face heights.
        """
        cloth = _generate_cloth_texture(rng)
        hair = _generate_hair_texture(rng)
        self._texture = cv2.addWeighted(cloth, 0.7, hair, 0.3, 0)
        self._alpha = _draw_fingers(rng)
        self._angle_rad = rng.normal(0, 0.7)
        self._size_face_heights = rng.uniform(0.6, 1.0)

        # Offsets are in face heights from the center of the face.
        mean_offset = rng.normal((0, 0.36), (0.15, 0.08))
        amplitude = rng.uniform(0.02, 0.15)
        self._fingertip_offsets = mean_offset + amplitude * trajectory

    def paint_face(self, pixels: np.ndarray, face: Box, trajectory_index: int) -> None:
        """Paint the occluder at one point of its trajectory, modifying `pixels` in place."""
        x, y = (face.x, face.y) + face.height * self._fingertip_offsets[trajectory_index]
        scale = self._size_face_heights * face.height / _TEXTURE_SIZE_PX
        linear = scale * create_rotation_matrix(self._angle_rad)
        transform = np.column_stack([linear, (x, y) - linear @ _FINGERTIP_PX])
        extent_px = _OCCLUDER_EXTENT_FACE_HEIGHTS * face.height
        bounds = Box.from_center(x, y, extent_px, extent_px)
        _blend_texture(pixels, self._texture, self._alpha, transform, bounds)


def create_rotation_matrix(angle_rad: float) -> np.ndarray:
    """Return the 2 x 2 matrix that rotates image coordinates clockwise by `angle_rad`."""
    cosine = math.cos(angle_rad)
    sine = math.sin(angle_rad)
    return np.array([[cosine, -sine], [sine, cosine]])


def _generate_cloth_texture(rng: np.random.Generator) -> np.ndarray:
    """Return a square uint8 gray texture that is plain, shaded or patterned."""
    standard_deviation = rng.choice([0.0, 0.0, 8.0, 30.0])  # In gray levels; 0 is plain.
    row_count, column_count = rng.integers(2, 14, 2)
    mean = rng.uniform(-20, 275)  # Wider than 0 to 255, so that some cloth is saturated.
    return _generate_texture(rng, mean, standard_deviation, (int(row_count), int(column_count)))


def _generate_hair_texture(rng: np.random.Generator) -> np.ndarray:
    """Return a square uint8 gray texture of vertical strands: few grid rows and many columns."""
    standard_deviation = rng.uniform(0, 30)
    row_count = int(rng.integers(1, 5))
    column_count = int(rng.integers(8, 60))
    mean = rng.uniform(10, 170)
    return _generate_texture(rng, mean, standard_deviation, (row_count, column_count))


def _generate_texture(
    rng: np.random.Generator, mean: float, standard_deviation: float, grid_shape: tuple[int, int]
) -> np.ndarray:
    """Return a coarse grid of normally distributed gray levels, upscaled to the texture size."""
    grid = rng.normal(mean, standard_deviation, grid_shape).clip(0, 255).astype(np.uint8)
    return cv2.resize(grid, (_TEXTURE_SIZE_PX, _TEXTURE_SIZE_PX))


def _draw_superellipse(exponent: int) -> np.ndarray:
    """Return an alpha channel that is opaque where |x|^exponent + |y|^exponent <= 1."""
    y, x = np.abs(np.mgrid[-1 : 1 : _TEXTURE_SIZE_PX * 1j, -1 : 1 : _TEXTURE_SIZE_PX * 1j])
    return np.asarray(np.where(y**exponent + x**exponent <= 1, 255, 0), np.uint8)


def _draw_fingers(rng: np.random.Generator) -> np.ndarray:
    """Return an alpha channel with parallel fingers that point up."""
    alpha = np.zeros((_TEXTURE_SIZE_PX, _TEXTURE_SIZE_PX), np.uint8)
    finger_count = int(rng.choice(_FINGER_COUNTS))
    middle_index = (finger_count - 1) / 2
    for finger_index in range(finger_count):
        x = _TEXTURE_SIZE_PX // 2 + round(_FINGER_SPACING_PX * (finger_index - middle_index))
        tip_y = int(rng.integers(6, 16))
        thickness_px = int(rng.integers(7, 14))
        cv2.line(alpha, (x, tip_y), (x, _FINGER_BASE_Y_PX), (255,), thickness_px)
    return alpha


def _blend_texture(
    pixels: np.ndarray, texture: np.ndarray, alpha: np.ndarray, transform: np.ndarray, bounds: Box
) -> None:
    """Alpha-blend `texture` into every channel of `pixels`, in place.

    `transform` is the 2 x 3 affine matrix from texture to image coordinates. Only the pixels in
    `bounds`, expanded by `_BLEND_MARGIN_PX`, can change.
    """
    x1, y1, x2, y2 = (max(coordinate, 0) for coordinate in bounds.round_corners())
    left = max(x1 - _BLEND_MARGIN_PX, 0)
    top = max(y1 - _BLEND_MARGIN_PX, 0)
    region = np.atleast_3d(pixels[top : y2 + _BLEND_MARGIN_PX, left : x2 + _BLEND_MARGIN_PX])
    if region.size == 0:
        return
    region_transform = transform - [[0, 0, left], [0, 0, top]]
    region_size = (region.shape[1], region.shape[0])
    warped_texture = cv2.warpAffine(
        texture, region_transform, region_size, borderMode=cv2.BORDER_REPLICATE
    )
    opacity = cv2.warpAffine(alpha, region_transform, region_size)[..., None] / np.float32(255)
    difference = warped_texture[..., None].astype(np.float32) - region
    region[:] = region + opacity * difference + 0.5  # The assignment truncates; 0.5 rounds.
