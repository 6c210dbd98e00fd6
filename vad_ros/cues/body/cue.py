"""The default body cue: head and arm motion, and the papers' SVM on a dynamic image."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from vad_ros.core import MILLISECOND, Reason, compute_ema_alpha
from vad_ros.core.math import compute_sigmoid
from vad_ros.cues.base import (
    BODY_ONLY,
    CLEAR,
    IMAGE_QUALITY_REASONS,
    OCCLUDED,
    CueContext,
    CueOutput,
    CuePrediction,
    FusionTerm,
    SamplingRequest,
    WindowRate,
    compute_max_of_others,
    get_quality_reason,
    get_warm_up_reason,
)
from vad_ros.cues.body.frame_buffer import StabilizedFrameBuffer
from vad_ros.cues.body.head_trajectory import expand_quality_features
from vad_ros.cues.body.svm_scorer import SvmScorer
from vad_ros.cues.body.window import BodyWindow, WindowOrReason
from vad_ros.cues.body.window_cue import SVM_SCORE, WindowCue, parse_quality_weights
from vad_ros.faces.head_motion import QUALITY_FEATURE_NAMES
from vad_ros.tracking.snapshots import THROTTLE_PERSON_COUNT, TrackedFrame, TrackSnapshot
from vad_ros.tracking.state_store import TrackStateStore

# Fusion terms. The strings are part of the weight names in the model manifest.
HEAD_ACTIVITY = 'activity'
ARM_MOTION = 'gesture'
HEAD_ACCELERATION_X = 'sway'
HEAD_ACCELERATION_Y = 'nod'
RELATIVE_MOTION = 'livelier'
_MOTION_TERMS = (HEAD_ACTIVITY, ARM_MOTION, HEAD_ACCELERATION_X, HEAD_ACCELERATION_Y)

_NO_MOUTH_CONDITIONS = (OCCLUDED, BODY_ONLY)

_MOTION_TIME_CONSTANT_NS = 1000 * MILLISECOND
_MAX_WINDOW_AGE_NS = 900 * MILLISECOND
_ARM_ACTIVITY_OFFSET = 1  # Added to the arm activity to give the `ARM_MOTION` term.
_MIN_HEAD_SAMPLE_COUNT = 2  # An acceleration needs two velocities.
_MAX_CAMERA_SHAKE_FACE_HEIGHTS_PER_S = 1.0  # A window with more shake is MOVING.

# Hysteresis on the probability that the image quality is sufficient.
_QUALITY_LOST_PROBABILITY = 0.35
_QUALITY_REGAINED_PROBABILITY = 0.5
_CONTRAST_FEATURE_INDEX = QUALITY_FEATURE_NAMES.index('contrast')
_DARK_LOG_CONTRAST = -0.7  # Below this contrast feature, low quality is attributed to darkness.

# From this probability that the mouth is observed, the backbone is not run.
_SKIP_BACKBONE_MOUTH_PROBABILITY = 0.7
# Below this probability that the mouth is occluded, the window rate may be reduced.
_REDUCE_RATE_OCCLUSION_PROBABILITY = 0.02


@dataclass
class _BodyState:
    """One track's moving averages over its windows."""

    motion_features: np.ndarray = field(default_factory=lambda: np.zeros(len(_MOTION_TERMS)))
    quality_probability: float = 1.0
    quality_reason: Reason | None = None  # Set while the image quality is too low.
    rejection_reason: Reason | None = None  # Set if the newest window was rejected.
    window_end_stamp: int | None = None  # Of the newest window, unless it was rejected.

    def has_recent_window(self, stamp: int) -> bool:
        """Return whether the newest window of frames was accepted, and is not stale at `stamp`."""
        if self.window_end_stamp is None:
            return False
        return stamp - self.window_end_stamp <= _MAX_WINDOW_AGE_NS

    def compute_alpha(self, stamp: int) -> float:
        """Return the moving-average weight of a new window of frames that ends at `stamp`.

        The weight is 1, which restarts the average, unless `has_recent_window(stamp)` is true.
        """
        if self.window_end_stamp is None or not self.has_recent_window(stamp):
            return 1.0
        return compute_ema_alpha(stamp - self.window_end_stamp, _MOTION_TIME_CONSTANT_NS)

    def reject_window(self, reason: Reason) -> None:
        """Record why the newest window is unusable. The next usable one restarts the averages."""
        self.rejection_reason = reason
        self.window_end_stamp = None


