"""Decodes ROS image messages into frames, without copying where the memory layout allows."""

from __future__ import annotations

import struct
from typing import Any, NamedTuple, Protocol

import cv2
import numpy as np

from vad_ros.core.camera import Depth
from vad_ros.core.errors import InputError
from vad_ros.core.frames import Frame, check_image_size

_CHANNEL_COUNTS = {'mono': 1, 'bgr': 3, 'rgb': 3, 'bgra': 4, 'rgba': 4}
_ALPHA_LAYOUTS = ('bgra', 'rgba')
_ENCODING_ALIASES = {'8uc1': 'mono8', '8uc3': 'bgr8', '8uc4': 'bgra8'}
_PACKED_YUV_CONVERSIONS = {
    'yuv422': cv2.COLOR_YUV2BGR_UYVY,
    'uyvy': cv2.COLOR_YUV2BGR_UYVY,
    'yuv422_yuy2': cv2.COLOR_YUV2BGR_YUY2,
    'yuyv': cv2.COLOR_YUV2BGR_YUY2,
}
_PLANAR_YUV_CONVERSIONS = {'nv12': cv2.COLOR_YUV2BGR_NV12, 'nv21': cv2.COLOR_YUV2BGR_NV21}
# ROS names a Bayer pattern from its first pixel, and OpenCV from the second row's second pixel.
_BAYER_CONVERSIONS = {
    'bayer_rggb': cv2.COLOR_BayerBG2BGR,
    'bayer_bggr': cv2.COLOR_BayerRG2BGR,
    'bayer_gbrg': cv2.COLOR_BayerGR2BGR,
    'bayer_grbg': cv2.COLOR_BayerGB2BGR,
}
_DEPTH_DTYPES: dict[str, np.dtype[Any]] = {
    '16uc1': np.dtype('u2'),
    'mono16': np.dtype('u2'),
    '32fc1': np.dtype('f4'),
}
_UINT8 = np.dtype('u1')

_PNG_SIGNATURE = b'\x89PNG'
_PNG_SIZE_OFFSET_BYTES = 16
_PNG_SIZE = struct.Struct('>II')  # Width and height.
_JPEG_START_OF_IMAGE = b'\xff\xd8'
_JPEG_END_OF_IMAGE = b'\xff\xd9'
_JPEG_START_OF_FRAME_MARKERS = (0xFFC0, 0xFFC1, 0xFFC2)  # Baseline, extended and progressive.
_JPEG_FILL_MARKER = 0xFFFF  # A fill byte before the next marker.
_JPEG_MARKER_BYTES = 2
# Marker and segment length; in a start-of-frame segment, then precision, height and width.
_JPEG_SEGMENT_HEADER = struct.Struct('>HHBHH')


class _PixelFormat(NamedTuple):
    """An encoding such as `bgr16`, split into its layout (`bgr`) and its sample type."""

    layout: str
    dtype: np.dtype[Any]


_PIXEL_FORMATS = {
    f'{layout}{bit_depth}': _PixelFormat(layout, np.dtype(f'uint{bit_depth}'))
    for layout in (*_CHANNEL_COUNTS, *_BAYER_CONVERSIONS)
    for bit_depth in (8, 16)
}
SUPPORTED_ENCODINGS = (*_PIXEL_FORMATS, *_PACKED_YUV_CONVERSIONS, *_PLANAR_YUV_CONVERSIONS)


class RawImage(Protocol):
    """The fields of `sensor_msgs/Image` that describe the pixels."""

    width: int
    height: int
    step: int
    encoding: str
    is_bigendian: int
    data: Any


def decode_image(stamp: int, message: Any) -> Frame:
    """Decode an `Image` or a `CompressedImage`.

    Raise `InputError` if `message` is invalid, or is None because it could not be deserialized.
    """
    if message is None:
        raise InputError('the message is corrupt')
    if hasattr(message, 'encoding'):  # A `CompressedImage` has `format` instead.
        return decode_raw_image(stamp, message)
    return decode_compressed_image(stamp, message.data)


