"""Convert one track's speech probabilities into a debounced state."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from vad_ros.core import (
    MILLISECOND,
    SECOND,
    DebounceTimer,
    Reason,
    State,
    Status,
    compute_ema_alpha,
)
from vad_ros.core.math import compute_logit, compute_sigmoid

UNKNOWN_DEBOUNCE_NS = 400 * MILLISECOND  # The delay before UNKNOWN, and its minimum duration.
MAX_ONSET_BACKDATING_NS = 400 * MILLISECOND  # Speech is dated back to when its probability rose.

# The speech level is a running mean of a track's logit that rises quickly and decays slowly.
SPEECH_LEVEL_ATTACK_NS = 110 * MILLISECOND
SPEECH_LEVEL_DECAY_NS = 4 * SECOND
MAX_ABSOLUTE_LOGIT = 9.0  # Logits are clipped to this before they enter the speech level.
RELATIVE_THRESHOLD_MIN_LEVEL_LOGIT = 1.9  # Relative thresholds rise with the level above this.
MAX_THRESHOLD_RISE_LOGIT = 2.0
MAX_RESTART_MARGIN_LOGIT = 0.3  # Keeps a raised start threshold above the raised stop threshold.


class HysteresisThresholds(NamedTuple):
    """The probabilities (0 to 1) and durations at which a `Hysteresis` changes state.

    A probability that is neither speech nor silence gives UNKNOWN. With the default silence
    thresholds of 1, there is no such range.
    """

    start: float  # SPEAKING begins at or above this.
    stop: float  # SPEAKING ends below this.
    min_duration_off_s: float  # The time below `stop` that ends SPEAKING.
    silence_start: float = 1.0  # SILENT begins below this.
    silence_stop: float = 1.0  # SILENT ends at or above this.
    allows_early_onset: bool = True  # Whether speech may end UNKNOWN before its minimum duration.
    min_duration_on_s: float = 0.0  # The time at or above `start` that begins SPEAKING.
    is_relative: bool = False  # Whether the thresholds rise with the track's speech level.

    def adjust_to_level(self, speech_level_logit: float) -> HysteresisThresholds:
        """Return the thresholds for a track whose recent speech had this mean logit.

        A clear speaker's pauses score as high as an unclear speaker's words, so relative thresholds
        rise by the excess of `speech_level_logit` over `RELATIVE_THRESHOLD_MIN_LEVEL_LOGIT`, capped
        at `MAX_THRESHOLD_RISE_LOGIT`. `start` rises only to keep a margin above `stop`.
        """
        if not self.is_relative or speech_level_logit <= RELATIVE_THRESHOLD_MIN_LEVEL_LOGIT:
            return self
        excess_logit = speech_level_logit - RELATIVE_THRESHOLD_MIN_LEVEL_LOGIT
        rise_logit = min(excess_logit, MAX_THRESHOLD_RISE_LOGIT)
        stop_logit = compute_logit(self.stop) + rise_logit
        restart_logit = stop_logit + min(rise_logit, MAX_RESTART_MARGIN_LOGIT)
        return self._replace(
            start=max(self.start, compute_sigmoid(restart_logit)),
            stop=compute_sigmoid(stop_logit),
            silence_start=compute_sigmoid(compute_logit(self.silence_start) + rise_logit),
            silence_stop=compute_sigmoid(compute_logit(self.silence_stop) + rise_logit),
        )


class Hysteresis:
    """One track's state, which changes only when the evidence for a change persists.

    `state` is `None` until the first state is entered. `evidence_start_stamp` is when the evidence
    for the current state began, which may be before that state was entered.
    """

    def __init__(self) -> None:
        self.state: State | None = None  # `None` until the first state is entered.
        self.evidence_start_stamp = 0  # When the evidence for the current state began.
        self._transition_stamp = 0  # When the current state was entered.
        self._pending_timer = DebounceTimer()  # Runs while the evidence contradicts the state.
        self._onset_stamp: int | None = None  # When the probability rose to the stop threshold.
        self._speech_level_logit = 0.0  # A running mean of the speech logit.
        self._speech_level_stamp: int | None = None  # When the mean was last updated.

    @property
    def pending_start_stamp(self) -> int | None:
        """When the evidence began to contradict the state, or `None` if it agrees with it."""
        return self._pending_timer.start_stamp

    def update(
        self, stamp: int, probability: float, thresholds: HysteresisThresholds | None
    ) -> State:
        """Advance the debounced state by the speech `probability` at `stamp`, and return it.

        `thresholds` is `None` if there is no usable evidence, which gives UNKNOWN at once.
        """
        if thresholds is None:
            # A new track stays without a state, so that its first evidence is not debounced.
            if self.state is not None:
                self._enter_state(stamp, State.UNKNOWN)
            return State.UNKNOWN

        self._update_speech_level(stamp, probability)
        thresholds = thresholds.adjust_to_level(self._speech_level_logit)
        self._update_onset_stamp(stamp, probability, thresholds)
        target_state = self._classify_probability(probability, thresholds)
        self._pending_timer.update(target_state is not self.state, stamp)
        if self._is_transition_due(stamp, target_state, thresholds):
            self._enter_state(stamp, target_state)
        return State.UNKNOWN if self.state is None else self.state

    def _update_speech_level(self, stamp: int, probability: float) -> None:
        """Move the running mean logit towards the clipped logit of `probability`."""
        if self._speech_level_stamp is not None:
            logit = min(max(compute_logit(probability), -MAX_ABSOLUTE_LOGIT), MAX_ABSOLUTE_LOGIT)
            difference = logit - self._speech_level_logit
            time_constant_ns = SPEECH_LEVEL_ATTACK_NS if difference > 0 else SPEECH_LEVEL_DECAY_NS
            alpha = compute_ema_alpha(stamp - self._speech_level_stamp, time_constant_ns)
            self._speech_level_logit += difference * alpha
        self._speech_level_stamp = stamp

    def _update_onset_stamp(
        self, stamp: int, probability: float, thresholds: HysteresisThresholds
    ) -> None:
        """Record the stamp to which speech would be dated back if it were confirmed now.

        That is when `probability` rose to `stop`, the lower of the two speech thresholds, but at
        most `MAX_ONSET_BACKDATING_NS` ago.
        """
        if probability >= thresholds.stop:
            onset_stamp = stamp if self._onset_stamp is None else self._onset_stamp
            self._onset_stamp = max(onset_stamp, stamp - MAX_ONSET_BACKDATING_NS)
        else:
            self._onset_stamp = None

    def _classify_probability(self, probability: float, thresholds: HysteresisThresholds) -> State:
        """Return the state that `probability` indicates, before debouncing."""
        is_speaking = self.state is State.SPEAKING
        if probability >= (thresholds.stop if is_speaking else thresholds.start):
            return State.SPEAKING
        is_silent = self.state is State.SILENT
        if probability < (thresholds.silence_stop if is_silent else thresholds.silence_start):
            return State.SILENT
        return State.UNKNOWN

    def _is_transition_due(
        self, stamp: int, target_state: State, thresholds: HysteresisThresholds
    ) -> bool:
        """Return whether the evidence for `target_state` has lasted for the debounce time.

        UNKNOWN also has a minimum duration, `UNKNOWN_DEBOUNCE_NS`. Only speech can end it sooner,
        and only if `thresholds.allows_early_onset`.
        """
        debounce_ns = self._get_debounce_ns(target_state, thresholds)
        if not self._pending_timer.has_elapsed(stamp, debounce_ns):
            return False
        if self.state is State.UNKNOWN and stamp - self._transition_stamp < UNKNOWN_DEBOUNCE_NS:
            return thresholds.allows_early_onset and target_state is State.SPEAKING
        return True

    def _get_debounce_ns(self, target_state: State, thresholds: HysteresisThresholds) -> float:
        """Return how long the evidence must contradict the state before `target_state` begins."""
        if self.state is State.SPEAKING:
            debounce_ns = thresholds.min_duration_off_s * SECOND
        elif target_state is State.SPEAKING:
            debounce_ns = thresholds.min_duration_on_s * SECOND
        else:
            debounce_ns = 0.0
        if target_state is State.UNKNOWN and self.state is not None:
            return max(debounce_ns, UNKNOWN_DEBOUNCE_NS)
        return debounce_ns

    def _enter_state(self, stamp: int, state: State) -> None:
        """Set `state` and reset the debounce timer. On a change, record when its evidence began.

        Evidence for SPEAKING begins at `_onset_stamp`, and for another state at
        `pending_start_stamp`, but never before the previous transition.
        """
        if state is not self.state:
            start_stamp = self._onset_stamp if state is State.SPEAKING else self.pending_start_stamp
            if start_stamp is None:
                start_stamp = stamp
            self.evidence_start_stamp = max(start_stamp, self._transition_stamp)
            self._transition_stamp = stamp
        self.state = state
        self._pending_timer.reset()


class EvidenceStep(NamedTuple):
    """The part of one recorded decision that does not depend on the thresholds.

    `condition` is the observation condition, or empty if there was no usable evidence.
    `is_starting` says that the track was new, or that its state had just been reset.
    """

    stamp: int
    probability: float
    condition: str
    is_starting: bool = False

    @classmethod
    def from_status(cls, status: Status) -> EvidenceStep:
        """Extract the fields of `status` that `compute_states` replays."""
        is_starting = status.reason is Reason.STARTING
        return cls(status.stamp, status.probability, status.condition, is_starting)


def compute_states(
    steps: Iterable[EvidenceStep], thresholds_by_condition: Mapping[str, HysteresisThresholds]
) -> list[State]:
    """Replay one track's recorded `steps` with other thresholds, and return the state after each.

    A step's `condition` (such as an occluded mouth) selects the thresholds, and is empty without
    usable evidence. An empty `condition` with `is_starting` resets the state.
    """
    hysteresis = Hysteresis()
    states = []
    for stamp, probability, condition, is_starting in steps:
        if is_starting and not condition:
            hysteresis = Hysteresis()
        thresholds = thresholds_by_condition[condition] if condition else None
        states.append(hysteresis.update(stamp, probability, thresholds))
    return states
