"""The interface between a cue and the detector, and helpers that several cues share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from vad_ros.core import MILLISECOND, Reason, Settings
from vad_ros.core.audio import Audio, Sound
from vad_ros.tracking.snapshots import MAX_SAMPLING_INTERVAL_NS, TrackedFrame, TrackSnapshot
from vad_ros.utils.async_executor import DeferredExecutor

Features = TypeVar('Features')

DebugImages = Mapping[str, Callable[[], np.ndarray]]
"""Maps each `person_id` to a function that renders an image. Any thread may call the function."""

# Observation conditions: how well the primary cue can observe a mouth. Each has its own fusion
# weights and thresholds. The strings are keys in the model manifest.
CLEAR = 'seen'
PARTLY_OCCLUDED = 'busy'
LOW_QUALITY = 'faint'
OCCLUDED = 'hidden'
BODY_ONLY = 'unmeasured'
CONDITIONS = (CLEAR, PARTLY_OCCLUDED, LOW_QUALITY, OCCLUDED, BODY_ONLY)

PROFILE = 'aside'
"""A face in profile, in any of `CONDITIONS`. It has thresholds but no fusion weights."""

AUDIO_VISUAL = 'heard'
"""A logit that the voice cue has replaced. It has thresholds but no fusion weights."""

FUSED_LOGIT = 'fused_logit'
"""The key in `CueOutput.values` of the speech logit after fusion."""

IMAGE_QUALITY_REASONS = (Reason.NO_FACE, Reason.TOO_DARK, Reason.TOO_SMALL, Reason.TOO_BLURRED)
"""If the primary cue reports one of these reasons, the image is unusable for every cue."""

SMALL_FACE_HEIGHT_PX = 26  # Below this height, blur is attributed to the face's size.
WARM_UP_DURATION_NS = 500 * MILLISECOND  # A younger track without features is STARTING.


class FusionTerm(NamedTuple):
    """An entry of `CueOutput.values` that the fusion weights.

    The term has one weight for each of `conditions`, or a single weight if that is empty.
    `sign` (1 or -1) constrains the sign of the fitted weights.
    """

    name: str
    sign: int
    conditions: tuple[str, ...] = ()


class CueOutput(NamedTuple):
    """One cue's output for one track.

    `reason` is `Reason.NONE` if `values` is usable, and otherwise says why it is not.
    The primary cue also sets `conditions`, the probability of each observation condition, and
    `abstention_reason`, which is published if the probability falls in the abstention band.
    """

    values: dict[str, float]
    reason: Reason
    conditions: Mapping[str, float] = {BODY_ONLY: 1.0}
    abstention_reason: Reason = Reason.UNSURE


class WindowRate(Enum):
    """The fraction of a track's body windows that is computed."""

    FULL = auto()
    HALF = auto()
    NONE = auto()


class SamplingRequest(NamedTuple):
    """Asks earlier stages to spend less on some tracks, which are identified by generation.

    Head motion estimation may skip frames for `idle_generations`. A track that is missing from
    `window_rates` has `WindowRate.FULL`. A request holds until the next decision replaces it.
    """

    idle_generations: frozenset[int] = frozenset()
    window_rates: Mapping[int, WindowRate] = {}

    def merge_request(self, other: SamplingRequest) -> SamplingRequest:
        """Return the union of two cues' requests. In `window_rates`, `other` takes precedence."""
        return SamplingRequest(
            idle_generations=self.idle_generations | other.idle_generations,
            window_rates={**self.window_rates, **other.window_rates},
        )


class CueInput(NamedTuple):
    """The input of feature extraction for one frame.

    `audio` holds the chunks received since the previous frame, and `sound` the state that external
    voice activity flags report.
    """

    tracked_frame: TrackedFrame
    sampling_request: SamplingRequest = SamplingRequest()
    audio: Sequence[Audio] = ()
    sound: Sound = Sound.UNKNOWN


class CuePrediction(NamedTuple):
    """One cue's result for one decision.

    `outputs` is in the order of `TrackedFrame.tracks`. A late-fusion cue leaves it empty if it has
    no input. `is_voice_active` says whether the cue detects speech, from whatever source.
    """

    outputs: list[CueOutput]
    sampling_request: SamplingRequest = SamplingRequest()
    is_voice_active: bool = False


