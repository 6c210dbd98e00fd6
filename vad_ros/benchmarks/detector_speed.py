"""Time the backbone backends and the detector against the backbone in eager fp32 PyTorch."""

import itertools
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from vad_ros.benchmarks.synthetic_scenes import IMAGE_SIZES_PX, generate_crowd_scene
from vad_ros.core import Settings
from vad_ros.cues.base import InferenceBackend
from vad_ros.cues.body.backends import OnnxBackend, create_backend
from vad_ros.cues.body.dynamic_images import BodyGeometry
from vad_ros.cues.body.resnet import EagerTorchBackend
from vad_ros.detector import SpeakingDetector
from vad_ros.evaluation.blocks import build_blocks, compute_block_auc
from vad_ros.evaluation.replay import replay_recording
from vad_ros.model.bundle import load_model
from vad_ros.recordings.corpus import Clip
from vad_ros.recordings.recording import RecordedFrame, read_annotated_frames

_PERSON_COUNTS = (1, 4, 16)
_FRAME_RATE_HZ = 25
_MIN_REPETITION_COUNT = 5
_MIN_TIMED_IMAGE_COUNT = 20  # A small batch is repeated until this many images are timed.
_BASELINE_INTERVAL_FRAMES = 10  # The baseline runs the backbone this often for each person.


def benchmark_backends(
    settings: Settings,
    dynamic_images: Sequence[np.ndarray],
    clips_by_source: Mapping[str, Sequence[Clip]],
) -> Iterator[tuple[str, list[dict[str, Any]]]]:
    """Compare the optimized inference backends of the ResNet50 backbone with eager PyTorch.

    Yield `('backbone', rows)` with each backend's speed on `dynamic_images` (motion images, one per
    person in a batch). Then, unless `clips_by_source` (labeled clips by corpus subdirectory) is
    empty, yield `('accuracy', rows)` with each backend's AUC on those clips.
    """
    backends_by_device = _create_optimized_backends(settings)
    eager_backends = [
        EagerTorchBackend(device, settings.backbone_weights, settings.threads)
        for device in backends_by_device
    ]
    speed_rows = []
    for optimized, eager in zip(backends_by_device.values(), eager_backends, strict=True):
        for person_count in _PERSON_COUNTS:
            batch = list(itertools.islice(itertools.cycle(dynamic_images), person_count))
            speed_rows.append(_compare_backends(optimized, eager, batch))
    yield 'backbone', speed_rows

    if not clips_by_source:
        return
    # One eager backend suffices as the reference, so use the last: the GPU, if there is one.
    scored_backends = [*backends_by_device.values(), eager_backends[-1]]
    auc_rows = []
    for source, clips in clips_by_source.items():
        for backend in scored_backends:
            auc = _compute_backend_auc(backend, clips, settings.model)
            auc_rows.append({'source': source, 'engine': backend.name, 'auc': auc})
    yield 'accuracy', auc_rows


def _create_optimized_backends(settings: Settings) -> dict[str, InferenceBackend]:
    """Return the detector's backend by device: `cpu`, and `cuda` if `settings` selects a GPU."""
    model = load_model(settings.model)
    image_size = BodyGeometry.from_manifest(model.manifest).image_size
    backends = {'cpu': create_backend(model.directory, image_size, replace(settings, device='cpu'))}
    selected_backend = create_backend(model.directory, image_size, settings)
    if not isinstance(selected_backend, OnnxBackend):
        backends['cuda'] = selected_backend
    return backends


