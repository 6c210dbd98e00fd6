"""Quantize the backbone and extract every clip's samples, in parallel and with a disk cache."""

import functools
import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from vad_ros.core import InputError
from vad_ros.cues.body.backends import OnnxBackend
from vad_ros.cues.body.dynamic_images import BodyGeometry
from vad_ros.cues.body.frame_buffer import StabilizedFrameBuffer
from vad_ros.recordings.corpus import Clip
from vad_ros.training.body.dataset import is_usable_for_body_training, iterate_labeled_windows
from vad_ros.training.clip_samples import ClipSamples, extract_clip_samples
from vad_ros.training.cross_validation import UNLABELED
from vad_ros.utils.cache import compute_cache_key, compute_code_fingerprint, load_or_compute
from vad_ros.utils.filesystem import write_atomically
from vad_ros.utils.parallel import run_in_parallel

_CALIBRATION_CLIP_COUNT = 32  # Approximate: the clips are taken at an integer stride.
_CALIBRATION_IMAGES_PER_CLIP = 2


def build_int8_backbone(
    clips: Sequence[Clip], geometry: BodyGeometry, weights_path: str, cache_directory: Path
) -> Path:
    """Return the path of the int8 ResNet50, quantizing it first if it is not in the cache.

    Activation ranges are calibrated on evenly spaced `clips`. `weights_path` locates the float
    weights; an empty string selects the Hugging Face cache or a download.
    """
    from vad_ros.training.export import quantize_backbone

    usable_clips = [clip for clip in clips if is_usable_for_body_training(clip)]
    stride = max(len(usable_clips) // _CALIBRATION_CLIP_COUNT, 1)
    calibration_clips = usable_clips[::stride]
    cache_key = compute_cache_key(
        *compute_code_fingerprint(__name__),
        geometry,
        *map(_compute_clip_fingerprint, calibration_clips),
    )
    backbone_path = cache_directory / f'{cache_key}.onnx'
    if not backbone_path.exists():
        images = _collect_calibration_images(calibration_clips, geometry)
        with write_atomically(backbone_path) as temporary_path:
            temporary_path.write_bytes(quantize_backbone(images, weights_path))
    return backbone_path


def _collect_calibration_images(clips: Sequence[Clip], geometry: BodyGeometry) -> list[np.ndarray]:
    """Return up to N = `_CALIBRATION_IMAGES_PER_CLIP` backbone input images from each clip.

    There is one image from each of the last N of the clip's first 2N labeled body windows.
    """
    images = []
    for clip in tqdm(clips, 'Calibrating the backbone'):
        labeled_windows = iterate_labeled_windows(clip, StabilizedFrameBuffer(geometry))
        first_windows = list(itertools.islice(labeled_windows, 2 * _CALIBRATION_IMAGES_PER_CLIP))
        for labeled_window in first_windows[-_CALIBRATION_IMAGES_PER_CLIP:]:
            images.append(labeled_window.window.compute_backbone_images()[0])
    if not images:
        raise InputError('no training clip shows an upper body for the duration of a body window')
    return images


def extract_corpus_samples(
    clips: Sequence[Clip],
    geometry: BodyGeometry,
    backbone_path: Path,
    *,
    seed: int,
    cache_directory: Path,
    job_count: int,
) -> list[ClipSamples]:
    """Return the samples of each of `clips`, extracting those that are not yet in the cache."""
    code_fingerprint = compute_code_fingerprint(extract_clip_samples.__module__)
    load_samples = functools.partial(
        _load_clip_samples,
        geometry=geometry,
        backbone_path=backbone_path,
        seed=seed,
        cache_directory=cache_directory,
        extraction_key=compute_cache_key(*code_fingerprint, geometry, backbone_path, seed),
    )
    tasks = [functools.partial(load_samples, clip) for clip in clips]
    corpus_samples = run_in_parallel('Samples', job_count, tasks)
    if not any(_is_first_sequence_labeled(samples) for samples in corpus_samples):
        raise InputError(
            'no labelled face can be tracked between frames: the frame rate must be 5 fps or '
            'more, and each person needs an id and a box at least every 0.8 s'
        )
    return corpus_samples


def _is_first_sequence_labeled(samples: ClipSamples) -> bool:
    """Return whether the clip has a mouth sequence, and its first one has a labeled frame."""
    if not samples.mouth_sequences:
        return False
    return bool((samples.mouth_sequences[0].labels != UNLABELED).any())


def _load_clip_samples(
    clip: Clip,
    *,
    geometry: BodyGeometry,
    backbone_path: Path,
    seed: int,
    cache_directory: Path,
    extraction_key: str,
) -> ClipSamples:
    """Load or extract the clip's samples. `extraction_key` is the cache key of the other inputs."""
    return load_or_compute(
        cache_directory,
        compute_cache_key(extraction_key, _compute_clip_fingerprint(clip)),
        lambda: extract_clip_samples(clip, geometry, _load_backend(backbone_path), seed),
    )


@functools.lru_cache(maxsize=1)
def _load_backend(backbone_path: Path) -> OnnxBackend:
    """Return a backend that all clips in this process share."""
    return OnnxBackend(backbone_path)


def _compute_clip_fingerprint(clip: Clip) -> str:
    """Return the part of a cache key that identifies the clip's files and how they are used."""
    return compute_cache_key(
        clip.name,
        is_usable_for_body_training(clip),
        clip.frame_range,
        clip.options.image_topic,
        clip.recording_path,
        clip.labels_path,
    )
