"""The body cue of the `paper` preset: the ICCV Workshops 2019 method, without additions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from vad_ros.core import Reason
from vad_ros.cues.base import CueContext, CueOutput, CuePrediction, FusionTerm
from vad_ros.cues.body.backends import compute_window_features
from vad_ros.cues.body.frame_buffer import ConsecutiveFrameBuffer
from vad_ros.cues.body.window import WindowOrReason
from vad_ros.cues.body.window_cue import SVM_SCORE, WindowCue
from vad_ros.tracking.snapshots import TrackedFrame, TrackSnapshot
from vad_ros.tracking.state_store import TrackStateStore


@dataclass
class _WindowResult:
    """The score of a track's newest usable window, and why its newest window is unusable."""

    svm_score: float = 0.0
    reason: Reason = Reason.STARTING


class PaperCue(WindowCue):
    """Scores each window synchronously, without smoothing over windows."""

    fusion_terms = (FusionTerm(SVM_SCORE, 1),)
    frame_buffer_type = ConsecutiveFrameBuffer

    def __init__(self, context: CueContext) -> None:
        super().__init__(context)
        self._adapted_classifiers = context.adapted_classifiers
        self._results = TrackStateStore(_WindowResult)

    def predict(
        self,
        tracked_frame: TrackedFrame,
        features: Mapping[TrackSnapshot, WindowOrReason],
        primary_outputs: Sequence[CueOutput] | None,
    ) -> CuePrediction:
        """Classify the new frame windows in `features`, and return each track's latest result.

        A track without a new window repeats its previous SVM decision value and reason.
        """
        self._results.prune(tracked_frame.tracks)
        self._score_windows(features)
        results = [self._results.get_state(track) for track in tracked_frame.tracks]
        return CuePrediction(
            [CueOutput({SVM_SCORE: result.svm_score}, result.reason) for result in results]
        )

    def reset(self) -> None:
        super().reset()
        self._results.clear()

    def _score_windows(self, windows: Mapping[TrackSnapshot, WindowOrReason]) -> None:
        """Store each track's SVM decision value for its new window, or why that is unusable.

        A classifier that was adapted to the track's person takes precedence over the model's.
        """
        usable_windows = {}
        for track, window in windows.items():
            if isinstance(window, Reason):
                self._results.get_state(track).reason = window
            else:
                usable_windows[track] = window

        feature_rows = compute_window_features(self.backend, usable_windows.values())
        for track, backbone_features in zip(usable_windows, feature_rows, strict=True):
            classifier = self._adapted_classifiers.get(track.person_id, self._classifier)
            assert classifier is not None
            result = self._results.get_state(track)
            result.svm_score = float(classifier.compute_score(backbone_features))
            result.reason = Reason.NONE
