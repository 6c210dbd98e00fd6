"""The mouth cue: runs the mouth network on each track, and rates how well the mouth is observed."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vad_ros.core import MILLISECOND, Reason, compute_ema_alpha
from vad_ros.cues.base import (
    CLEAR,
    LOW_QUALITY,
    OCCLUDED,
    PARTLY_OCCLUDED,
    PROFILE,
    Cue,
    CueContext,
    CueInput,
    CueOutput,
    CuePrediction,
    FusionTerm,
    SamplingRequest,
    compute_max_of_others,
    get_quality_reason,
    get_warm_up_reason,
)
from vad_ros.cues.mouth.features import (
    LIP_FLOW_MAGNITUDE,
    OPENING_RATE,
    LipMotion,
    MouthFeatures,
    compute_lip_motion,
    extract_mouth_features,
)
from vad_ros.cues.mouth.network import (
    BRIGHTNESS,
    FACE_PRESENT,
    MOUTH_NETWORK_FILENAME,
    MOUTH_VISIBLE,
    MOUTH_WEIGHTS_FILENAME,
    QUALITY_HEADS,
    SHARPNESS,
    UNOCCLUDED,
    MouthNetwork,
    MouthNetworkConfig,
    MouthNetworkOutput,
)
from vad_ros.tracking.snapshots import TrackedFrame, TrackSnapshot
from vad_ros.tracking.state_store import TrackStateStore

# Fusion terms. The strings are part of the weight names in the model manifest.
MOUTH_LOGIT = 'mouth'
COMPETITOR_MARGIN = 'rival'
OTHERS_SILENT = 'floor'

_QUALITY_TIME_CONSTANT_NS = 200 * MILLISECOND
_MAX_OUTPUT_AGE_NS = 500 * MILLISECOND
_WARM_UP_SAMPLE_COUNT = 2

# The frame-rate weight falls linearly from 1 to 0 between these sampling intervals.
_FULL_WEIGHT_INTERVAL_NS = 110 * MILLISECOND
_ZERO_WEIGHT_INTERVAL_NS = 170 * MILLISECOND
_MIN_FRAME_RATE_WEIGHT = 0.2  # Below this, the output is LOW_FRAME_RATE.

# Hysteresis on the probability that the box contains a face.
_FACE_LOST_PROBABILITY = 0.2
_FACE_REGAINED_PROBABILITY = 0.4
_MIN_QUALITY_FOR_NO_FACE = 0.3  # Below this brightness x sharpness, a lost face is a quality fault.

_DARK_SPEECH_WEIGHT = 0.45  # The factor on a positive logit when the brightness probability is 0.

# A track is idle once its logit has been low, and all its quality heads high, for the delay.
_IDLE_LOGIT_THRESHOLD = -2.0
_IDLE_MIN_QUALITY_PROBABILITY = 0.7
_IDLE_DELAY_NS = 1500 * MILLISECOND  # Long enough to sample a speaker's pauses at the full rate.


@dataclass
class _MouthState:
    """The newest network output of one track, and its smoothed quality estimates."""

    hidden_state: np.ndarray | None = None
    logit: float = 0.0
    quality_probabilities: dict[str, float] = field(
        default_factory=lambda: dict.fromkeys(QUALITY_HEADS, 1.0)
    )
    frame_rate_weight: float = 1.0  # 0 if the sampling interval is too long to resolve lip motion.
    is_face_lost: bool = False
    lip_motion: LipMotion = field(default=LipMotion(0.0, 0.0))
    sample_count: int = 0
    last_sample_stamp: int = 0
    last_active_stamp: int = 0  # Of the newest sample that did not rule out speech.

    @property
    def is_idle(self) -> bool:
        """Whether every network step (sample) in the last `_IDLE_DELAY_NS` ruled out speech."""
        return self.last_sample_stamp - self.last_active_stamp > _IDLE_DELAY_NS

    def add_sample(
        self, tracked_frame: TrackedFrame, features: MouthFeatures, output: MouthNetworkOutput
    ) -> None:
        """Record one step of the mouth network: its `output` for the `features` of this frame.

        This also updates the smoothed quality estimates, and restarts the idle timer unless the
        output rules out speech.
        """
        self.sample_count += 1
        self._update_quality(tracked_frame, output.quality_probabilities)
        self.logit = output.logit
        self.hidden_state = output.hidden_state
        self.lip_motion = compute_lip_motion(features)
        self.last_sample_stamp = tracked_frame.stamp
        if self._is_speech_possible():
            self.last_active_stamp = tracked_frame.stamp

    def _update_quality(
        self, tracked_frame: TrackedFrame, quality_probabilities: Mapping[str, float]
    ) -> None:
        """Update the smoothed quality probabilities, the frame-rate weight and `is_face_lost`.

        `quality_probabilities` holds the network's newest estimate of each image property, such as
        sharpness. The average is a running mean at first, and then an exponential one.
        """
        elapsed_ns = tracked_frame.stamp - self.last_sample_stamp
        alpha = max(1 / self.sample_count, compute_ema_alpha(elapsed_ns, _QUALITY_TIME_CONSTANT_NS))
        smoothed = self.quality_probabilities
        for quality_head, probability in quality_probabilities.items():
            smoothed[quality_head] += alpha * (probability - smoothed[quality_head])

        frame_rate_weight = _compute_frame_rate_weight(tracked_frame.sampling_interval_ns)
        self.frame_rate_weight += alpha * (frame_rate_weight - self.frame_rate_weight)

        face_threshold = _FACE_REGAINED_PROBABILITY if self.is_face_lost else _FACE_LOST_PROBABILITY
        self.is_face_lost = smoothed[FACE_PRESENT] < face_threshold

    def _is_speech_possible(self) -> bool:
        """Return whether the newest network output fails to rule out speech.

        A low logit does not rule it out on a track's first sample, or if any image quality is low.
        """
        return (
            self.sample_count == 1
            or self.logit > _IDLE_LOGIT_THRESHOLD
            or min(self.quality_probabilities.values()) < _IDLE_MIN_QUALITY_PROBABILITY
        )


class MouthCue(Cue[MouthFeatures]):
    """The primary cue. Besides each track's speech logit, it compares the tracks with each other.

    People mostly take turns, so mouth motion beside a speaker is probably a listener's smile.
    `COMPETITOR_MARGIN` is the amount by which another track's logit exceeds both zero and this
    track's. `OTHERS_SILENT` runs from -1, if another track clearly speaks, to 1, if all others are
    clearly silent. It is bounded so that it cannot suppress a second clear speaker.
    """

    name = 'mouth'
    fusion_terms = (
        FusionTerm(MOUTH_LOGIT, 1, (CLEAR, PARTLY_OCCLUDED, LOW_QUALITY, OCCLUDED)),
        FusionTerm(COMPETITOR_MARGIN, -1),
        FusionTerm(OTHERS_SILENT, 1),
    )
    filenames = (MOUTH_NETWORK_FILENAME, MOUTH_WEIGHTS_FILENAME)

    def __init__(self, context: CueContext) -> None:
        config = MouthNetworkConfig.from_manifest(context.manifest)
        self._network = MouthNetwork(context.model_directory / MOUTH_NETWORK_FILENAME, config)
        self._states = TrackStateStore(_MouthState)

    @classmethod
    def validate_manifest(cls, manifest: Mapping[str, Any]) -> None:
        MouthNetworkConfig.from_manifest(manifest)

    def extract_features(self, cue_input: CueInput) -> Mapping[TrackSnapshot, MouthFeatures]:
        return extract_mouth_features(cue_input.tracked_frame)

    def predict(
        self,
        tracked_frame: TrackedFrame,
        features: Mapping[TrackSnapshot, MouthFeatures],
        primary_outputs: Sequence[CueOutput] | None,
    ) -> CuePrediction:
        """Advance the network for the tracks in `features`, and return an output for every track.

        The result also lists, by `track.generation`, the tracks that have been silent for
        `_IDLE_DELAY_NS`. Head motion estimation may skip frames for these idle tracks.
        """
        self._states.prune(tracked_frame.tracks)
        self._run_network(tracked_frame, features)
        outputs = []
        idle_generations = set()
        for track in tracked_frame.tracks:
            state = self._states.get_state(track)
            outputs.append(_compute_track_output(tracked_frame, track, state))
            if state.is_idle:
                idle_generations.add(track.generation)
        _add_competitor_terms(outputs)
        return CuePrediction(outputs, SamplingRequest(idle_generations=frozenset(idle_generations)))

    def reset(self) -> None:
        self._states.clear()

    def _run_network(
        self, tracked_frame: TrackedFrame, features: Mapping[TrackSnapshot, MouthFeatures]
    ) -> None:
        """Advance the state of each track that has new features, in one batch."""
        states = [self._states.get_state(track) for track in features]
        batch = list(features.values())
        network_outputs = self._network.run_step(batch, [state.hidden_state for state in states])
        for state, track_features, output in zip(states, batch, network_outputs, strict=True):
            state.add_sample(tracked_frame, track_features, output)


def _compute_frame_rate_weight(sampling_interval_ns: int) -> float:
    """Return a weight from 1 at `_FULL_WEIGHT_INTERVAL_NS` to 0 at `_ZERO_WEIGHT_INTERVAL_NS`."""
    intervals_ns = (_FULL_WEIGHT_INTERVAL_NS, _ZERO_WEIGHT_INTERVAL_NS)
    return float(np.interp(sampling_interval_ns, intervals_ns, (1, 0)))


def _compute_track_output(
    tracked_frame: TrackedFrame, track: TrackSnapshot, state: _MouthState
) -> CueOutput:
    """Return the output for one track, without the terms that depend on the other tracks.

    The output has a reason and no values before `_WARM_UP_SAMPLE_COUNT` network steps, if the last
    step is older than `_MAX_OUTPUT_AGE_NS`, or if the frame-rate weight is below
    `_MIN_FRAME_RATE_WEIGHT`. Its `conditions` are the probabilities that the mouth is clear,
    occluded, etc.
    """
    output_age_ns = tracked_frame.stamp - state.last_sample_stamp
    if state.sample_count < _WARM_UP_SAMPLE_COUNT or output_age_ns > _MAX_OUTPUT_AGE_NS:
        return CueOutput({}, get_warm_up_reason(tracked_frame, track) or Reason.LOW_FRAME_RATE)
    if state.frame_rate_weight < _MIN_FRAME_RATE_WEIGHT:
        return CueOutput({}, Reason.LOW_FRAME_RATE)

    values = {
        MOUTH_LOGIT: _discount_logit(state),
        OPENING_RATE: state.lip_motion.opening_rate,
        LIP_FLOW_MAGNITUDE: state.lip_motion.flow_magnitude,
    }
    conditions = _compute_conditions(track, state)
    return CueOutput(
        values=values,
        reason=_select_unusable_reason(track, state),
        conditions=conditions,
        abstention_reason=_select_abstention_reason(track, state, conditions[PROFILE]),
    )


def _discount_logit(state: _MouthState) -> float:
    """Return the network's logit, scaled toward 0 where poor image quality makes it unreliable."""
    brightness = state.quality_probabilities[BRIGHTNESS]
    sharpness = state.quality_probabilities[SHARPNESS]
    if state.logit > 0:
        # In the dark, residual sensor noise resembles lip motion.
        return state.logit * min(_DARK_SPEECH_WEIGHT + brightness, 1.0)
    # Codecs and noise filters erase small motion from a poor image, so stillness is weak evidence.
    # The factor is below 1 only once brightness x sharpness is below 0.5.
    return state.logit * min(2 * brightness * sharpness, 1.0)