class BodyCue(WindowCue):
    """Averages head and arm motion over every window, and the SVM's score over some of them.

    While the primary cue observes a mouth, the costly backbone is not run for that track. A lone
    track then needs no windows, and each of many tracks needs only every other one.

    `RELATIVE_MOTION` is a track's mean motion minus the largest of the others', from -1 to 1.
    """

    fusion_terms = (
        FusionTerm(SVM_SCORE, 1, _NO_MOUTH_CONDITIONS),
        FusionTerm(HEAD_ACTIVITY, 1, (CLEAR, *_NO_MOUTH_CONDITIONS)),
        FusionTerm(ARM_MOTION, 1, _NO_MOUTH_CONDITIONS),
        FusionTerm(HEAD_ACCELERATION_X, 1, _NO_MOUTH_CONDITIONS),
        FusionTerm(HEAD_ACCELERATION_Y, 1, _NO_MOUTH_CONDITIONS),
        FusionTerm(RELATIVE_MOTION, 1, (CLEAR, *_NO_MOUTH_CONDITIONS)),
    )
    frame_buffer_type = StabilizedFrameBuffer

    def __init__(self, context: CueContext) -> None:
        super().__init__(context)
        self._quality_coefficients = parse_quality_weights(context.manifest)
        # If only one person is tracked and their mouth is clearly visible, the fusion can use no
        # body feature except head activity. If its weight is 0, their frames need no processing.
        self._needs_single_person_windows = context.fusion_weights[f'{CLEAR}_{HEAD_ACTIVITY}'] != 0
        self._states = TrackStateStore(_BodyState)
        self._scorer: SvmScorer | None = None
        if self._has_svm_fusion_weight:  # The SVM score has a nonzero weight in the fusion.
            assert self._classifier is not None
            self._scorer = SvmScorer(
                self.backend, self._classifier, context.executor, adapt=context.settings.adapt
            )

    def predict(
        self,
        tracked_frame: TrackedFrame,
        features: Mapping[TrackSnapshot, WindowOrReason],
        primary_outputs: Sequence[CueOutput] | None,
    ) -> CuePrediction:
        """Return each track's output, and the rate at which to compute its next frame windows.

        `features` has each track's new window of frames, or the reason for having none.
        `primary_outputs` has the mouth cue's output for each track, or is `None` if that cue is
        disabled. The SVM runs in the background, only for tracks whose mouth is poorly observed.
        """
        tracks = tracked_frame.tracks
        self._states.prune(tracks)
        primary_outputs_by_track = {}
        if primary_outputs:
            primary_outputs_by_track = dict(zip(tracks, primary_outputs, strict=True))

        usable_windows = self._add_windows(features, tracked_frame.stamp)
        if self._scorer is not None:
            windows_to_score = {
                track: usable_windows[track]
                for track in tracks
                if track in usable_windows and _needs_svm_score(primary_outputs_by_track.get(track))
            }
            self._scorer.submit_windows(tracked_frame, windows_to_score)
            self._scorer.expire_scores(usable_windows, tracked_frame.stamp)

        outputs = [
            self._compute_track_output(tracked_frame, track, primary_outputs_by_track.get(track))
            for track in tracks
        ]
        _add_relative_motion(outputs)
        window_rates = {
            track.generation: self._select_window_rate(primary_output, len(tracks))
            for track, primary_output in primary_outputs_by_track.items()
        }
        return CuePrediction(outputs, SamplingRequest(window_rates=window_rates))

    def reset(self) -> None:
        super().reset()
        self._states.clear()
        if self._scorer is not None:
            self._scorer.reset()

    def _add_windows(
        self, windows: Mapping[TrackSnapshot, WindowOrReason], stamp: int
    ) -> dict[TrackSnapshot, BodyWindow]:
        """Update each track's state with its new window of frames, or the reason for having none.

        Return the windows that were not rejected and whose track has sufficient image quality.
        """
        usable_windows = {}
        for track, window in windows.items():
            state = self._states.get_state(track)
            if isinstance(window, Reason):
                state.reject_window(window)
                continue
            rejection_reason = _get_rejection_reason(window)
            if rejection_reason is not None:
                state.reject_window(rejection_reason)
                continue
            self._update_averages(track, state, window, stamp)
            if state.quality_reason is None:
                usable_windows[track] = window
        return usable_windows

    def _update_averages(
        self, track: TrackSnapshot, state: _BodyState, window: BodyWindow, stamp: int
    ) -> None:
        """Add the motion and image quality of `window` to the moving averages in `state`.

        This also marks the window, which ends at `stamp`, as accepted.
        """
        trajectory = window.head_trajectory
        assert trajectory is not None
        alpha = state.compute_alpha(stamp)
        motion_features = (
            window.compute_head_activity(),
            window.compute_arm_activity() + _ARM_ACTIVITY_OFFSET,
            *trajectory.compute_log_accelerations(),
        )
        state.motion_features += alpha * (motion_features - state.motion_features)

        if self._quality_coefficients.size:  # Empty if the model has no image quality classifier.
            logits = (
                expand_quality_features(trajectory.quality_features) @ self._quality_coefficients
            )
            quality_probability = float(compute_sigmoid(logits).mean())
            state.quality_probability += alpha * (quality_probability - state.quality_probability)
        state.quality_reason = _select_quality_reason(track, state, trajectory.quality_features)
        state.rejection_reason = None
        state.window_end_stamp = stamp

    def _compute_track_output(
        self, tracked_frame: TrackedFrame, track: TrackSnapshot, primary_output: CueOutput | None
    ) -> CueOutput:
        """Return a track's averaged motion features and SVM score, or only why there are none.

        `primary_output` is the mouth cue's output, if that cue is enabled. An image that is too
        poor for that cue is also unusable for this one.
        """
        if primary_output is not None and primary_output.reason in IMAGE_QUALITY_REASONS:
            return CueOutput({}, primary_output.reason)
        state = self._states.get_state(track)
        if not state.has_recent_window(tracked_frame.stamp):
            if state.rejection_reason is not None:
                return CueOutput({}, state.rejection_reason)
            return CueOutput({}, get_warm_up_reason(tracked_frame, track) or Reason.STARTING)
        if state.quality_reason is not None:
            return CueOutput({}, state.quality_reason)

        values = dict(zip(_MOTION_TERMS, state.motion_features.tolist(), strict=True))
        values[SVM_SCORE] = 0.0 if self._scorer is None else self._scorer.get_score(track)
        return CueOutput(values, Reason.NONE)

    def _select_window_rate(self, primary_output: CueOutput, track_count: int) -> WindowRate:
        """Return the fraction of a track's frame windows to compute: all, half or none.

        Body motion matters little while the mouth cue's `primary_output` shows a visible mouth. The
        rate is then halved if more than `THROTTLE_PERSON_COUNT` people are tracked, and may be zero
        if only one is.
        """
        is_mouth_visible = (
            primary_output.reason is Reason.NONE
            and primary_output.conditions.get(OCCLUDED, 0.0) < _REDUCE_RATE_OCCLUSION_PROBABILITY
        )
        if not is_mouth_visible:
            return WindowRate.FULL
        if track_count == 1 and not self._needs_single_person_windows:
            return WindowRate.NONE
        if track_count > THROTTLE_PERSON_COUNT:
            return WindowRate.HALF
        return WindowRate.FULL


