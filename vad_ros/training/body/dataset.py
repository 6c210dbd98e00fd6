"""Body windows and their backbone features, extracted as the live detector extracts them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vad_ros.core import Reason, Settings
from vad_ros.cues.base import InferenceBackend
from vad_ros.cues.body.dynamic_images import BodyGeometry
from vad_ros.cues.body.frame_buffer import FrameBuffer, StabilizedFrameBuffer
from vad_ros.cues.body.head_trajectory import HeadTrajectory
from vad_ros.cues.body.svm_scorer import SCORE_INTERVAL_NS
from vad_ros.cues.body.window import BodyWindow
from vad_ros.evaluation.replay import TrackingReplay
from vad_ros.recordings.corpus import Clip
from vad_ros.recordings.recording import read_annotated_frames
from vad_ros.tracking.snapshots import TrackedFrame, TrackSnapshot
from vad_ros.tracking.state_store import TrackStateStore
from vad_ros.training.cross_validation import UNLABELED, assign_folds
from vad_ros.training.feature_replay import FeatureFrame
from vad_ros.training.labels import Labels, is_assumed_silent

_ERASED_PATCH_SIZE_PX = 64


class RecordedWindow(NamedTuple):
    """Replaces a `BodyWindow` in a replay, with its results in place of its pixels.

    `feature_variants` has shape (1, 2048), or (2, 2048) if the second row holds the backbone
    features of an augmented image.
    """

    start_stamp: int
    head_activity: float
    arm_activity: float
    head_trajectory: HeadTrajectory | None
    feature_variants: np.ndarray

    def compute_head_activity(self) -> float:
        """Return the recorded amount of head motion, through `BodyWindow`'s interface."""
        return self.head_activity

    def compute_arm_activity(self) -> float:
        """Return the recorded amount of arm motion, through `BodyWindow`'s interface."""
        return self.arm_activity

    def compute_backbone_images(self) -> list[np.ndarray]:
        """Return the unaugmented ResNet50 features in place of `BodyWindow`'s input images.

        `RecordedFeatureBackend` passes them through instead of running the network.
        """
        return [self.feature_variants[0]]


class LabeledWindow(NamedTuple):
    """One person's window and its majority label, which may be `UNLABELED`."""

    person_id: str
    end_frame_index: int
    label: int
    window: BodyWindow


class BodyExample(NamedTuple):
    """A label, and float16 features of shape (2, 2048): of the original and an augmented image."""

    label: int
    feature_variants: np.ndarray


class BodyDataset(NamedTuple):
    """The examples of many clips, with one row for each example in every field."""

    sources: np.ndarray
    folds: np.ndarray
    labels: np.ndarray
    feature_variants: np.ndarray

    @classmethod
    def from_examples(
        cls, clips: Sequence[Clip], examples_by_clip: Sequence[Sequence[BodyExample]]
    ) -> BodyDataset:
        """Concatenate the examples, each with its clip's corpus directory and fold index."""
        example_counts = [len(clip_examples) for clip_examples in examples_by_clip]
        examples = [example for clip_examples in examples_by_clip for example in clip_examples]
        return cls(
            sources=np.repeat([clip.source for clip in clips], example_counts),
            folds=np.repeat(assign_folds(clips), example_counts),
            labels=np.array([example.label for example in examples]),
            feature_variants=np.array([example.feature_variants for example in examples]),
        )

    @property
    def original_features(self) -> np.ndarray:
        """The features of the images without augmentation, of shape (rows, 2048)."""
        return self.feature_variants[:, 0]

    def exclude_fold(self, fold: int) -> BodyDataset:
        """Return a copy without the rows of `fold`."""
        is_included = self.folds != fold
        return BodyDataset(*(column[is_included] for column in self))


@dataclass
class _BackboneCache:
    """A track's newest backbone features, and the end stamp of their window."""

    stamp: int = 0
    feature_variants: np.ndarray | None = None


