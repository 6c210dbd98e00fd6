"""Decoding of raw and compressed image messages."""

import struct
import zlib
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vad_ros import Box, VadError
from vad_ros.inputs.images import SUPPORTED_ENCODINGS, decode_compressed_image, decode_raw_image

WIDTH_PX = 48
HEIGHT_PX = 32
# The test image has four quadrants, each of one RGB color.
QUADRANT_COLORS = np.array(
    [[(200, 30, 30), (30, 200, 30)], [(30, 30, 200), (180, 160, 60)]], np.uint8
)
RGB_IMAGE = QUADRANT_COLORS.repeat(HEIGHT_PX // 2, axis=0).repeat(WIDTH_PX // 2, axis=1)
LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114])


def interleave_columns(even_plane, odd_plane):
    is_odd_column = np.arange(WIDTH_PX) % 2 == 1
    return np.where(is_odd_column, odd_plane, even_plane)


def encode_test_image(encoding):
    """Return the samples of RGB_IMAGE, from 0 to 255, from the format's definition alone."""
    red, green, blue = RGB_IMAGE.astype(float).transpose(2, 0, 1)
    luma = RGB_IMAGE @ LUMA_WEIGHTS
    # Limited-range BT.601.
    y = 16 + luma * 219 / 255
    u = 128 + (blue - luma) * 0.4957
    v = 128 + (red - luma) * 0.6265
    if encoding in ('yuv422', 'uyvy'):
        return np.dstack([interleave_columns(u, v), y])
    if encoding in ('yuv422_yuy2', 'yuyv'):
        return np.dstack([y, interleave_columns(u, v)])
    if encoding == 'nv12':
        return np.vstack([y, interleave_columns(u, v)[::2]])
    if encoding == 'nv21':
        return np.vstack([y, interleave_columns(v, u)[::2]])

    layout = encoding.removesuffix('8').removesuffix('16')
    if layout == 'mono':
        return luma
    planes = {'r': red, 'g': green, 'b': blue, 'a': np.full_like(red, 255)}
    if layout.startswith('bayer_'):
        mosaic = np.empty_like(red)
        for index, channel_name in enumerate(layout.removeprefix('bayer_')):
            row, column = divmod(index, 2)
            mosaic[row::2, column::2] = planes[channel_name][::2, ::2]
        return mosaic
    return np.dstack([planes[channel_name] for channel_name in layout])


def create_image_message(encoding, padding_bytes=0, is_big_endian=False):
    """Return the test image as a `sensor_msgs/Image`, with `padding_bytes` after each row."""
    samples = encode_test_image(encoding).round()
    if encoding.endswith('16'):
        samples = (samples * 256).astype('>u2' if is_big_endian else '<u2')
    else:
        samples = samples.astype('u1')
    rows = samples.reshape(len(samples), -1).view('u1')
    padded_rows = np.pad(rows, ((0, 0), (0, padding_bytes)), constant_values=255)
    return SimpleNamespace(
        width=WIDTH_PX,
        height=HEIGHT_PX,
        step=padded_rows.shape[1],
        encoding=encoding,
        is_bigendian=is_big_endian,
        data=bytearray(padded_rows.tobytes()),
    )