def _compare_backends(
    optimized: InferenceBackend, eager: InferenceBackend, batch: Sequence[np.ndarray]
) -> dict[str, Any]:
    """Return a row with both backends' median time per image, and their features' agreement.

    `batch` has one image per person. `lowest_cosine` is the minimum, over the images, of the cosine
    similarity between the two feature vectors.
    """
    # These first calls also warm up the backends.
    optimized_features = optimized.compute_features(batch)
    eager_features = eager.compute_features(batch)
    optimized_norms = np.linalg.norm(optimized_features, axis=1)
    eager_norms = np.linalg.norm(eager_features, axis=1)
    cosines = (optimized_features * eager_features).sum(axis=1) / (optimized_norms * eager_norms)

    # The backends alternate, so that a change in machine load affects both alike.
    optimized_times_s = []
    eager_times_s = []
    for _ in range(max(_MIN_REPETITION_COUNT, _MIN_TIMED_IMAGE_COUNT // len(batch))):
        optimized_times_s.append(_time_backend(optimized, batch, time.perf_counter))
        eager_times_s.append(_time_backend(eager, batch, time.perf_counter))
    optimized_ms = 1000 * statistics.median(optimized_times_s) / len(batch)
    eager_ms = 1000 * statistics.median(eager_times_s) / len(batch)
    return {
        'engine': optimized.name,
        'people': len(batch),
        'ms_per_person': optimized_ms,
        'eager_ms_per_person': eager_ms,
        'speed_up': eager_ms / optimized_ms,
        'lowest_cosine': float(cosines.min()),
    }


def _time_backend(
    backend: InferenceBackend, batch: Sequence[np.ndarray], read_clock: Callable[[], float]
) -> float:
    """Return the seconds on `read_clock` for one inference, including any GPU transfers."""
    start_time_s = read_clock()
    backend.compute_features(batch)
    return read_clock() - start_time_s


def _compute_backend_auc(
    backend: InferenceBackend, clips: Sequence[Clip], model_path: str
) -> float:
    """Return the ROC AUC of speech detection on `clips`, per person and block of 10 frames.

    The `paper` preset runs the published method, in which no smoothing hides a backend's errors.
    """
    settings = Settings(model=model_path, preset='paper', box_kind='face')
    blocks = []
    for clip in clips:
        annotations = clip.read_annotations()
        recorded_frames = read_annotated_frames(clip.open_recording(), annotations)
        with SpeakingDetector(settings, backend=backend) as detector:
            blocks += build_blocks(replay_recording(detector, recorded_frames), annotations.labels)
    return compute_block_auc(blocks)


def benchmark_detector(
    face_frames: Sequence[RecordedFrame],
    settings: Settings,
    dynamic_image: np.ndarray,
    duration_s: int,
) -> list[dict[str, Any]]:
    """Return rows of the detector's CPU time per person, in synthetic scenes of `duration_s`.

    The scenes tile `face_frames`, a short video of one face, and vary in mouth occlusion,
    resolution and person count. The baseline is one eager PyTorch pass of the ResNet50 backbone on
    `dynamic_image` for each person every 10 frames. `times_less` is the ratio of baseline to
    detector.
    """
    eager_backend = EagerTorchBackend('cpu', settings.backbone_weights)
    scene_parameters = itertools.product((False, True), IMAGE_SIZES_PX, _PERSON_COUNTS)
    rows = []
    for are_mouths_covered, resolution, person_count in scene_parameters:
        scene = generate_crowd_scene(
            face_frames,
            resolution,
            person_count,
            frame_rate_hz=_FRAME_RATE_HZ,
            are_mouths_covered=are_mouths_covered,
        )
        recorded_frames = list(itertools.islice(scene, duration_s * _FRAME_RATE_HZ))
        cpu_time_s = _time_detector(replace(settings, device='cpu'), recorded_frames)
        cores_per_person = cpu_time_s / person_count / duration_s
        baseline_cores = _measure_baseline_cores(eager_backend, dynamic_image)
        rows.append(
            {
                'mouths': 'covered' if are_mouths_covered else 'seen',
                'size': resolution,
                'people': person_count,
                'cpu_ms_per_person_second': 1000 * cores_per_person,
                'eager_every_10_frames': 1000 * baseline_cores,
                'times_less': baseline_cores / cores_per_person,
            }
        )
    return rows


def _time_detector(settings: Settings, recorded_frames: Sequence[RecordedFrame]) -> float:
    """Return the CPU seconds, over all threads, that a new detector spends on the frames."""
    with SpeakingDetector(settings) as detector:
        start_time_s = time.process_time()
        list(replay_recording(detector, recorded_frames))
        return time.process_time() - start_time_s


def _measure_baseline_cores(eager_backend: InferenceBackend, dynamic_image: np.ndarray) -> float:
    """Return the CPU cores used by one eager pass on `dynamic_image` every 10 frames at 25 fps."""
    pass_times_s = [
        _time_backend(eager_backend, [dynamic_image], time.process_time)
        for _ in range(_MIN_REPETITION_COUNT)
    ]
    return statistics.median(pass_times_s) * _FRAME_RATE_HZ / _BASELINE_INTERVAL_FRAMES