def _compute_good_image_weight(state: _MouthState) -> float:
    """Return a weight from 0 to 1 that rises with brightness, sharpness and frame rate.

    Squaring lets `LOW_QUALITY` dominate once the probability of a dark or blurred image exceeds
    about 0.3.
    """
    probabilities = state.quality_probabilities
    return (probabilities[BRIGHTNESS] * probabilities[SHARPNESS]) ** 2 * state.frame_rate_weight


def _compute_unoccluded_weight(state: _MouthState) -> float:
    """Return the squared probability that no hand or object is at the mouth.

    Squaring lets `PARTLY_OCCLUDED` outweigh `CLEAR` once the probability of a hand or object
    exceeds about 0.3.
    """
    return state.quality_probabilities[UNOCCLUDED] ** 2


def _compute_conditions(track: TrackSnapshot, state: _MouthState) -> dict[str, float]:
    """Return the probability of each observation condition, i.e. of how well the mouth is seen.

    The conditions select the fusion weights and thresholds. They sum to 1 without `PROFILE` (a side
    view of the face), which overlaps the others.
    """
    visible_probability = state.quality_probabilities[MOUTH_VISIBLE]
    good_image_weight = _compute_good_image_weight(state)
    unoccluded_weight = _compute_unoccluded_weight(state)
    return {
        CLEAR: visible_probability * good_image_weight * unoccluded_weight,
        PARTLY_OCCLUDED: visible_probability * good_image_weight * (1 - unoccluded_weight),
        LOW_QUALITY: visible_probability * (1 - good_image_weight),
        OCCLUDED: 1 - visible_probability,
        PROFILE: visible_probability * track.head_pose.profile_weight,
    }