def sample_quadrant_colors(frame):
    """Return the RGB color at the center of each quadrant."""
    rgb_pixels = frame.crop_region(frame.bounds, (WIDTH_PX, HEIGHT_PX))
    return rgb_pixels[HEIGHT_PX // 4 :: HEIGHT_PX // 2, WIDTH_PX // 4 :: WIDTH_PX // 2].astype(int)


@pytest.mark.parametrize('encoding', SUPPORTED_ENCODINGS)
def test_every_encoding_decodes_to_the_original_colors(encoding):
    expected_colors = QUADRANT_COLORS
    if encoding.startswith('mono'):
        expected_colors = QUADRANT_COLORS @ LUMA_WEIGHTS[:, None]
    for padding_bytes, is_big_endian in ((0, False), (6, False), (7, True)):
        frame = decode_raw_image(0, create_image_message(encoding, padding_bytes, is_big_endian))
        assert np.abs(sample_quadrant_colors(frame) - expected_colors).max() <= 3


@pytest.mark.parametrize('encoding', ['bgr8', 'rgb8', 'bgra8', 'rgba8', 'mono8'])
def test_8_bit_color_and_gray_images_are_not_copied(encoding):
    message = create_image_message(encoding, padding_bytes=4)
    frame = decode_raw_image(0, message)
    assert np.shares_memory(frame.pixels, np.frombuffer(message.data, np.uint8))


@pytest.mark.parametrize('suffix', ['.jpg', '.png'])
def test_compressed_image_decodes_to_the_original_colors_unless_truncated(suffix):
    _, encoded_image = cv2.imencode(suffix, RGB_IMAGE[..., ::-1])
    data = encoded_image.tobytes()

    frame = decode_compressed_image(0, data)

    assert np.abs(sample_quadrant_colors(frame) - QUADRANT_COLORS).max() <= 4
    with pytest.raises(VadError, match='corrupt'):
        decode_compressed_image(0, data[:-30])


def test_oversized_png_is_rejected_from_its_header():
    header_fields = struct.pack('>IIBBBBB', 30000, 30000, 8, 2, 0, 0, 0)
    header_chunk = b'IHDR' + header_fields
    data = (
        b'\x89PNG\r\n\x1a\n'
        + struct.pack('>I', len(header_fields))
        + header_chunk
        + struct.pack('>I', zlib.crc32(header_chunk))
    )
    with pytest.raises(VadError, match='past the limit'):
        decode_compressed_image(0, data)


@pytest.mark.parametrize(
    ('invalid_fields', 'expected_error'),
    [
        ({'data': b'123'}, 'truncated'),
        ({'width': 0}, 'empty'),
        ({'step': 10}, 'step'),
        ({'encoding': '32FC1'}, "unknown encoding '32FC1'"),
        ({'width': 10**6}, 'past the limit'),
        ({'encoding': 'yuyv', 'width': 7}, 'odd size'),
    ],
)
def test_invalid_raw_image_raises_error_with_the_cause(invalid_fields, expected_error):
    message = create_image_message('bgr8')
    vars(message).update(invalid_fields)
    with pytest.raises(VadError, match=expected_error):
        decode_raw_image(0, message)


@given(
    encoding=st.sampled_from(SUPPORTED_ENCODINGS),
    width=st.integers(0, 9),
    height=st.integers(0, 9),
    step=st.integers(0, 80),
    data=st.binary(max_size=600),
)
def test_arbitrary_fields_give_the_declared_size_or_raise_vad_error(
    encoding, width, height, step, data
):
    message = SimpleNamespace(
        width=width, height=height, step=step, encoding=encoding, is_bigendian=0, data=data
    )
    try:
        frame = decode_raw_image(0, message)
    except VadError:
        return
    assert frame.bounds == Box(0, 0, width, height)


@given(signature=st.sampled_from([b'', b'\xff\xd8', b'\x89PNG']), payload=st.binary(max_size=60))
def test_random_bytes_are_rejected_as_a_compressed_image(signature, payload):
    with pytest.raises(VadError):
        decode_compressed_image(0, signature + payload)


@pytest.mark.parametrize('bit_depth', [10, 12, 14, 16])
def test_16_bit_image_is_scaled_by_its_true_bit_depth(bit_depth):
    expected_pixels = np.arange(256).reshape(16, 16)
    samples = np.round(expected_pixels * (2**bit_depth - 1) / 255).astype('<u2')
    message = SimpleNamespace(
        width=16, height=16, step=32, encoding='mono16', is_bigendian=0, data=samples.tobytes()
    )
    _, png_data = cv2.imencode('.png', samples)

    assert np.array_equal(decode_raw_image(0, message).pixels, expected_pixels)
    assert np.array_equal(decode_compressed_image(0, png_data).pixels[..., 0], expected_pixels)