def _get_rejection_reason(window: BodyWindow) -> Reason | None:
    """Return why the window's head trajectory is unusable, or `None` if it is usable."""
    trajectory = window.head_trajectory
    if trajectory is None or len(trajectory.durations_s) < _MIN_HEAD_SAMPLE_COUNT:
        return Reason.LOW_FRAME_RATE
    if trajectory.compute_camera_shake() > _MAX_CAMERA_SHAKE_FACE_HEIGHTS_PER_S:
        return Reason.MOVING
    return None


def _select_quality_reason(
    track: TrackSnapshot, state: _BodyState, quality_features: np.ndarray
) -> Reason | None:
    """Return why the track's image quality is too low, or `None` if it is sufficient.

    The threshold has hysteresis: it is higher while `state` already has a reason.
    `quality_features` is samples x `QUALITY_FEATURE_NAMES`.
    """
    if state.quality_reason is None:
        threshold = _QUALITY_LOST_PROBABILITY
    else:
        threshold = _QUALITY_REGAINED_PROBABILITY
    if state.quality_probability < threshold:
        is_dark = quality_features[:, _CONTRAST_FEATURE_INDEX].mean() < _DARK_LOG_CONTRAST
        return get_quality_reason(track, is_dark=is_dark)
    return None


def _needs_svm_score(primary_output: CueOutput | None) -> bool:
    """Return whether the costly body SVM is needed, given the mouth cue's `primary_output`.

    The SVM is needed if the mouth cue is disabled (`None`), or if the probability that the mouth is
    observed is below `_SKIP_BACKBONE_MOUTH_PROBABILITY`.
    """
    if primary_output is None:
        return True
    conditions = primary_output.conditions
    no_mouth_probability = sum(conditions.get(condition, 0.0) for condition in _NO_MOUTH_CONDITIONS)
    return 1 - no_mouth_probability < _SKIP_BACKBONE_MOUTH_PROBABILITY


def _add_relative_motion(outputs: Sequence[CueOutput]) -> None:
    """Add `RELATIVE_MOTION` in place to each output that has values.

    The value is the output's mean motion minus the largest mean motion of the other outputs,
    clipped to [-1, 1]. It is 0 if no other output has values.
    """
    track_values = [output.values for output in outputs if output.values]
    mean_motions = [
        sum(values[term] for term in _MOTION_TERMS) / len(_MOTION_TERMS) for values in track_values
    ]
    max_other_motions = compute_max_of_others(mean_motions)
    for values, mean_motion, max_other_motion in zip(
        track_values, mean_motions, max_other_motions, strict=True
    ):
        if max_other_motion is None:
            values[RELATIVE_MOTION] = 0.0
        else:
            values[RELATIVE_MOTION] = min(max(mean_motion - max_other_motion, -1.0), 1.0)
