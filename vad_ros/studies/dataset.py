"""The studies' dataset: backbone features of each motion primitive, for each labeled window.

A window is 10 consecutive frames of one person. A motion method is `rgb` or a type of optical
flow. Each method gives a dynamic image primitive, named `METHOD_di`. A flow method also gives its
flow images as a primitive, under its own name.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vad_ros.core import InputError
from vad_ros.cues.base import InferenceBackend
from vad_ros.cues.body.backends import OnnxBackend
from vad_ros.cues.body.dynamic_images import BodyGeometry
from vad_ros.cues.body.frame_buffer import ConsecutiveFrameBuffer
from vad_ros.cues.body.optical_flow import pool_flow_images
from vad_ros.cues.body.window import BodyWindow
from vad_ros.recordings.corpus import Clip
from vad_ros.recordings.labels.datasets import read_dynamic_image
from vad_ros.studies.alexnet import AlexNetBackend
from vad_ros.training.body.dataset import augment_image, iterate_labeled_windows
from vad_ros.training.cross_validation import UNLABELED
from vad_ros.utils.cache import compute_cache_key, compute_code_fingerprint, load_or_compute
from vad_ros.utils.parallel import run_in_parallel

RGB_METHOD = 'rgb'
DYNAMIC_IMAGE_SUFFIX = '_di'
RGB_DYNAMIC_IMAGE = RGB_METHOD + DYNAMIC_IMAGE_SUFFIX

ALEXNET_PRIMITIVE = 'alexnet'
"""The RGB dynamic image, with features from AlexNet instead of ResNet50."""

MIN_WINDOWS_PER_LABEL = 10
"""A person with fewer windows of either label is held out together with other people."""

MIN_FOLD_COUNT = 3  # One fold to test on, and two for the inner cross-validation.

FeaturesByPrimitive = dict[str, np.ndarray]


class Sample(NamedTuple):
    """Identifies one window. `label` is 1 for speaking and 0 for silent."""

    clip_name: str
    person_id: str
    end_frame_index: int
    label: int


@dataclass(frozen=True)
class StudyDataset:
    """The samples of a study, their features, and their cross-validation folds.

    Each array of `features` has the shape (windows, images per window, 2, feature length). The
    third axis holds the original image and then an augmented copy. `fold_names` holds, for each
    window, the name of the person or people with whom it is held out.
    """

    samples: Sequence[Sample]
    features: FeaturesByPrimitive
    fold_names: np.ndarray

    @property
    def labels(self) -> np.ndarray:
        """The label of each sample, with shape (N,): 1 for speaking and 0 for silent."""
        return np.array([sample.label for sample in self.samples])


class FeatureConfig(NamedTuple):
    """The networks that compute the features, and the seed of the augmentation."""

    backbone_path: Path
    alexnet_weights_path: Path | None
    seed: int

    def create_backends(self, method: str) -> dict[str, InferenceBackend]:
        """Return the feature extractor for each primitive (type of input image) of `method`.

        `method` is `rgb` or an optical flow method. A flow method's primitives are its flow images
        and their dynamic image. `rgb` has its dynamic image, for ResNet50 and optionally for
        AlexNet.
        """
        resnet = OnnxBackend(self.backbone_path)
        if method != RGB_METHOD:
            return {method: resnet, method + DYNAMIC_IMAGE_SUFFIX: resnet}
        backends: dict[str, InferenceBackend] = {RGB_DYNAMIC_IMAGE: resnet}
        if self.alexnet_weights_path is not None:
            backends[ALEXNET_PRIMITIVE] = AlexNetBackend(self.alexnet_weights_path)
        return backends


def iterate_samples(clip: Clip) -> Iterator[tuple[Sample, BodyWindow]]:
    """Yield each labeled window (10 consecutive frames of one person) as `(sample, window)`.

    `sample` identifies the window and holds its label, and `window` holds its frames.
    """
    frame_buffer = ConsecutiveFrameBuffer(BodyGeometry())
    for person_id, end_frame_index, label, window in iterate_labeled_windows(clip, frame_buffer):
        if label != UNLABELED:
            yield Sample(clip.name, person_id, end_frame_index, label), window


def compute_primitive_images(window: BodyWindow, method: str) -> dict[str, list[np.ndarray]]:
    """Return the network's input images for a `window` of frames, by primitive (image type).

    `method` is `rgb` or an optical flow method. A flow method gives the window's flow images, and
    one dynamic image that summarizes them. `rgb` gives one dynamic image, under a key for each CNN.
    """
    if method == RGB_METHOD:
        dynamic_image = window.compute_dynamic_image()
        return {RGB_DYNAMIC_IMAGE: [dynamic_image], ALEXNET_PRIMITIVE: [dynamic_image]}
    flow_images = window.compute_flow_images(method)
    return {method: flow_images, method + DYNAMIC_IMAGE_SUFFIX: [pool_flow_images(flow_images)]}


def build_dataset_from_clips(
    clips: Sequence[Clip],
    methods: Sequence[str],
    config: FeatureConfig,
    cache_directory: Path,
    job_count: int,
) -> StudyDataset:
    """Extract the CNN features of each clip's labeled 10-frame windows, or load them from cache.

    `methods` are `rgb` and optical flow methods. Each gives one or two primitives (types of input
    image), by which the features are keyed. Each window is also assigned a cross-validation fold by
    person.
    """
    tasks = []
    for method in methods:
        for clip in clips:
            tasks.append(partial(_load_clip_features, clip, method, config, cache_directory))
    results = run_in_parallel('Primitives', job_count, tasks)  # (samples, features) for each task.

    # Every method has the same samples, so take them from the results of the first.
    samples = []
    for clip_samples, _ in results[: len(clips)]:
        samples += clip_samples
    arrays_by_primitive = defaultdict(list)
    for _, clip_features in results:
        for primitive, array in clip_features.items():
            arrays_by_primitive[primitive].append(array)
    features = {
        primitive: np.concatenate(arrays) for primitive, arrays in arrays_by_primitive.items()
    }
    fold_names = _assign_fold_names(_get_subject_names(clips, samples), samples)
    return StudyDataset(samples, features, fold_names)


def build_dataset_from_dynamic_images(
    images_by_person: Mapping[str, Sequence[tuple[Path, bool]]], config: FeatureConfig
) -> StudyDataset:
    """Extract CNN features from RGB dynamic images, each a summary of one window of frames.

    `images_by_person` holds `(image_path, is_speaking)` pairs by person id. There are no clips, so
    a sample has an empty clip name, and its image index in place of a frame index.
    """
    samples = []
    image_paths = []
    for person_id, labeled_paths in images_by_person.items():
        for image_index, (image_path, is_speaking) in enumerate(labeled_paths):
            samples.append(Sample('', person_id, image_index, label=1 if is_speaking else 0))
            image_paths.append(image_path)
    fold_names = _assign_fold_names([sample.person_id for sample in samples], samples)

    backends = config.create_backends(RGB_METHOD)
    rng = np.random.default_rng(config.seed)
    window_features = []
    for image_path in image_paths:
        image = read_dynamic_image(image_path, BodyGeometry.image_size)
        images_by_primitive = {primitive: [image] for primitive in backends}
        window_features.append(_compute_window_features(backends, images_by_primitive, rng))
    return StudyDataset(samples, _stack_features(window_features), fold_names)


def _load_clip_features(
    clip: Clip, method: str, config: FeatureConfig, cache_directory: Path
) -> tuple[list[Sample], FeaturesByPrimitive]:
    """Return the clip's samples and their features by primitive, computed on a cache miss.

    A sample is one labeled 10-frame window. `method` is 'rgb' or an optical flow method. The
    features are keyed by input image type, the papers' "primitive", such as 'rgb_di'.
    """
    key = compute_cache_key(
        *compute_code_fingerprint(__name__),
        method,
        *config,
        clip.name,
        clip.recording_path,
        clip.labels_path,
    )
    return load_or_compute(
        cache_directory, key, lambda: _extract_clip_features(clip, method, config)
    )


def _extract_clip_features(
    clip: Clip, method: str, config: FeatureConfig
) -> tuple[list[Sample], FeaturesByPrimitive]:
    """Return the clip's samples (labeled 10-frame windows), and their CNN features by primitive.

    A primitive is a type of input image that `method`, `rgb` or an optical flow method, produces.
    Each array has the shape (samples, images per sample, 2, feature length), where the third axis
    is original and augmented.
    """
    backends = config.create_backends(method)
    rng = np.random.default_rng(config.seed)
    samples = []
    window_features = []
    for sample, window in iterate_samples(clip):
        samples.append(sample)
        images_by_primitive = compute_primitive_images(window, method)
        window_features.append(_compute_window_features(backends, images_by_primitive, rng))
    return samples, _stack_features(window_features)


def _compute_window_features(
    backends: Mapping[str, InferenceBackend],
    images_by_primitive: Mapping[str, Sequence[np.ndarray]],
    rng: np.random.Generator,
) -> FeaturesByPrimitive:
    """Return the CNN features of one window of frames, by primitive (type of input image).

    Each array is float16, with the shape (images, 2, feature length). The second axis holds the
    original image and then a randomly augmented copy.
    """
    features = {}
    for primitive, backend in backends.items():
        image_features = [
            backend.compute_features([image, augment_image(image, rng)])
            for image in images_by_primitive[primitive]
        ]
        features[primitive] = np.stack(image_features).astype(np.float16)
    return features


def _stack_features(window_features: Sequence[FeaturesByPrimitive]) -> FeaturesByPrimitive:
    """Stack per-window feature arrays along a new first axis, for each primitive (image type)."""
    if not window_features:
        return {}
    return {
        primitive: np.stack([features[primitive] for features in window_features])
        for primitive in window_features[0]
    }


def _get_subject_names(clips: Sequence[Clip], samples: Sequence[Sample]) -> list[str]:
    """Return, for each sample, a subject name that all samples of the same real person share.

    Clips with the same `group` may show the same people, so they form one subject. In any other
    clip, each person id is a subject.
    """
    group_sizes = Counter(clip.group for clip in clips)
    shared_groups = {clip.name: clip.group for clip in clips if group_sizes[clip.group] > 1}
    subject_names = []
    for sample in samples:
        if shared_group := shared_groups.get(sample.clip_name):
            subject_names.append(shared_group)
        elif len(clips) > 1:
            subject_names.append(f'{sample.clip_name}:{sample.person_id}')
        else:
            subject_names.append(sample.person_id)
    return subject_names


def _assign_fold_names(subject_names: Sequence[str], samples: Sequence[Sample]) -> np.ndarray:
    """Return the name of each sample's cross-validation fold: its subjects, joined by ` + `.

    `subject_names` identifies the person of each sample (a 10-frame window). Subjects are added to
    a fold in alphabetical order until it has `MIN_WINDOWS_PER_LABEL` samples of each label.
    Leftover subjects join the last fold.
    """
    window_counts = Counter(zip(subject_names, (sample.label for sample in samples), strict=True))
    folds: list[list[str]] = []
    pending_subjects: list[str] = []
    for subject_name in sorted(set(subject_names)):
        pending_subjects.append(subject_name)
        silent_count = sum(window_counts[name, 0] for name in pending_subjects)
        speaking_count = sum(window_counts[name, 1] for name in pending_subjects)
        if min(silent_count, speaking_count) >= MIN_WINDOWS_PER_LABEL:
            folds.append(pending_subjects)
            pending_subjects = []
    if len(folds) < MIN_FOLD_COUNT:
        raise InputError(
            f'leave-one-person-out cross-validation needs at least {MIN_FOLD_COUNT} people, or '
            f'groups of people, with {MIN_WINDOWS_PER_LABEL} speaking and {MIN_WINDOWS_PER_LABEL} '
            f'silent windows each; the input has {len(folds)}, in {len(samples)} windows of '
            f'{len(set(subject_names))} people'
        )
    folds[-1] += pending_subjects
    fold_by_subject = {}
    for fold_subjects in folds:
        fold_by_subject.update(dict.fromkeys(fold_subjects, ' + '.join(fold_subjects)))
    return np.array([fold_by_subject[subject_name] for subject_name in subject_names])
