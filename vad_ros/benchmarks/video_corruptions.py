"""Severe, deterministic corruptions of a recording: camera faults, occlusion and bad input.

Each corruption except `compress_h264` takes frames with face boxes and yields frames with person
boxes. None shares code with the training augmentations, so that a model is not evaluated on the
distortions that it was trained on.
"""

import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

import cv2
import numpy as np

from vad_ros.benchmarks.video_perturbations import (
    convert_to_person_boxes,
    estimate_person_box,
    get_boxes,
    get_detections,
    get_image_size,
    replace_pixels,
    resize_frames,
)
from vad_ros.core import SECOND, Box, Detection, Detections
from vad_ros.inputs.images import decode_raw_image
from vad_ros.recordings.recording import RecordedFrame

_HEAD_DISC_RADIUS = 0.9  # In face heights.

# Camera vibration is the sum of two sinusoids on each axis. The rows are x and y.
_VIBRATION_FREQUENCIES_HZ = np.array([[2.1, 5.3], [2.9, 6.7]])
_VIBRATION_AMPLITUDES = np.array([0.02, 0.008])  # Fractions of the image width.
_EXPOSURE_TIME_S = 0.02
_EXPOSURE_SAMPLE_COUNT = 33  # Odd, so that one sample falls on the frame's stamp.

_LOW_LIGHT_NOISE_STD = 2.5  # Gray levels.

# Outlines are (x, y) fractions of the face box, from its top left corner. Colors are BGR.
_MASK_OUTLINE = ((0, 0.55), (0.5, 0.46), (1, 0.55), (0.92, 0.88), (0.5, 1.06), (0.08, 0.88))
_MASK_PLEATS = tuple(((0.15, y), (0.5, y + 0.03), (0.85, y)) for y in (0.62, 0.72, 0.82))
_MASK_COLOR = (225, 195, 150)
_MASK_PLEAT_COLOR = (195, 165, 125)
_HAIR_STRANDS = tuple(
    ((0.5, -0.15), (0.5 + 0.6 * x, 0.3), (0.5 + 0.5 * x, 1.1)) for x in np.linspace(-1, 1, 25)
)
_HAIR_OUTLINE = (*_HAIR_STRANDS[0], *_HAIR_STRANDS[-1][::-1], (0.9, -0.05), (0.1, -0.05))
_HAIR_COLOR = (25, 40, 60)
_HAIR_STRAND_COLOR = (50, 75, 105)
_SUBPIXEL_BITS = 4  # The fractional bits of the coordinates passed to OpenCV's drawing functions.

_MIN_CROPPED_HEIGHT_PX = 16
_FREEZE_STAMP = SECOND
_SPARSE_DETECTION_RATE_HZ = 3
_MISSED_DETECTION_INTERVAL = 4  # One detector message in this many is empty.

_CLOTH_ROWS = 14
_CLOTH_COLUMNS = 10
_CLOTH_SWAY_AMPLITUDE = 0.08  # Fraction of the box width.
_CLOTH_SWAY_RAD_PER_S = 7


def rotate_camera(
    recording: Iterable[RecordedFrame], quarter_turns: int
) -> Iterator[RecordedFrame]:
    """Rotate the images and boxes clockwise by `quarter_turns` times 90 degrees."""
    for recorded_frame in convert_to_person_boxes(recording):
        frame = recorded_frame.frame
        pixels = np.rot90(frame.pixels, -quarter_turns).copy()
        rotate_box = partial(Box.rotate_90, quarter_turns=quarter_turns, image_bounds=frame.bounds)
        yield replace_pixels(recorded_frame, pixels, rotate_box)


def tilt_heads(
    recording: Iterable[RecordedFrame], angle_deg: float = 40
) -> Iterator[RecordedFrame]:
    """Rotate a disc around each face, including the neck and background, counterclockwise."""
    for recorded_frame in recording:
        original = recorded_frame.frame.pixels
        pixels = original.copy()
        for face in get_boxes(recorded_frame):
            disc_mask = np.zeros(pixels.shape[:2], np.uint8)
            radius_px = round(_HEAD_DISC_RADIUS * face.height)
            cv2.circle(disc_mask, (round(face.x), round(face.y)), radius_px, (1,), cv2.FILLED)
            transform = cv2.getRotationMatrix2D((face.x, face.y), angle_deg, 1)
            rotated = cv2.warpAffine(original, transform, get_image_size(original))
            cv2.copyTo(rotated, disc_mask, pixels)
        yield replace_pixels(recorded_frame, pixels, estimate_person_box)