def _select_unusable_reason(track: TrackSnapshot, state: _MouthState) -> Reason:
    """Return why this cue alone cannot decide on the track, or `Reason.NONE` if it can."""
    probabilities = state.quality_probabilities
    if state.is_face_lost:
        if probabilities[BRIGHTNESS] * probabilities[SHARPNESS] < _MIN_QUALITY_FOR_NO_FACE:
            return _select_image_quality_reason(track, state)
        return Reason.NO_FACE
    if probabilities[MOUTH_VISIBLE] < 0.5:
        return Reason.MOUTH_HIDDEN
    return Reason.NONE


def _select_abstention_reason(
    track: TrackSnapshot, state: _MouthState, profile_probability: float
) -> Reason:
    """Return the most severe limitation of the observation, to explain an uncertain decision.

    `profile_probability` is that of a side view of the face. `MOUTH_BUSY` means that a hand or an
    object is at the mouth, and `UNSURE` that no limitation was found.
    """
    probabilities = state.quality_probabilities
    if probabilities[MOUTH_VISIBLE] < 0.5:
        return Reason.MOUTH_HIDDEN
    if profile_probability > 0.5:
        return Reason.PROFILE
    if _compute_good_image_weight(state) < 0.5:
        if state.frame_rate_weight < min(probabilities[BRIGHTNESS], probabilities[SHARPNESS]):
            return Reason.LOW_FRAME_RATE
        return _select_image_quality_reason(track, state)
    if _compute_unoccluded_weight(state) < 0.5:
        return Reason.MOUTH_BUSY
    return Reason.UNSURE