def decode_raw_image(stamp: int, image: RawImage) -> Frame:
    """Decode an `Image`. For 8-bit color and grayscale, the frame is a view of `image.data`."""
    check_image_size(image.width, image.height)
    encoding = image.encoding.lower()
    encoding = _ENCODING_ALIASES.get(encoding, encoding)

    if encoding in _PACKED_YUV_CONVERSIONS:
        _check_even_size(image, image.width)
        pixels = _view_pixels(image, image.height, channel_count=2, dtype=_UINT8)
        return Frame(stamp, cv2.cvtColor(pixels, _PACKED_YUV_CONVERSIONS[encoding]))

    if encoding in _PLANAR_YUV_CONVERSIONS:
        _check_even_size(image, image.width, image.height)
        # The luma plane is followed by an interleaved chroma plane of half the height.
        pixels = _view_pixels(image, image.height * 3 // 2, channel_count=1, dtype=_UINT8)
        return Frame(stamp, cv2.cvtColor(pixels, _PLANAR_YUV_CONVERSIONS[encoding]))

    if encoding not in _PIXEL_FORMATS:
        raise InputError(
            f'unknown encoding {image.encoding!r}; use one of {", ".join(SUPPORTED_ENCODINGS)}'
        )
    layout, dtype = _PIXEL_FORMATS[encoding]
    is_bayer = layout in _BAYER_CONVERSIONS
    channel_count = 1 if is_bayer else _CHANNEL_COUNTS[layout]
    pixels = _view_pixels(image, image.height, channel_count, dtype)
    if dtype != _UINT8:
        native_pixels = pixels.astype(np.uint16)  # OpenCV needs the native byte order.
        pixels = _convert_to_8_bits(native_pixels, has_alpha=layout in _ALPHA_LAYOUTS)
    if is_bayer:
        return Frame(stamp, cv2.cvtColor(pixels, _BAYER_CONVERSIONS[layout]))
    return Frame(stamp, pixels, f'{layout}8')


def decode_compressed_image(stamp: int, data: Any) -> Frame:
    """Decode JPEG or PNG bytes. The format is detected from `data`, not from the message."""
    buffer = np.frombuffer(data, np.uint8)
    # Check the size before decoding, since a few kilobytes can decompress to gigabytes.
    width, height = _read_header_size(buffer.tobytes())
    check_image_size(width, height)
    flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
    pixels = cv2.imdecode(buffer, flags)
    if pixels is None:
        raise InputError('the compressed image is corrupt')
    if pixels.dtype != np.uint8:
        pixels = _convert_to_8_bits(pixels)
    return Frame(stamp, pixels)


def decode_depth_image(stamp: int, image: RawImage) -> Depth:
    """Return a view of a depth image in either encoding of REP 118."""
    check_image_size(image.width, image.height)
    dtype = _DEPTH_DTYPES.get(image.encoding.lower())
    if dtype is None:
        raise InputError(f'a depth image must be 16UC1 or 32FC1, not {image.encoding!r}')
    return Depth(stamp, _view_pixels(image, image.height, channel_count=1, dtype=dtype))


def _convert_to_8_bits(pixels: np.ndarray, *, has_alpha: bool = False) -> np.ndarray:
    """Scale 16-bit `pixels` to 8 bits, inferring the true bit depth from the brightest value.

    Cameras store 10, 12 or 14 significant bits in a 16-bit value, and the message omits that depth.
    With `has_alpha`, the fourth channel is ignored when finding the brightest value.
    """
    color_channels = pixels[..., :3] if has_alpha else pixels
    used_bit_count = int(color_channels.max()).bit_length()
    even_bit_count = used_bit_count + used_bit_count % 2
    bit_depth = max(even_bit_count, 8)
    return cv2.convertScaleAbs(pixels, alpha=255 / (2**bit_depth - 1))


def _read_header_size(data: bytes) -> tuple[int, int]:
    """Return the width and height that the header of a PNG or JPEG image declares."""
    if data.startswith(_PNG_SIGNATURE) and len(data) >= _PNG_SIZE_OFFSET_BYTES + _PNG_SIZE.size:
        width, height = _PNG_SIZE.unpack_from(data, _PNG_SIZE_OFFSET_BYTES)
        return width, height
    if data.startswith(_JPEG_START_OF_IMAGE):
        return _read_jpeg_size(data)
    raise InputError('the compressed image is neither JPEG nor PNG')


def _read_jpeg_size(data: bytes) -> tuple[int, int]:
    """Return the width and height in the start-of-frame segment of a complete JPEG image."""
    offset = len(_JPEG_START_OF_IMAGE)
    while offset + _JPEG_SEGMENT_HEADER.size <= len(data):
        marker, segment_length, _, height, width = _JPEG_SEGMENT_HEADER.unpack_from(data, offset)
        if marker in _JPEG_START_OF_FRAME_MARKERS:
            # Some decoders fill the missing rows with gray, which the cues would see as motion.
            is_truncated = data.rfind(_JPEG_END_OF_IMAGE) < offset
            if is_truncated:
                break
            return width, height
        if marker == _JPEG_FILL_MARKER:
            offset += 1
        else:
            offset += _JPEG_MARKER_BYTES + segment_length
    raise InputError('the JPEG image is truncated or corrupt')


def _check_even_size(image: RawImage, *subsampled_sides: int) -> None:
    """Raise `InputError` if a side along which the chroma is subsampled has an odd length."""
    if any(side % 2 != 0 for side in subsampled_sides):
        raise InputError(f'{image.encoding} cannot have the odd size {image.width}x{image.height}')


def _view_pixels(
    image: RawImage, row_count: int, channel_count: int, dtype: np.dtype[Any]
) -> np.ndarray:
    """Return a view of `image.data` that honors its row stride and byte order.

    The shape is (row_count, width, channel_count), or (row_count, width) for one channel.
    """
    data = np.frombuffer(image.data, np.uint8)
    pixel_bytes = channel_count * dtype.itemsize
    row_bytes = image.width * pixel_bytes
    description = f'a {image.width}x{image.height} {image.encoding} image'
    if image.step < row_bytes:
        raise InputError(f'{description} needs a step of {row_bytes} bytes, not {image.step}')
    # The last row need not be padded to the full step.
    if data.size < image.step * (row_count - 1) + row_bytes:
        raise InputError(
            f'{description} is truncated: {data.size} of {image.step * row_count} bytes'
        )
    byte_order = '>' if image.is_bigendian else '<'
    pixels: np.ndarray = np.ndarray(
        shape=(row_count, image.width, channel_count),
        dtype=f'{byte_order}{dtype.kind}{dtype.itemsize}',
        buffer=data,
        strides=(image.step, pixel_bytes, dtype.itemsize),
    )
    if channel_count == 1:
        return pixels[..., 0]
    return pixels
