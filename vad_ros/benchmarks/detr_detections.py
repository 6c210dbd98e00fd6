"""Person boxes from a real object detector, DETR, at a rate that is typical of a robot."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from vad_ros.core import SECOND, Box, Detection, Frame
from vad_ros.recordings.video_reader import Video
from vad_ros.utils.filesystem import write_atomically
from vad_ros.utils.pretrained_weights import compute_sha256

_MODEL_NAME = 'facebook/detr-resnet-50'
_DETECTION_RATE_HZ = 3
_INPUT_SIZE_PX = {'shortest_edge': 480, 'longest_edge': 960}
_MIN_SCORE = 0.7


def load_detr_detections(
    video_paths: Sequence[Path], cache_directory: Path
) -> list[dict[int, list[Detection]]]:
    """Return each video's person detections by frame index, and run DETR on a cache miss.

    The detections have no ids. Only the frames that DETR processed, 3 per second, have a key.
    """
    cache_paths = [
        cache_directory / f'detr-{compute_sha256(video_path)[:32]}.json'
        for video_path in video_paths
    ]
    cache_misses = [
        (video_path, cache_path)
        for video_path, cache_path in zip(video_paths, cache_paths, strict=True)
        if not cache_path.exists()
    ]
    if cache_misses:
        _fill_cache(cache_misses)
    return [_read_cached_detections(cache_path) for cache_path in cache_paths]


def _read_cached_detections(cache_path: Path) -> dict[int, list[Detection]]:
    """Return detections by frame index, from the JSON `{frame: [[x1, y1, x2, y2], ...]}`."""
    detections_by_frame = {}
    for frame_key, boxes in json.loads(cache_path.read_text()).items():
        detections_by_frame[int(frame_key)] = [Detection(Box(*corners)) for corners in boxes]
    return detections_by_frame


def _fill_cache(cache_misses: Sequence[tuple[Path, Path]]) -> None:
    """Run DETR on the video of each `(video_path, cache_path)`, and write its boxes as JSON."""
    import transformers

    processor = transformers.AutoImageProcessor.from_pretrained(_MODEL_NAME, size=_INPUT_SIZE_PX)
    network = transformers.AutoModelForObjectDetection.from_pretrained(_MODEL_NAME)
    network.requires_grad_(False)
    for video_path, cache_path in tqdm(cache_misses, 'Detecting people with DETR'):
        boxes_by_frame: dict[int, list[list[float]]] = {}
        for frame_index, frame in enumerate(Video(video_path)):
            # The nth detection is due at n / _DETECTION_RATE_HZ seconds. Stamps are in nanoseconds.
            is_due = frame.stamp * _DETECTION_RATE_HZ >= len(boxes_by_frame) * SECOND
            if is_due:
                boxes_by_frame[frame_index] = _detect_people(processor, network, frame)
        with write_atomically(cache_path) as temporary_path:
            temporary_path.write_text(json.dumps(boxes_by_frame))


def _detect_people(processor: Any, network: Any, frame: Frame) -> list[list[float]]:
    """Return `[x1, y1, x2, y2]` in pixels for each person in `frame`."""
    outputs = network(**processor(frame.to_rgb(frame.pixels), return_tensors='pt'))
    (objects,) = processor.post_process_object_detection(
        outputs, threshold=_MIN_SCORE, target_sizes=[frame.pixels.shape[:2]]
    )
    is_person = objects['labels'] == network.config.label2id['person']
    boxes: list[list[float]] = objects['boxes'][is_person].tolist()
    return boxes
