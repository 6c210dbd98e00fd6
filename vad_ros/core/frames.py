"""A stamped image, with color conversion, rotation and cropping."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from vad_ros.core.boxes import Box
from vad_ros.core.errors import InputError

MAX_IMAGE_SIDE_PX = 8192
MAX_IMAGE_PIXELS = 25_000_000

# A crop that shrinks its box by more than this factor is supersampled, to limit aliasing.
_SUPERSAMPLING_MIN_DOWNSCALE = 1.5
_SUPERSAMPLING_FACTOR = 2
# With fewer source pixels per sample than this, converting to gray before sampling is cheaper.
_EARLY_GRAY_MAX_AREA_RATIO = 8
_INTERPOLATION_MARGIN_PX = 2  # Border that bilinear sampling may read around a rounded box.


class _PixelFormat(NamedTuple):
    """An encoding's channel count and OpenCV conversion codes. None means no conversion."""

    channel_count: int
    rgb_conversion: int | None
    gray_conversion: int | None


_PIXEL_FORMATS = {
    'bgr8': _PixelFormat(3, cv2.COLOR_BGR2RGB, cv2.COLOR_BGR2GRAY),
    'rgb8': _PixelFormat(3, None, cv2.COLOR_RGB2GRAY),
    'bgra8': _PixelFormat(4, cv2.COLOR_BGRA2RGB, cv2.COLOR_BGRA2GRAY),
    'rgba8': _PixelFormat(4, cv2.COLOR_RGBA2RGB, cv2.COLOR_RGBA2GRAY),
    'mono8': _PixelFormat(1, cv2.COLOR_GRAY2RGB, None),
}
_ROTATE_CODES_BY_QUARTER_TURNS = {
    1: cv2.ROTATE_90_CLOCKWISE,
    2: cv2.ROTATE_180,
    3: cv2.ROTATE_90_COUNTERCLOCKWISE,
}


def compute_rotation_matrix(box: Box, angle_rad: float) -> np.ndarray | None:
    """Return the 2x3 clockwise rotation about the center of `box`, or None for a zero angle."""
    if not angle_rad:
        return None
    return cv2.getRotationMatrix2D((box.x, box.y), -math.degrees(angle_rad), 1)


def check_image_size(width: int, height: int) -> None:
    """Raise `InputError` for an empty or oversized image, before it is decoded or processed."""
    if width < 1 or height < 1:
        raise InputError(f'the image is empty ({width}x{height})')
    if max(width, height) > MAX_IMAGE_SIDE_PX or width * height > MAX_IMAGE_PIXELS:
        raise InputError(
            f'a {width}x{height} image is past the limit of {MAX_IMAGE_SIDE_PX} px per side and '
            f'{MAX_IMAGE_PIXELS // 1_000_000} megapixels; scale it down'
        )