class WindowFeatureExtractor:
    """Extracts the body cue's windows, and runs the backbone on them.

    With `augmentation_rng`, the windows are training examples: the backbone runs on every window
    and on an augmented copy. Without it, the backbone runs only as often as in the live detector,
    and the windows in between repeat its newest features.
    """

    def __init__(
        self,
        geometry: BodyGeometry,
        backend: InferenceBackend,
        augmentation_rng: np.random.Generator | None,
    ) -> None:
        """`geometry` defines a window of frames and its crop, and `backend` runs ResNet50.

        With `augmentation_rng`, each window also gets the features of an augmented copy.
        """
        self._frame_buffer = StabilizedFrameBuffer(geometry)
        self._backend = backend
        self._augmentation_rng = augmentation_rng
        self._backbone_caches = TrackStateStore(_BackboneCache)

    def extract_features(
        self, tracked_frame: TrackedFrame
    ) -> dict[TrackSnapshot, RecordedWindow | Reason]:
        """Buffer `tracked_frame`, and return the features of each track's window that ends on it.

        A track whose window is unusable maps to a `Reason`. This must be called for every frame.
        """
        self._backbone_caches.prune(tracked_frame.tracks)
        windows: dict[TrackSnapshot, RecordedWindow | Reason] = {}
        for track, window in self._frame_buffer.extract_windows(tracked_frame).items():
            if isinstance(window, Reason):
                windows[track] = window
            else:
                windows[track] = self._record_window(window, self._backbone_caches.get_state(track))
        return windows

    def _record_window(self, window: BodyWindow, cache: _BackboneCache) -> RecordedWindow:
        """Return the window's measurements without its pixels, updating the track's `cache`.

        Without augmentation, the cached ResNet50 features are reused for `SCORE_INTERVAL_NS`, as in
        the live detector.
        """
        end_stamp = window.frames[-1].stamp
        if (
            self._augmentation_rng is not None
            or cache.feature_variants is None
            or end_stamp - cache.stamp >= SCORE_INTERVAL_NS
        ):
            cache.feature_variants = self._compute_feature_variants(window)
            cache.stamp = end_stamp
        return RecordedWindow(
            start_stamp=window.frames[0].stamp,
            head_activity=window.compute_head_activity(),
            arm_activity=window.compute_arm_activity(),
            head_trajectory=window.head_trajectory,
            feature_variants=cache.feature_variants,
        )

    def _compute_feature_variants(self, window: BodyWindow) -> np.ndarray:
        """Return the ResNet50 features, averaged over the window's images, of shape (1, 2048).

        With augmentation, a second row holds the features of augmented copies of the images.
        """
        original_images = window.compute_backbone_images()
        image_variants = [original_images]
        if self._augmentation_rng is not None:
            rng = self._augmentation_rng
            image_variants.append([augment_image(image, rng) for image in original_images])
        return np.stack(
            [self._backend.compute_features(images).mean(axis=0) for images in image_variants]
        )


def is_usable_for_body_training(clip: Clip) -> bool:
    """Return whether the body classifier is trained on `clip`.

    Face close-ups are excluded, because they show no body. Clips labeled `assumed_silent` are
    excluded, because their signing or waving would teach the classifier that gestures mean silence.
    """
    return clip.framing != 'face' and not is_assumed_silent(clip)


def collect_body_examples(
    feature_frames: Sequence[FeatureFrame], labels: Labels
) -> list[BodyExample]:
    """Return an example for each window of frames that has augmented features and a label.

    A window's label is the majority over its frames. A window with only one row of
    `feature_variants` was not augmented, and is skipped.
    """
    examples = []
    frame_index_by_stamp = {}
    for feature_frame in feature_frames:
        end_index = feature_frame.frame_index
        frame_index_by_stamp[feature_frame.stamp] = end_index
        for person_id, window in feature_frame.features['body'].items():
            if not isinstance(window, RecordedWindow) or len(window.feature_variants) == 1:
                continue
            start_index = frame_index_by_stamp[window.start_stamp]
            label = _compute_majority_label(labels.get(person_id, {}), start_index, end_index)
            if label != UNLABELED:
                examples.append(BodyExample(label, window.feature_variants.astype(np.float16)))
    return examples


def iterate_labeled_windows(clip: Clip, frame_buffer: FrameBuffer) -> Iterator[LabeledWindow]:
    """Track the clip's annotated faces, and yield each usable window of frames with its label.

    `frame_buffer` must be empty. The label is the majority over the window, or `UNLABELED`.
    """
    annotations = clip.read_annotations()
    last_frame_index = max(annotations.boxes, default=0)
    tracking = TrackingReplay(Settings(box_kind='face'))
    recorded_frames = read_annotated_frames(clip.open_recording(), annotations)
    frame_index_by_stamp = {}
    for frame_index, tracked_frame in tracking.track_frames(recorded_frames):
        if frame_index > last_frame_index:
            return
        frame_index_by_stamp[tracked_frame.stamp] = frame_index
        for track, window in frame_buffer.extract_windows(tracked_frame).items():
            if isinstance(window, BodyWindow):
                start_index = frame_index_by_stamp[window.frames[0].stamp]
                person_labels = annotations.labels[track.person_id]
                label = _compute_majority_label(person_labels, start_index, frame_index)
                yield LabeledWindow(track.person_id, frame_index, label, window)


def _compute_majority_label(
    person_labels: Mapping[int, bool], first_index: int, last_index: int
) -> int:
    """Return the majority label of an inclusive range of frames: 1 (speaking) or 0 (silent).

    A tie is silent. The result is `UNLABELED` unless more than half of the frames have a label.
    """
    frame_indices = range(first_index, last_index + 1)
    labels = [person_labels[index] for index in frame_indices if index in person_labels]
    if 2 * len(labels) <= len(frame_indices):
        return UNLABELED
    return 1 if labels.count(True) > labels.count(False) else 0


def augment_image(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a copy that is flipped, has a random patch filled with the mean color, or both.

    This is the paper's augmentation. `image` is square, of shape (size, size, 3).
    """
    operations = (('flip',), ('erase',), ('flip', 'erase'))[rng.integers(3)]
    augmented = image[:, ::-1].copy() if 'flip' in operations else image.copy()
    if 'erase' in operations:
        top, left = rng.integers(0, len(image) - _ERASED_PATCH_SIZE_PX + 1, 2)
        patch = augmented[top : top + _ERASED_PATCH_SIZE_PX, left : left + _ERASED_PATCH_SIZE_PX]
        patch[:] = image.mean(axis=(0, 1)).round()
    return augmented