def encode_as_10_bit(recording: Iterable[RecordedFrame]) -> Iterator[RecordedFrame]:
    """Pass each image through a `mono16` message that uses only the gray levels 0 to 1023."""
    for recorded_frame in convert_to_person_boxes(recording):
        frame = recorded_frame.frame
        gray_levels = 4 * frame.to_gray(frame.pixels).astype('<u2')  # From 8 to 10 bits.
        message = SimpleNamespace(
            height=gray_levels.shape[0],
            width=gray_levels.shape[1],
            step=gray_levels.strides[0],
            encoding='mono16',
            is_bigendian=0,
            data=gray_levels.tobytes(),
        )
        yield recorded_frame._replace(frame=decode_raw_image(frame.stamp, message))


def shake_camera(recording: Iterable[RecordedFrame]) -> Iterator[RecordedFrame]:
    """Vibrate the camera by up to 3% of the image width, and add the resulting motion blur."""
    half_exposure_s = _EXPOSURE_TIME_S / 2
    exposure_offsets_s = np.linspace(-half_exposure_s, half_exposure_s, _EXPOSURE_SAMPLE_COUNT)
    for recorded_frame in recording:
        frame = recorded_frame.frame
        width, height = get_image_size(frame.pixels)
        # Sum the sinusoids of each axis into a (samples, 2) camera path over the exposure.
        times_s = frame.stamp / SECOND + exposure_offsets_s
        phases_rad = 2 * math.pi * _VIBRATION_FREQUENCIES_HZ * times_s[:, None, None]
        trajectory_px = width * np.sin(phases_rad) @ _VIBRATION_AMPLITUDES
        midpoint_px = trajectory_px[_EXPOSURE_SAMPLE_COUNT // 2]
        dx, dy = midpoint_px.tolist()

        translation = np.array([[1, 0, dx], [0, 1, dy]])
        shifted = cv2.warpAffine(
            frame.pixels, translation, (width, height), borderMode=cv2.BORDER_REFLECT
        )
        blurred = cv2.filter2D(shifted, -1, _build_blur_kernel(trajectory_px - midpoint_px))
        yield replace_pixels(
            recorded_frame, blurred, partial(_estimate_shifted_person_box, dx=dx, dy=dy)
        )


def _build_blur_kernel(trajectory_px: np.ndarray) -> np.ndarray:
    """Return a motion blur kernel that sums to 1, for a path of (N, 2) x and y pixel offsets."""
    offsets = np.round(trajectory_px).astype(int)
    radius_x, radius_y = np.abs(offsets).max(axis=0)
    kernel = np.zeros((2 * radius_y + 1, 2 * radius_x + 1), np.float32)
    np.add.at(kernel, (offsets[:, 1] + radius_y, offsets[:, 0] + radius_x), 1 / len(offsets))
    return kernel


def _estimate_shifted_person_box(face: Box, dx: float, dy: float) -> Box:
    return estimate_person_box(face).translate(dx, dy)


def shrink_faces(
    recording: Iterable[RecordedFrame], face_height_px: float
) -> Iterator[RecordedFrame]:
    """Resize all frames so that the median face height becomes `face_height_px`.

    The median is measured on the first frame that has a face.
    """
    lookahead, recording = itertools.tee(recording)
    first_faces = next(faces for faces in map(get_boxes, lookahead) if faces)
    del lookahead  # While it exists, `tee` buffers every frame for it.
    median_height_px = np.median([face.height for face in first_faces])
    scale = float(face_height_px / median_height_px)
    return convert_to_person_boxes(resize_frames(recording, scale))


def dim_lighting(
    recording: Iterable[RecordedFrame], brightness: float = 0.08
) -> Iterator[RecordedFrame]:
    """Multiply the pixel values by `brightness`, and add sensor noise."""
    rng = np.random.default_rng(0)
    # Each frame takes a random slice of one buffer, which is faster than drawing new noise.
    noise_buffer: np.ndarray | None = None
    for recorded_frame in convert_to_person_boxes(recording):
        pixels = recorded_frame.frame.pixels
        if noise_buffer is None:
            noise_buffer = rng.normal(0, _LOW_LIGHT_NOISE_STD, 2 * pixels.size).astype(np.float32)
        offset = rng.integers(pixels.size)
        noise = noise_buffer[offset : offset + pixels.size].reshape(pixels.shape)
        dimmed = cv2.addWeighted(pixels, brightness, noise, 1, 0, dtype=cv2.CV_8U)
        yield replace_pixels(recorded_frame, dimmed)


def compress_h264(recording: Iterable[RecordedFrame]) -> Iterator[RecordedFrame]:
    """Encode and decode the images as H.264 at CRF 26, as a recorder would. Boxes are unchanged."""
    import av

    encoder: Any = av.CodecContext.create('libx264', 'w')
    encoder.options = {'crf': '26', 'preset': 'veryfast'}
    encoder.pix_fmt = 'yuv420p'
    encoder.framerate = 25
    encoder.thread_count = 1
    decoder: Any = av.CodecContext.create('h264', 'r')
    pending_frames = deque[RecordedFrame]()  # Encoded, but not yet decoded.

    def encode_packets() -> Iterator[Any]:
        for recorded_frame in recording:
            pending_frames.append(recorded_frame)
            pixels = recorded_frame.frame.pixels
            if not encoder.is_open:  # yuv420p requires even dimensions.
                encoder.height = pixels.shape[0] // 2 * 2
                encoder.width = pixels.shape[1] // 2 * 2
            cropped = pixels[: encoder.height, : encoder.width].copy()
            yield from encoder.encode(av.VideoFrame.from_ndarray(cropped, 'bgr24'))
        yield from encoder.encode()  # Flushes the encoder.
        yield None  # Flushes the decoder.

    for packet in encode_packets():
        for decoded in decoder.decode(packet):
            yield replace_pixels(pending_frames.popleft(), decoded.to_ndarray(format='bgr24'))


def add_face_masks(
    recording: Iterable[RecordedFrame], person_id: str | None = None
) -> Iterator[RecordedFrame]:
    """Draw a pleated, pale blue mask on the face of `person_id`, or on every face if `None`."""
    for recorded_frame in recording:
        pixels = recorded_frame.frame.pixels.copy()
        for detection in get_detections(recorded_frame):
            if person_id is None or detection.id == person_id:
                _draw_mask(pixels, detection.box)
        yield replace_pixels(recorded_frame, pixels, estimate_person_box)


def _draw_mask(pixels: np.ndarray, face: Box) -> None:
    """Draw a surgical mask over the nose and mouth of `face`, in place."""
    outline = _to_fixed_point(face, _MASK_OUTLINE)
    cv2.fillPoly(pixels, [outline], _MASK_COLOR, cv2.LINE_AA, _SUBPIXEL_BITS)
    pleats = [_to_fixed_point(face, pleat) for pleat in _MASK_PLEATS]
    cv2.polylines(pixels, pleats, False, _MASK_PLEAT_COLOR, 1, cv2.LINE_AA, _SUBPIXEL_BITS)


def cover_faces_with_hair(recording: Iterable[RecordedFrame]) -> Iterator[RecordedFrame]:
    """Draw hair over each face, to simulate people who face away from the camera."""
    for recorded_frame in recording:
        pixels = recorded_frame.frame.pixels.copy()
        for face in get_boxes(recorded_frame):
            _draw_hair(pixels, face)
        yield replace_pixels(recorded_frame, pixels, estimate_person_box)


def _draw_hair(pixels: np.ndarray, face: Box) -> None:
    """Draw hair over the whole of `face`, in place."""
    outline = cv2.convexHull(_to_fixed_point(face, _HAIR_OUTLINE))
    cv2.fillPoly(pixels, [outline], _HAIR_COLOR, cv2.LINE_AA, _SUBPIXEL_BITS)
    strands = [_to_fixed_point(face, strand) for strand in _HAIR_STRANDS]
    cv2.polylines(pixels, strands, False, _HAIR_STRAND_COLOR, 1, cv2.LINE_AA, _SUBPIXEL_BITS)


def _to_fixed_point(face: Box, relative_points: Iterable[tuple[float, float]]) -> np.ndarray:
    """Convert fractions of the `face` box to (N, 2) fixed-point image coordinates."""
    points_px = [(face.x1 + x * face.width, face.y1 + y * face.height) for x, y in relative_points]
    return np.asarray(np.round(2**_SUBPIXEL_BITS * np.array(points_px)), np.int32)


def crop_out_heads(recording: Iterable[RecordedFrame]) -> Iterator[RecordedFrame]:
    """Keep only the rows below the lowest chin of the first frame that has a face."""
    top_row = 0  # Stays 0, for no crop, until a frame has a face.
    for recorded_frame in recording:
        pixels = recorded_frame.frame.pixels
        if top_row == 0:
            lowest_chin_y = max((face.y2 for face in get_boxes(recorded_frame)), default=0)
            top_row = min(round(lowest_chin_y), len(pixels) - _MIN_CROPPED_HEIGHT_PX)
        estimate_box = partial(_estimate_torso_box, image_height_px=len(pixels) - top_row)
        yield replace_pixels(recorded_frame, pixels[top_row:], estimate_box)


def _estimate_torso_box(face: Box, image_height_px: int) -> Box:
    """Return the person box for `face`, with its top at 0 and its bottom at `image_height_px`."""
    return estimate_person_box(face)._replace(y1=0, y2=image_height_px)


def freeze_stream(recording: Iterable[RecordedFrame]) -> Iterator[RecordedFrame]:
    """From one second on, repeat one image and its boxes with new stamps."""
    frozen: RecordedFrame | None = None
    for recorded_frame in convert_to_person_boxes(recording):
        stamp = recorded_frame.frame.stamp
        if frozen is None and stamp >= _FREEZE_STAMP and recorded_frame.detections is not None:
            frozen = recorded_frame
        if frozen is None:
            yield recorded_frame
        else:
            frame = replace(frozen.frame, stamp=stamp)
            detections = Detections(stamp, get_detections(frozen))
            yield RecordedFrame(recorded_frame.frame_index, frame, detections)


def reduce_frame_rate(
    recording: Iterable[RecordedFrame], frame_rate_hz: float = 5
) -> Iterator[RecordedFrame]:
    """Keep the first frame of each period of `1 / frame_rate_hz` seconds."""

    def get_period_index(recorded_frame: RecordedFrame) -> int:
        return int(recorded_frame.frame.stamp * frame_rate_hz / SECOND)

    periods = itertools.groupby(recording, get_period_index)
    return convert_to_person_boxes(next(period_frames) for _, period_frames in periods)


def interleave_mirrored_frames(recording: Iterable[RecordedFrame]) -> Iterator[RecordedFrame]:
    """Mirror each odd frame's image, to simulate two cameras that publish on one topic."""
    for recorded_frame in convert_to_person_boxes(recording):
        if recorded_frame.frame_index % 2 == 1:
            yield replace_pixels(recorded_frame, cv2.flip(recorded_frame.frame.pixels, 1))
        else:
            yield recorded_frame


def drop_detections(recording: Iterable[RecordedFrame]) -> Iterator[RecordedFrame]:
    """Keep detector messages at 3 Hz only, and make every fourth of them empty."""
    message_count = 0
    for recorded_frame in convert_to_person_boxes(recording):
        stamp = recorded_frame.frame.stamp
        # The nth message is due at n / _SPARSE_DETECTION_RATE_HZ seconds.
        is_due = _SPARSE_DETECTION_RATE_HZ * stamp >= message_count * SECOND
        if not is_due or recorded_frame.detections is None:
            yield recorded_frame._replace(detections=None)
            continue
        message_count += 1
        if message_count % _MISSED_DETECTION_INTERVAL == 0:
            yield recorded_frame._replace(detections=Detections(stamp, []))
        else:
            yield recorded_frame


def replace_people_with_cloth(recording: Iterable[RecordedFrame]) -> Iterator[RecordedFrame]:
    """Replace the scene with a smooth background and a swaying, patterned cloth in each box.

    The boxes of the first detector message are repeated on every later frame.
    """
    texture = np.random.default_rng(0).integers(0, 256, (_CLOTH_ROWS, _CLOTH_COLUMNS, 3), np.uint8)
    background_texture = texture[:4, :5] // 4 + 96  # Low contrast around mid-gray: 96 to 159.
    first_detections: list[Detection] | None = None
    for recorded_frame in convert_to_person_boxes(recording):
        if first_detections is None and recorded_frame.detections is not None:
            first_detections = get_detections(recorded_frame)
        detections = list(first_detections or ())
        frame = recorded_frame.frame
        pixels = frame.pixels.copy()
        pixels[:] = cv2.resize(background_texture, get_image_size(pixels))
        for detection in detections:
            _draw_cloth(pixels, texture, detection.box, frame.stamp)
        yield RecordedFrame(
            recorded_frame.frame_index,
            replace(frame, pixels=pixels),
            Detections(frame.stamp, detections),
        )


def _draw_cloth(pixels: np.ndarray, texture: np.ndarray, box: Box, stamp: int) -> None:
    """Stretch `texture` over `box`, with a horizontal shear that oscillates over time."""
    # Adding `box.x` gives each box a different phase.
    phase_rad = _CLOTH_SWAY_RAD_PER_S * stamp / SECOND + box.x
    sway_px = _CLOTH_SWAY_AMPLITUDE * box.width * math.sin(phase_rad)
    transform = np.array(
        [
            [box.width / _CLOTH_COLUMNS, sway_px / _CLOTH_ROWS, box.x1],
            [0, box.height / _CLOTH_ROWS, box.y1],
        ]
    )
    cv2.warpAffine(
        texture, transform, get_image_size(pixels), pixels, borderMode=cv2.BORDER_TRANSPARENT
    )