@dataclass(frozen=True, eq=False)
class Frame:
    """An 8-bit image and its stamp in nanoseconds.

    `pixels` has shape (height, width) for mono8, and otherwise (height, width, channels). The
    detector references it for up to one second without copying, so do not modify it.

    Colors are converted after cropping, so the cost of a crop does not depend on the image size.
    """

    stamp: int
    pixels: np.ndarray
    encoding: str = 'bgr8'

    def __post_init__(self) -> None:
        if self.encoding not in _PIXEL_FORMATS:
            raise InputError(
                f'the frame encoding must be one of {", ".join(_PIXEL_FORMATS)}, '
                f'not {self.encoding!r}'
            )
        channel_count = _PIXEL_FORMATS[self.encoding].channel_count
        expected_channel_shape = () if channel_count == 1 else (channel_count,)
        shape = self.pixels.shape
        if self.pixels.dtype != np.uint8 or len(shape) < 2 or shape[2:] != expected_channel_shape:
            raise InputError(f'{self.pixels.dtype} pixels of shape {shape} are not {self.encoding}')
        check_image_size(width=shape[1], height=shape[0])

    @cached_property
    def bounds(self) -> Box:
        """The box that covers the entire image."""
        return Box(0, 0, self.pixels.shape[1], self.pixels.shape[0])

    def to_rgb(self, pixels: np.ndarray) -> np.ndarray:
        """Convert `pixels` from this frame's encoding to RGB. RGB input is not copied."""
        conversion = _PIXEL_FORMATS[self.encoding].rgb_conversion
        if conversion is None:
            return pixels
        return cv2.cvtColor(pixels, conversion)

    def to_gray(self, pixels: np.ndarray) -> np.ndarray:
        """Convert `pixels` from this frame's encoding to grayscale. Gray input is not copied."""
        conversion = _PIXEL_FORMATS[self.encoding].gray_conversion
        if conversion is None:
            return pixels
        return cv2.cvtColor(pixels, conversion)

    def rotate_90(self, quarter_turns: int) -> Frame:
        """Return this frame rotated clockwise by `quarter_turns` * 90 degrees."""
        quarter_turns %= 4
        if quarter_turns == 0:
            return self
        pixels = cv2.rotate(self.pixels, _ROTATE_CODES_BY_QUARTER_TURNS[quarter_turns])
        return Frame(self.stamp, pixels, self.encoding)

    def crop_region(
        self,
        box: Box,
        size: tuple[int, int],
        grayscale: bool = False,
        transform: np.ndarray | None = None,
    ) -> np.ndarray:
        """Resample `box` to `size` (width, height), as RGB or grayscale, with anti-aliasing.

        Pixels outside the image are black. `transform` is a 2x3 affine matrix, in image
        coordinates, that moves the sampling grid, for example to rotate the crop.
        """
        width, height = size
        # Bilinear sampling at twice the size, then halving, smooths nearly as well as area
        # averaging. It also keeps sub-pixel positions, and costs the same for any box.
        supersampling = 1
        if box.width > _SUPERSAMPLING_MIN_DOWNSCALE * width:
            supersampling = _SUPERSAMPLING_FACTOR
        sample_width = width * supersampling
        sample_height = height * supersampling

        source = self
        is_small_region = box.area < _EARLY_GRAY_MAX_AREA_RATIO * sample_width * sample_height
        if grayscale and is_small_region and transform is None and self.encoding != 'mono8':
            # Converting first leaves one channel to sample instead of three.
            source, box = self._extract_gray_region(box)

        pixels = source.sample_region(box, (sample_width, sample_height), transform)
        if supersampling > 1:
            pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
        if grayscale:
            return source.to_gray(pixels)
        return source.to_rgb(pixels)

    def sample_region(
        self, box: Box, size: tuple[int, int], transform: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the pixels in `box`, resized bilinearly to `size` (width, height).

        The result keeps this frame's encoding. `transform` is a 2x3 affine matrix, in image
        coordinates, that is applied to the sampled positions, for example to rotate the crop.
        """
        scale_x = box.width / size[0]
        scale_y = box.height / size[1]
        # The (scale - 1) / 2 offsets align pixel centers.
        output_to_image = np.array(
            [
                [scale_x, 0, box.x1 + (scale_x - 1) / 2],
                [0, scale_y, box.y1 + (scale_y - 1) / 2],
            ]
        )
        if transform is not None:
            output_to_image = transform @ np.vstack([output_to_image, (0, 0, 1)])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(self.pixels, output_to_image, size, flags=flags)

    def _extract_gray_region(self, box: Box) -> tuple[Frame, Box]:
        """Return a grayscale frame of the pixels around `box`, and `box` in that frame.

        If `box` is outside the image, return this frame and `box` unchanged.
        """
        x1, y1, x2, y2 = box.round_corners()
        left = max(x1 - _INTERPOLATION_MARGIN_PX, 0)
        top = max(y1 - _INTERPOLATION_MARGIN_PX, 0)
        right = max(x2 + _INTERPOLATION_MARGIN_PX, 0)
        bottom = max(y2 + _INTERPOLATION_MARGIN_PX, 0)
        region = self.pixels[top:bottom, left:right]
        if region.size == 0:
            return self, box
        return Frame(0, self.to_gray(region), 'mono8'), box.translate(-left, -top)
