"""Mild, deterministic changes to a recording that simulate a robot's camera and detector.

Unless its docstring says otherwise, each perturbation takes and yields frames with face boxes.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import cv2
import numpy as np

from vad_ros.core import MILLISECOND, SECOND, Box, Detection, Detections, Frame
from vad_ros.recordings.recording import RecordedFrame

Perturbation = Callable[[Iterable[RecordedFrame]], Iterator[RecordedFrame]]

DEFAULT_FRAME_PERIOD_NS = 40 * MILLISECOND

_MOUTH_PATCH_COLOR = (190, 190, 190)

_PAN_PERIOD_NS = 4 * SECOND
_PAN_AMPLITUDE_X_IMAGE_WIDTHS = 0.06
_PAN_AMPLITUDE_Y_IMAGE_WIDTHS = 0.01
_PAN_FREQUENCY_RATIO = 1.7  # Vertical frequency over horizontal frequency.
_SHAKE_STD_IMAGE_WIDTHS = 0.003
_SHAKE_ROTATION_STD_DEG = 0.2

_PIXEL_NOISE_STD = 4  # Gray levels.
_FLICKER_STD = 0.04  # Fraction of the exposure.
_EXPOSURE_STEP_INTERVAL_NS = 2 * SECOND
_LOW_EXPOSURE_GAIN = 0.7
_BOX_JITTER_STD = 0.04  # Fraction of the box width.


def replace_pixels(
    recorded_frame: RecordedFrame,
    pixels: np.ndarray,
    transform_box: Callable[[Box], Box] = lambda box: box,
) -> RecordedFrame:
    """Return the frame with new pixels and transformed boxes, and without audio or depth."""
    detections = recorded_frame.detections
    if detections is not None:
        transformed = [
            Detection(transform_box(detection.box), detection.id) for detection in detections.people
        ]
        detections = Detections(detections.stamp, transformed)
    frame = Frame(recorded_frame.frame.stamp, pixels, recorded_frame.frame.encoding)
    return RecordedFrame(recorded_frame.frame_index, frame, detections)


def get_detections(recorded_frame: RecordedFrame) -> list[Detection]:
    """Return the frame's detections, or an empty list if it has no detector message."""
    if recorded_frame.detections is None:
        return []
    return list(recorded_frame.detections.people)


def get_boxes(recorded_frame: RecordedFrame) -> list[Box]:
    """Return the box of each of the frame's detections."""
    return [detection.box for detection in get_detections(recorded_frame)]


def get_image_size(pixels: np.ndarray) -> tuple[int, int]:
    """Return `(width, height)`, the order in which OpenCV takes a size."""
    height, width = pixels.shape[:2]
    return width, height


def estimate_person_box(face: Box) -> Box:
    """Return the box that a person detector gives a person who is visible from the chest up."""
    return Box(
        face.x - 1.2 * face.height,
        face.y1 - 0.3 * face.height,
        face.x + 1.2 * face.height,
        face.y2 + 0.9 * face.height,
    )


def convert_to_person_boxes(recording: Iterable[RecordedFrame]) -> Iterator[RecordedFrame]:
    """Replace each face box with the person box around it."""
    for recorded_frame in recording:
        yield replace_pixels(recorded_frame, recorded_frame.frame.pixels, estimate_person_box)


def cover_mouths(recording: Iterable[RecordedFrame]) -> Iterator[RecordedFrame]:
    """Paint a gray patch over the lower 45% of each face box, with a small margin."""
    for recorded_frame in recording:
        pixels = recorded_frame.frame.pixels.copy()
        for face in get_boxes(recorded_frame):
            margin_px = 0.05 * face.width
            patch = Box(
                face.x1 - margin_px,
                face.y1 + 0.55 * face.height,
                face.x2 + margin_px,
                face.y2 + 0.08 * face.height,
            )
            x1, y1, x2, y2 = patch.round_corners()
            cv2.rectangle(pixels, (x1, y1), (x2 - 1, y2 - 1), _MOUTH_PATCH_COLOR, cv2.FILLED)
        yield replace_pixels(recorded_frame, pixels)


def halve_frame_rate(recording: Iterable[RecordedFrame]) -> Iterator[RecordedFrame]:
    """Drop every second frame."""
    return itertools.islice(recording, 0, None, 2)


def resize_frames(recording: Iterable[RecordedFrame], scale: float) -> Iterator[RecordedFrame]:
    """Multiply the size of the images and of the boxes by `scale`."""
    for recorded_frame in recording:
        pixels = cv2.resize(
            recorded_frame.frame.pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA
        )
        yield replace_pixels(recorded_frame, pixels, lambda box: box.scale(scale, scale))


