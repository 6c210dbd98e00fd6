"""Synthetic benchmark scenes, made by tiling a short clip of one real person across the image."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from vad_ros.benchmarks.video_perturbations import (
    cover_mouths,
    estimate_person_box,
    get_boxes,
    resize_frames,
)
from vad_ros.core import SECOND, Box, Detection, Detections, Frame, InputError, Settings
from vad_ros.cues.body.dynamic_images import BodyGeometry
from vad_ros.cues.body.frame_buffer import StabilizedFrameBuffer
from vad_ros.cues.body.window import BodyWindow
from vad_ros.evaluation.replay import TrackingReplay
from vad_ros.recordings.recording import RecordedFrame
from vad_ros.recordings.video_reader import Video
from vad_ros.tracking.snapshots import TrackSnapshot

Element = TypeVar('Element')

IMAGE_SIZES_PX = {'480p': (640, 480), '720p': (1280, 720), '1080p': (1920, 1080)}
"""The width and height of each resolution."""

_SAMPLE_DURATION_S = 3
_TILE_SIDE_FACE_HEIGHTS = 3.0  # The length of a crowd tile's shorter side.
_TILE_OFFSET_FACE_HEIGHTS = 0.3  # How far a crowd tile's center lies below the face's.

_VISITOR_SLOT_COUNT = 4
_MAX_SLOT_WIDTH_PX = 320
_VISITOR_DETECTION_RATE_HZ = 10
_COVERED_MOUTH_PROBABILITY = 0.02  # Drawn at each arrival, and applied to the whole image.
_INVALID_BOX_PROBABILITY = 0.02  # Drawn for each detector message.
_INVALID_BOX_SIDES_PX = (math.nan, 0.0, 1e30)


class SampleClip(NamedTuple):
    """Frames that each have one face box, and the dynamic images of their body windows."""

    recorded_frames: list[RecordedFrame]
    dynamic_images: list[np.ndarray]


class _Visitor(NamedTuple):
    person_id: str  # Empty if the simulated person detector gives no id.
    departure_frame_index: float


def load_sample_clip(video_path: Path, settings: Settings) -> SampleClip:
    """Track one face in a video's first `_SAMPLE_DURATION_S` seconds, as input for benchmarks.

    Return the frames that have a track, each with the first track's face box, and a dynamic image
    (motion summary) for each complete window of consecutive frames.
    """
    tracking = TrackingReplay(replace(settings, detector='builtin'))
    frame_buffer = StabilizedFrameBuffer(BodyGeometry())
    recorded_frames = []
    dynamic_images = []
    tracks: Sequence[TrackSnapshot] = ()
    for frame_index, frame in enumerate(Video(video_path)):
        if frame.stamp > _SAMPLE_DURATION_S * SECOND:
            break
        tracked_frame = tracking.track_frame(RecordedFrame(frame_index, frame))
        if tracked_frame is not None:
            tracks = tracked_frame.tracks
            for window in frame_buffer.extract_windows(tracked_frame).values():
                if isinstance(window, BodyWindow):
                    dynamic_images.append(window.compute_dynamic_image())
        if tracks:
            detections = Detections(frame.stamp, [Detection(tracks[0].face)])
            recorded_frames.append(RecordedFrame(frame_index, frame, detections))
    if not dynamic_images:
        raise InputError(
            f'no face was tracked for a full body window in the first {_SAMPLE_DURATION_S} s of '
            f'{video_path}; use a video that starts with a visible face'
        )
    return SampleClip(recorded_frames, dynamic_images)


def generate_crowd_scene(
    face_frames: Sequence[RecordedFrame],
    resolution: str,
    person_count: int,
    *,
    frame_rate_hz: int,
    are_mouths_covered: bool = False,
) -> Iterator[RecordedFrame]:
    """Yield endless frames with a grid of `person_count` copies of a person, each with a box.

    `face_frames` is a short video with one face box per frame. It loops forward and backward.
    `resolution` is a key of `IMAGE_SIZES_PX`. The boxes are person boxes, whose ids are their tile
    positions.
    """
    width, height = IMAGE_SIZES_PX[resolution]
    (tile_width, tile_height), tile_origins = _compute_tile_layout(width, height, person_count)
    faces = [get_boxes(recorded_frame)[0] for recorded_frame in face_frames]
    median_face = Box(*np.median(faces, axis=0).tolist())
    scale = min(tile_width, tile_height) / (_TILE_SIDE_FACE_HEIGHTS * median_face.height)
    source_region = Box.from_center(
        median_face.x,
        median_face.y + _TILE_OFFSET_FACE_HEIGHTS * median_face.height,
        tile_width / scale,
        tile_height / scale,
    )
    source_frames = list(cover_mouths(face_frames)) if are_mouths_covered else face_frames

    rendered_frames = []
    for source_index in _resample_frame_indices(face_frames, frame_rate_hz):
        source_frame = source_frames[source_index].frame
        tile = source_frame.sample_region(source_region, (tile_width, tile_height))
        face = faces[source_index].translate(-source_region.x1, -source_region.y1)
        person_box = estimate_person_box(face.scale(scale, scale))
        pixels = np.zeros((height, width, 3), np.uint8)
        detections = []
        for x, y in tile_origins:
            pixels[y : y + tile_height, x : x + tile_width] = tile
            detections.append(Detection(person_box.translate(x, y), f'p({x}, {y})'))
        rendered_frames.append((pixels, detections))

    endless_frames = itertools.cycle(_append_reversed(rendered_frames))
    for frame_index, (pixels, detections) in enumerate(endless_frames):
        stamp = frame_index * SECOND // frame_rate_hz
        yield RecordedFrame(frame_index, Frame(stamp, pixels), Detections(stamp, detections))


def _compute_tile_layout(
    width: int, height: int, tile_count: int
) -> tuple[tuple[int, int], list[tuple[int, int]]]:
    """Return `((tile_width, tile_height), origins)` for a grid of near-square tiles in an image.

    `origins` holds the `(x, y)` of each tile's top left corner, in row-major order.
    """
    column_count = 1
    if tile_count > 1:
        column_count = math.ceil(math.sqrt(tile_count * width / height))
    row_count = max(math.ceil(tile_count / column_count), 1)
    tile_width = width // column_count
    tile_height = height // row_count
    origins = []
    for tile_index in range(tile_count):
        row, column = divmod(tile_index, column_count)
        origins.append((column * tile_width, row * tile_height))
    return (tile_width, tile_height), origins


def _resample_frame_indices(face_frames: Sequence[RecordedFrame], frame_rate_hz: int) -> list[int]:
    """Return the indices of `face_frames` that resample it to `frame_rate_hz`, by nearest stamp."""
    stamps = np.array([recorded_frame.frame.stamp for recorded_frame in face_frames])
    offsets_ns = stamps - stamps[0]
    return [
        int(np.abs(offsets_ns - target_ns).argmin())
        for target_ns in range(0, offsets_ns[-1], SECOND // frame_rate_hz)
    ]


def _append_reversed(elements: list[Element]) -> list[Element]:
    """Return one cycle of a forward and backward loop, without repeating either end."""
    return elements + elements[-2:0:-1]


def generate_visitor_scene(
    face_frames: Sequence[RecordedFrame],
    *,
    frame_rate_hz: int,
    frames_per_visitor: float,
    counters: Counter[str],
) -> Iterator[RecordedFrame]:
    """Yield endless frames in which simulated people (visitors) arrive and leave.

    Each image has side-by-side copies (slots) of `face_frames`, a short video of one face. Only the
    detections come and go: a visitor takes the next slot every `frames_per_visitor` frames, and
    stays for 0.5 to 1.5 times as long. Half of the visitors have ids, mouths are sometimes covered,
    and some messages include a box that is NaN, empty or huge. The boxes are person boxes, so that
    the face detector runs too. This increments `counters['frames']` and `counters['people']`.
    """
    rng = np.random.default_rng(0)
    scale = min(1.0, _MAX_SLOT_WIDTH_PX / face_frames[0].frame.bounds.width)
    source_frames = _append_reversed(list(resize_frames(face_frames, scale)))
    source_period_ns = (face_frames[-1].frame.stamp - face_frames[0].frame.stamp) // (
        len(face_frames) - 1
    )
    clear_images = [_fill_slots(source_frame) for source_frame in source_frames]
    covered_images = [_fill_slots(source_frame) for source_frame in cover_mouths(source_frames)]
    frames_per_message = frame_rate_hz // _VISITOR_DETECTION_RATE_HZ

    images = clear_images
    visitors_by_slot: dict[int, _Visitor] = {}
    arrival_count = 0
    for frame_index in itertools.count():
        if frame_index >= arrival_count * frames_per_visitor:
            person_id = f'visitor{arrival_count}' if arrival_count % 2 == 1 else ''
            departure_frame_index = frame_index + frames_per_visitor * rng.uniform(0.5, 1.5)
            slot_index = arrival_count % _VISITOR_SLOT_COUNT
            visitors_by_slot[slot_index] = _Visitor(person_id, departure_frame_index)
            images = covered_images if rng.random() < _COVERED_MOUTH_PROBABILITY else clear_images
            arrival_count += 1
            counters['people'] += 1

        stamp = frame_index * SECOND // frame_rate_hz
        source_index = stamp // source_period_ns % len(source_frames)
        source_frame = source_frames[source_index]
        message = None
        if frame_index % frames_per_message == 0 and source_frame.detections is not None:
            detections = _create_visitor_detections(source_frame, visitors_by_slot, frame_index)
            if rng.random() < _INVALID_BOX_PROBABILITY:
                side_px = _INVALID_BOX_SIDES_PX[rng.integers(len(_INVALID_BOX_SIDES_PX))]
                detections.append(Detection(Box(5, 5, 5 + side_px, 5 + side_px)))
            message = Detections(stamp, detections)
        counters['frames'] += 1
        yield RecordedFrame(frame_index, Frame(stamp, images[source_index]), message)


def _fill_slots(source_frame: RecordedFrame) -> np.ndarray:
    """Return an image of `_VISITOR_SLOT_COUNT` copies of `source_frame`, side by side."""
    return np.hstack([source_frame.frame.pixels] * _VISITOR_SLOT_COUNT)


def _create_visitor_detections(
    source_frame: RecordedFrame, visitors_by_slot: dict[int, _Visitor], frame_index: int
) -> list[Detection]:
    """Return a person box for each simulated person who has not departed by `frame_index`.

    The image is a row of copies of `source_frame`, and a slot is the index of one copy.
    """
    person_box = estimate_person_box(get_boxes(source_frame)[0])
    slot_width_px = source_frame.frame.bounds.width
    return [
        Detection(person_box.translate(slot_index * slot_width_px, 0), visitor.person_id)
        for slot_index, visitor in visitors_by_slot.items()
        if frame_index < visitor.departure_frame_index
    ]
