"""Convert each track's fused evidence into a `Status`, with the reason for an UNKNOWN state."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from vad_ros.core import Reason, State, Status
from vad_ros.faces.position import FacePosition
from vad_ros.tracking.snapshots import TrackedFrame, TrackSnapshot
from vad_ros.tracking.state_store import TrackStateStore
from vad_ros.turns.hysteresis import Hysteresis, HysteresisThresholds


class Evidence(NamedTuple):
    """The fusion's result for one track."""

    probability: float  # Of speech, from 0 to 1.
    cue_reasons: Mapping[str, Reason]  # By cue, strongest first. A usable cue has `Reason.NONE`.
    abstention_reason: Reason  # Published if `probability` is inconclusive, giving UNKNOWN.
    condition: str  # The observation condition, such as an occluded mouth. It selects thresholds.


@dataclass
class _TrackState:
    """One track's state. An interruption is a gap in the input, which discards that state."""

    hysteresis: Hysteresis = field(default_factory=Hysteresis)
    status: Status | None = None  # `None` before the first decision, and after an interruption.
    was_interrupted: bool = False


class SpeakerStateMachine:
    """Owns each track's hysteresis and newest status."""

    def __init__(self) -> None:
        self._track_states = TrackStateStore(_TrackState)

    def get_status(self, track: TrackSnapshot) -> Status | None:
        """Return the newest status of `track`, or `None` if it is new or has just been reset."""
        return self._track_states.get_state(track).status

    def update(
        self,
        tracked_frame: TrackedFrame,
        track: TrackSnapshot,
        position: FacePosition,
        evidence: Evidence,
        thresholds: HysteresisThresholds,
    ) -> None:
        """Decide the state of `track` on this frame, and store its new status.

        `evidence` holds the fused speech probability, and why each cue is unusable (`Reason.NONE`
        if it is usable). The state is UNKNOWN, with a reason, if the probability is unusable or
        inconclusive. `position` is only copied into the status.
        """
        track_state = self._track_states.get_state(track)
        stamp = tracked_frame.stamp
        usable_cues = [name for name, cause in evidence.cue_reasons.items() if cause is Reason.NONE]
        reason = _find_missing_evidence_reason(track, evidence, thresholds)
        has_evidence = reason is Reason.NONE
        state = track_state.hysteresis.update(
            stamp, evidence.probability, thresholds if has_evidence else None
        )
        if has_evidence and state is State.UNKNOWN:
            reason = _select_abstention_reason(evidence, track_state.status)
        is_speaking = state is State.SPEAKING
        track_state.status = Status(
            person_id=track.person_id,
            stamp=stamp,
            state=state,
            probability=evidence.probability if has_evidence else 0.0,
            since=_get_state_start_stamp(track_state, track, state, stamp),
            box=tracked_frame.to_camera_box(track.box),
            face=tracked_frame.to_camera_box(track.face),
            cues=tuple(sorted(usable_cues)),
            reason=reason,
            direction=position.direction,
            facing=position.facing,
            distance=position.distance,
            pause_start_stamp=track_state.hysteresis.pending_start_stamp if is_speaking else None,
            condition=evidence.condition if has_evidence else '',
        )

    def interrupt_tracks(self, tracks: Iterable[TrackSnapshot]) -> None:
        """End the current state of `tracks`, so that speech that continues starts a new turn."""
        for track in tracks:
            track_state = self._track_states.get_state(track)
            track_state.hysteresis = Hysteresis()
            track_state.status = None
            track_state.was_interrupted = True

    def prune_tracks(self, tracks: Sequence[TrackSnapshot]) -> None:
        """Discard the state of every track that is not in `tracks`, or that tracking has reset."""
        self._track_states.prune(tracks)

    def reset(self) -> None:
        """Discard the state of all tracks."""
        self._track_states.clear()


def _find_missing_evidence_reason(
    track: TrackSnapshot, evidence: Evidence, thresholds: HysteresisThresholds
) -> Reason:
    """Return why the speech probability must not be used, or `Reason.NONE` if it is usable.

    `evidence.cue_reasons` says why each cue is unusable, strongest cue first, and
    `track.invalid_reason` why the track cannot be classified. In both, `Reason.NONE` means usable.
    """
    cue_reasons = evidence.cue_reasons.values()
    if Reason.NONE in cue_reasons:
        # The robot's voice masks a person's, so apparent speech cannot be confirmed during it.
        if Reason.ROBOT_SPEAKING in cue_reasons and evidence.probability >= thresholds.stop:
            return Reason.ROBOT_SPEAKING
        return track.invalid_reason
    if track.invalid_reason is not Reason.NONE:
        return track.invalid_reason
    # No cue is usable. The weakest cue is the last fallback, so its reason is the one to report.
    return [reason for reason in cue_reasons if reason is not Reason.ROBOT_SPEAKING][-1]


def _select_abstention_reason(evidence: Evidence, previous_status: Status | None) -> Reason:
    """Return the reason to publish when an inconclusive probability makes the state UNKNOWN.

    The generic UNSURE does not replace a specific reason, such as MOUTH_HIDDEN, in the track's
    `previous_status`.
    """
    if evidence.abstention_reason is not Reason.UNSURE or previous_status is None:
        return evidence.abstention_reason
    if previous_status.reason in (Reason.NONE, Reason.STARTING):
        return Reason.UNSURE
    return previous_status.reason


def _get_state_start_stamp(
    track_state: _TrackState, track: TrackSnapshot, state: State, stamp: int
) -> int:
    """Return when `state`, which was decided at `stamp`, began. This becomes `Status.since`.

    `track_state.status` must still be the previous status. A change of state is dated back to when
    its evidence began. A track's first state is dated to `stamp`, except that UNKNOWN is dated to
    the start of the track if the input has had no gap.
    """
    previous_status = track_state.status
    if previous_status is None:
        is_unknown_since_creation = state is State.UNKNOWN and not track_state.was_interrupted
        return track.state_start_stamp if is_unknown_since_creation else stamp
    if previous_status.state is state:
        return previous_status.since
    if track_state.hysteresis.state is state:
        return max(track_state.hysteresis.evidence_start_stamp, previous_status.since)
    return stamp