class InferenceBackend(Protocol):
    """Runs the image backbone. `name` is shown in the diagnostics."""

    name: str

    def compute_features(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """Return features of shape (N, 2048) for N RGB images."""


class FeatureClassifier(Protocol):
    """Classifies backbone features."""

    def compute_score(self, features: np.ndarray) -> np.ndarray:
        """Return the decision value of each feature vector. It is positive for speech."""


class CueContext(NamedTuple):
    """The dependencies from which a cue is constructed.

    A cue need not compute a term whose `fusion_weights` are zero. `backend` replaces the backend
    that `settings.device` selects. `adapted_classifiers` replaces the model's classifier for the
    given person ids, under the paper preset.
    """

    model_directory: Path
    manifest: Mapping[str, Any]
    settings: Settings
    executor: DeferredExecutor
    fusion_weights: Mapping[str, float]
    backend: InferenceBackend | None = None
    adapted_classifiers: Mapping[str, FeatureClassifier] = {}


class Cue(ABC, Generic[Features]):
    """One source of speech evidence, with its feature extraction, network and per-track state.

    The visual cues predict first, and are then fused. A cue with `is_late_fusion` predicts after
    that. Where its output has any `values`, that output replaces the fused one.
    """

    name: ClassVar[str]
    fusion_terms: ClassVar[tuple[FusionTerm, ...]]
    filenames: ClassVar[tuple[str, ...]]  # The cue's files in a model directory.
    is_late_fusion: ClassVar[bool] = False

    @abstractmethod
    def __init__(self, context: CueContext) -> None: ...

    @classmethod
    def validate_manifest(cls, manifest: Mapping[str, Any]) -> None:
        """Raise `KeyError`, `TypeError` or `ValueError` if the cue's entries are invalid."""

    @abstractmethod
    def extract_features(self, cue_input: CueInput) -> Mapping[TrackSnapshot, Features]:
        """Return the features of the tracks that have new ones on this frame.

        This is called for every frame. It is the only method that reads pixels or audio, and it
        uses no weights from the model directory, so that training can cache its results.
        """

    @abstractmethod
    def predict(
        self,
        tracked_frame: TrackedFrame,
        features: Mapping[TrackSnapshot, Features],
        primary_outputs: Sequence[CueOutput] | None,
    ) -> CuePrediction:
        """Run the network on `features`, and return an output for each track.

        `primary_outputs` holds the primary (mouth) cue's output for each track. It is `None` for
        that cue itself, or if that cue is disabled. For a late-fusion cue, which runs after the
        visual cues are fused, each primary output includes `FUSED_LOGIT`.
        """

    @abstractmethod
    def reset(self) -> None:
        """Discard all per-track state."""

    def get_debug_images(self, tracked_frame: TrackedFrame) -> DebugImages:
        """Return, by `person_id`, a function that renders the cue's input. The default has none."""
        return {}

    def get_fault(self) -> str:
        """Return the current fault of the cue's sensor and its fix, or an empty string."""
        return ''

    def get_diagnostics(self) -> dict[str, str]:
        """Return the cue's key-value pairs for the diagnostics topic."""
        return {}


def get_warm_up_reason(tracked_frame: TrackedFrame, track: TrackSnapshot) -> Reason | None:
    """Return why `track` has no features yet: a low frame rate, warm-up, or `None` if neither."""
    if tracked_frame.sampling_interval_ns > MAX_SAMPLING_INTERVAL_NS:
        return Reason.LOW_FRAME_RATE
    if tracked_frame.stamp - track.state_start_stamp < WARM_UP_DURATION_NS:
        return Reason.STARTING
    return None


def get_quality_reason(track: TrackSnapshot, *, is_dark: bool) -> Reason:
    """Return the cause to report for a track whose image quality is known to be too low.

    Blur is assumed unless `is_dark` is set or the face is shorter than `SMALL_FACE_HEIGHT_PX`.
    """
    if is_dark:
        return Reason.TOO_DARK
    if track.face.height < SMALL_FACE_HEIGHT_PX:
        return Reason.TOO_SMALL
    return Reason.TOO_BLURRED


def compute_max_of_others(values: Sequence[float]) -> list[float | None]:
    """Return, for each element, the maximum of all other elements, or `None` if there are none."""
    if len(values) < 2:
        return [None] * len(values)
    largest, second_largest = sorted(values, reverse=True)[:2]
    return [second_largest if value == largest else largest for value in values]
