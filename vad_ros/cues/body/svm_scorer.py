"""Run the backbone and the SVM in the background, and average the scores for each track."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from vad_ros.core import MILLISECOND, SECOND, compute_ema_alpha
from vad_ros.cues.base import InferenceBackend
from vad_ros.cues.body.adaptation import OnlineAdapter, OnlineClassifier
from vad_ros.cues.body.backends import compute_window_features
from vad_ros.cues.body.classifier import BodyClassifier
from vad_ros.cues.body.window import BodyWindow
from vad_ros.tracking.snapshots import TrackedFrame, TrackSnapshot
from vad_ros.tracking.state_store import TrackStateStore
from vad_ros.utils.async_executor import DeferredExecutor
from vad_ros.utils.scheduling import is_due, select_round_robin

SCORE_INTERVAL_NS = 1000 * MILLISECOND  # The minimum time between two scored windows of a track.
SCORE_DELAY_NS = 300 * MILLISECOND  # A score takes effect this late, so that no frame waits for it.

_SCORE_TIME_CONSTANT_NS = 1500 * MILLISECOND
_MAX_SCORE_AGE_NS = 2500 * MILLISECOND
_FIRST_SCORE_ELAPSED_NS = 10 * SECOND  # Long enough to give a track's first score a weight near 1.
_WINDOWS_PER_SCORE_INTERVAL = 3  # Approximate. The tracks are spread over this many batches.


@dataclass
class _ScoreState:
    """One track's moving average of SVM scores."""

    average_score: float = 0.0
    last_submit_stamp: int | None = None  # When a window last went to the backbone.
    online_classifier: OnlineClassifier | None = None


class SvmScorer:
    """Scores about one window per second and track, on the executor's thread.

    If `adapt` is set, each track's SVM is adapted to it online.
    """

    def __init__(
        self,
        backend: InferenceBackend,
        classifier: BodyClassifier,
        executor: DeferredExecutor,
        *,
        adapt: bool,
    ) -> None:
        """Score with `backend`, which runs on `executor`'s thread, followed by `classifier`.

        If `adapt` is set, each track gets its own SVM, which is adapted to it online.
        """
        self._backend = backend
        self._classifier = classifier
        self._executor = executor
        self._adapter = OnlineAdapter(classifier, executor) if adapt else None
        self._states = TrackStateStore(_ScoreState)

    def submit_windows(
        self, tracked_frame: TrackedFrame, windows: Mapping[TrackSnapshot, BodyWindow]
    ) -> None:
        """Start classifying, in the background, the frame windows of the tracks that are due.

        A track is due once per `SCORE_INTERVAL_NS`. Each call submits a limited batch, round-robin,
        so that the backbone's load is even. Nothing is submitted while an earlier result is
        overdue. This also drops the state of ended tracks.
        """
        self._states.prune(tracked_frame.tracks)
        if self._executor.is_late:
            return
        stamp = tracked_frame.stamp
        due_tracks = [
            track
            for track in windows
            if is_due(self._get_last_submit_stamp(track), stamp, SCORE_INTERVAL_NS)
        ]
        max_batch_size = max(round(len(tracked_frame.tracks) / _WINDOWS_PER_SCORE_INTERVAL), 1)
        tracks = select_round_robin(due_tracks, self._get_last_submit_stamp, max_batch_size)
        if tracks:
            self._submit_batch(stamp, {track: windows[track] for track in tracks})

    def expire_scores(self, tracks: Iterable[TrackSnapshot], stamp: int) -> None:
        """Reset the score of each of `tracks` last submitted over `_MAX_SCORE_AGE_NS` ago."""
        for track in tracks:
            state = self._states.get_state(track)
            if state.last_submit_stamp is None:
                continue
            if stamp - state.last_submit_stamp > _MAX_SCORE_AGE_NS:
                state.average_score = 0.0
                state.last_submit_stamp = None

    def get_score(self, track: TrackSnapshot) -> float:
        """Return the moving average of the track's SVM decision values, or 0 if there are none."""
        return self._states.get_state(track).average_score

    def reset(self) -> None:
        """Discard all per-track state."""
        self._states.clear()

    def _get_last_submit_stamp(self, track: TrackSnapshot) -> int | None:
        return self._states.get_state(track).last_submit_stamp

    def _submit_batch(self, stamp: int, windows: Mapping[TrackSnapshot, BodyWindow]) -> None:
        """Submit one backbone task for `windows`, and record `stamp` as each track's submit time.

        When the task completes, each SVM score is added to its track's moving average. A track that
        has been reset in the meantime has a new state object, and so does not receive the score.
        """
        states = [self._states.get_state(track) for track in windows]
        alphas = []
        for state in states:
            if state.last_submit_stamp is None:
                elapsed_ns = _FIRST_SCORE_ELAPSED_NS
            else:
                elapsed_ns = stamp - state.last_submit_stamp
            alphas.append(compute_ema_alpha(elapsed_ns, _SCORE_TIME_CONSTANT_NS))
            state.last_submit_stamp = stamp
        task = functools.partial(compute_window_features, self._backend, list(windows.values()))
        on_result = functools.partial(self._update_scores, states, alphas)
        self._executor.submit(stamp + SCORE_DELAY_NS, task, on_result)

    def _update_scores(
        self,
        states: Sequence[_ScoreState],
        alphas: Sequence[float],
        feature_rows: np.ndarray,
        stamp: int,
    ) -> None:
        """Classify the backbone's result, and add each SVM decision value to a track's average.

        `states`, `alphas` (moving-average weights) and `feature_rows` have one element per track.
        """
        for state, alpha, backbone_features in zip(states, alphas, feature_rows, strict=True):
            score = self._compute_score(state, backbone_features, stamp)
            state.average_score += alpha * (score - state.average_score)

    def _compute_score(
        self, state: _ScoreState, backbone_features: np.ndarray, stamp: int
    ) -> float:
        """Return the SVM's decision value, which is positive for speech.

        If adaptation is on, this also creates or updates the track's own classifier in `state`.
        """
        if self._adapter is None:
            return float(self._classifier.compute_score(backbone_features))
        if state.online_classifier is None:
            state.online_classifier = OnlineClassifier(self._adapter)
        return state.online_classifier.update_and_score(stamp, backbone_features)