def _select_image_quality_reason(track: TrackSnapshot, state: _MouthState) -> Reason:
    """Return `TOO_DARK` if brightness is worse than sharpness, or else a size or blur reason."""
    probabilities = state.quality_probabilities
    return get_quality_reason(track, is_dark=probabilities[BRIGHTNESS] < probabilities[SHARPNESS])


def _add_competitor_terms(outputs: Sequence[CueOutput]) -> None:
    """Add two values that compare each track with the highest speech logit of the others.

    `COMPETITOR_MARGIN` is the amount by which the highest other logit exceeds both zero and the
    track's own logit. `OTHERS_SILENT` runs from -1 (another track speaks) to 1 (all others are
    silent). `outputs` is modified in place, unless there is only one track.
    """
    logits = [
        output.values[MOUTH_LOGIT] if output.reason is Reason.NONE else -math.inf
        for output in outputs
    ]
    competitor_logits = compute_max_of_others(logits)
    for output, logit, competitor_logit in zip(outputs, logits, competitor_logits, strict=True):
        if competitor_logit is None:
            continue
        output.values[COMPETITOR_MARGIN] = max(competitor_logit - max(logit, 0.0), 0.0)
        if competitor_logit > -math.inf:
            output.values[OTHERS_SILENT] = -math.tanh(0.5 * competitor_logit)
        else:  # No other mouth is observable, which is no evidence that the others are silent.
            output.values[OTHERS_SILENT] = 0.0