def pan_camera(recording: Iterable[RecordedFrame]) -> Iterator[RecordedFrame]:
    """Pan the camera sinusoidally, and add an independent random shake to each frame."""
    rng = np.random.default_rng(0)
    for recorded_frame in recording:
        frame = recorded_frame.frame
        bounds = frame.bounds
        phase_rad = 2 * math.pi * frame.stamp / _PAN_PERIOD_NS
        pan_x = _PAN_AMPLITUDE_X_IMAGE_WIDTHS * math.sin(phase_rad)
        pan_y = _PAN_AMPLITUDE_Y_IMAGE_WIDTHS * math.sin(_PAN_FREQUENCY_RATIO * phase_rad)
        rotation_deg = rng.normal(0, _SHAKE_ROTATION_STD_DEG)
        shake = rng.normal(0, _SHAKE_STD_IMAGE_WIDTHS, 2)

        transform = cv2.getRotationMatrix2D((bounds.x, bounds.y), rotation_deg, 1.0)
        transform[:, 2] = transform[:, 2] + bounds.width * (np.array([pan_x, pan_y]) + shake)
        pixels = cv2.warpAffine(
            frame.pixels, transform, get_image_size(frame.pixels), borderMode=cv2.BORDER_REPLICATE
        )
        yield replace_pixels(recorded_frame, pixels, partial(_move_box_center, transform=transform))


def _move_box_center(box: Box, transform: np.ndarray) -> Box:
    """Apply the 2x3 affine `transform` to the center of `box`, and keep its size."""
    x, y = (transform @ (box.x, box.y, 1)).tolist()
    return Box.from_center(x, y, box.width, box.height)


def add_sensor_noise(recording: Iterable[RecordedFrame]) -> Iterator[RecordedFrame]:
    """Add pixel noise, flicker, periodic exposure steps and box jitter."""
    rng = np.random.default_rng(0)

    def jitter_box(box: Box) -> Box:
        return Box(*(box + rng.normal(0, _BOX_JITTER_STD * box.width, 4)))

    # Each frame takes a random slice of one buffer, which is faster than drawing new noise.
    noise_buffer: np.ndarray | None = None
    for recorded_frame in recording:
        frame = recorded_frame.frame
        value_count = frame.pixels.size
        if noise_buffer is None:
            noise_buffer = rng.normal(0, _PIXEL_NOISE_STD, 2 * value_count).round().astype(np.int8)
        offset = rng.integers(value_count)
        noise = noise_buffer[offset : offset + value_count].reshape(frame.pixels.shape)

        gain = rng.normal(1, _FLICKER_STD)
        if frame.stamp // _EXPOSURE_STEP_INTERVAL_NS % 2 == 1:  # Every second interval is darker.
            gain *= _LOW_EXPOSURE_GAIN
        pixels = cv2.addWeighted(frame.pixels, gain, noise, 1, 0, dtype=cv2.CV_8U)
        yield replace_pixels(recorded_frame, pixels, jitter_box)


def restamp_frames(
    recording: Iterable[RecordedFrame], period_ns: int = DEFAULT_FRAME_PERIOD_NS
) -> Iterator[RecordedFrame]:
    """Give spliced frames consecutive indices and stamps from 0. Audio moves with its frame."""
    for frame_index, recorded_frame in enumerate(recording):
        stamp = frame_index * period_ns
        shift_ns = stamp - recorded_frame.frame.stamp
        detections = None
        if recorded_frame.detections is not None:
            detections = Detections(stamp, recorded_frame.detections.people)
        audio = [replace(chunk, stamp=chunk.stamp + shift_ns) for chunk in recorded_frame.audio]
        frame = replace(recorded_frame.frame, stamp=stamp)
        yield RecordedFrame(frame_index, frame, detections, audio=audio)


def simulate_photograph(
    recording: Iterable[RecordedFrame], frame_count: int = 200
) -> Iterator[RecordedFrame]:
    """Make `frame_count` noisy copies of the first frame that has a detector message."""
    still_frame = next(
        recorded_frame for recorded_frame in recording if recorded_frame.detections is not None
    )
    return add_sensor_noise(restamp_frames(itertools.repeat(still_frame, frame_count)))


def replace_detections(
    recording: Iterable[RecordedFrame], detections_by_frame: Mapping[int, list[Detection]]
) -> Iterator[RecordedFrame]:
    """Replace the detections. A frame index missing from the mapping gets no detector message."""
    for recorded_frame in recording:
        frame_index = recorded_frame.frame_index
        detections = None
        if frame_index in detections_by_frame:
            detections = Detections(recorded_frame.frame.stamp, detections_by_frame[frame_index])
        yield RecordedFrame(frame_index, recorded_frame.frame, detections)
