"""Decide who holds the conversational floor, and why a holder releases it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import NamedTuple

from vad_ros.core import MILLISECOND, SECOND, DebounceTimer, Settings, State, Status

# To take the floor from a holder who is speaking, a competitor needs both of these probabilities.
TAKEOVER_MIN_PROBABILITY = 0.8
TAKEOVER_PROBABILITY_MARGIN = 0.25  # Above the holder's probability.
TAKEOVER_DURATION_NS = 500 * MILLISECOND

REAPPEARANCE_GRACE_NS = SECOND  # A speaker who reappears may be classed as silent for this long.
INELIGIBLE_TIMEOUT_NS = 2 * SECOND  # For a holder who speaks while turned away or too far away.


class Release(Enum):
    """The values of `SpeakingStatus.release`."""

    NONE = ''
    FINISHED = 'finished'
    LOST = 'lost'
    INTERRUPTED = 'interrupted'
    TURNED_AWAY = 'turned_away'


@dataclass(frozen=True)
class FloorTurn:
    """One person's turn on the floor. `start` and `end` are the stamps of their speech so far."""

    person_id: str
    start: int
    end: int
    release: Release = Release.NONE


class FloorState(NamedTuple):
    """The current floor turn, the last one that ended, and whether an off-screen voice speaks."""

    held: FloorTurn | None = None
    previous: FloorTurn | None = None
    unexplained_voice: bool = False


class Floor:
    """Gives the floor to the eligible person who has been speaking the longest."""

    def __init__(self) -> None:
        self.current_turn: FloorTurn | None = None
        self.previous_turn: FloorTurn | None = None
        self._reset_timers()

    def update(self, stamp: int, statuses: Sequence[Status], settings: Settings) -> None:
        """Update who holds the floor: the one person whose turn it is in the conversation.

        The holder's turn ends on lasting silence, absence or ineligibility, or when a competitor
        (a speaker with a clearly higher probability) takes over. The next turn goes to the eligible
        speaker who began first, and to a competitor before any other.
        """
        candidates = [
            status
            for status in statuses
            if status.state is State.SPEAKING and _is_eligible(status, settings)
        ]
        if self.current_turn is not None:
            holder = _find_status(statuses, self.current_turn.person_id)
            if holder is not None and holder.state is State.SPEAKING:
                end_stamp = max(holder.last_speech_stamp, self.current_turn.end)
                self.current_turn = FloorTurn(holder.person_id, self.current_turn.start, end_stamp)
            competitors = _select_competitors(candidates, holder, settings)
            self._update_timers(stamp, holder, settings, has_competitor=bool(competitors))
            release_reason = self._get_release_reason(stamp, holder, settings)
            if release_reason is Release.NONE:
                return
            self.release_turn(release_reason)
            if competitors:
                candidates = competitors
        if candidates:
            speaker = min(candidates, key=lambda status: (status.since, -status.probability))
            self.current_turn = FloorTurn(
                speaker.person_id, speaker.since, speaker.last_speech_stamp
            )

    def release_turn(self, reason: Release = Release.LOST) -> None:
        """End the current turn, if there is one, for `reason`."""
        if self.current_turn is not None:
            self.previous_turn = replace(self.current_turn, release=reason)
            self.current_turn = None
        self._reset_timers()

    def _reset_timers(self) -> None:
        """Restart the timers of the conditions that can end the floor holder's turn."""
        self._silent_timer = DebounceTimer()
        self._unknown_state_timer = DebounceTimer()
        self._ineligible_timer = DebounceTimer()
        self._competitor_timer = DebounceTimer()
        # When the holder was last out of view. This initial value means "not within the grace
        # period" for any stamp.
        self._last_unobserved_stamp = -REAPPEARANCE_GRACE_NS

    def _update_timers(
        self, stamp: int, holder: Status | None, settings: Settings, *, has_competitor: bool
    ) -> None:
        """Time each condition that can end the floor holder's turn.

        `holder` is their status, or `None` if they are out of view. They are ineligible while
        turned away or too far away. `has_competitor` says whether another speaker could take over.
        """
        state = State.UNKNOWN if holder is None else holder.state
        # An UNKNOWN status with a probability is an abstention: the person is still observed.
        if holder is None or (state is State.UNKNOWN and holder.probability == 0):
            self._last_unobserved_stamp = stamp
        is_ineligible = holder is not None and not _is_eligible(holder, settings)
        self._silent_timer.update(state is State.SILENT, stamp)
        self._unknown_state_timer.update(state is State.UNKNOWN, stamp)
        self._ineligible_timer.update(state is State.SPEAKING and is_ineligible, stamp)
        self._competitor_timer.update(has_competitor, stamp)

    def _get_release_reason(self, stamp: int, holder: Status | None, settings: Settings) -> Release:
        """Return why the active speaker's turn ends at `stamp`, or `Release.NONE` if it continues.

        `holder` is their status, or `None` if they are out of view. `floor_patience` and
        `floor_hold` are the timeouts, in seconds, for an UNKNOWN and a SILENT holder.
        """
        is_taken_over = self._competitor_timer.has_elapsed(stamp, TAKEOVER_DURATION_NS)
        if holder is None or holder.state is State.UNKNOWN:
            has_timed_out = self._unknown_state_timer.has_elapsed(
                stamp, settings.floor_patience * SECOND
            )
            return Release.LOST if has_timed_out or is_taken_over else Release.NONE
        if holder.state is State.SILENT:
            has_stopped = self._silent_timer.has_elapsed(stamp, settings.floor_hold * SECOND)
            # A holder who has just reappeared may be misclassified as silent.
            is_past_grace = stamp - self._last_unobserved_stamp >= REAPPEARANCE_GRACE_NS
            is_finished = has_stopped and (is_past_grace or is_taken_over)
            return Release.FINISHED if is_finished else Release.NONE
        if self._ineligible_timer.has_elapsed(stamp, INELIGIBLE_TIMEOUT_NS):
            return Release.TURNED_AWAY
        if is_taken_over:  # A takeover during the holder's pause is not an interruption.
            return Release.INTERRUPTED if holder.pause_start_stamp is None else Release.FINISHED
        return Release.NONE


def _find_status(statuses: Sequence[Status], person_id: str) -> Status | None:
    return next((status for status in statuses if status.person_id == person_id), None)


def _select_competitors(
    candidates: Sequence[Status], holder: Status | None, settings: Settings
) -> list[Status]:
    """Return the `candidates` whose speech probability is high enough to take the floor.

    `holder` is the active speaker's status, or `None` if out of view. While the holder speaks, a
    candidate needs `TAKEOVER_MIN_PROBABILITY` and a lead of `TAKEOVER_PROBABILITY_MARGIN`.
    Otherwise a candidate needs `start_threshold`.
    """
    min_probability = settings.start_threshold
    if holder is not None and holder.state is State.SPEAKING:
        min_probability = max(
            TAKEOVER_MIN_PROBABILITY, holder.probability + TAKEOVER_PROBABILITY_MARGIN
        )
    return [status for status in candidates if status.probability >= min_probability]


def _is_eligible(status: Status, settings: Settings) -> bool:
    """Return whether a person meets `min_facing` and `max_distance`, as an active speaker must.

    A `min_facing` or `max_distance` of 0 disables that limit. An unknown (NaN) `facing` probability
    fails its limit, and an unknown `distance` passes.
    """
    is_facing = settings.min_facing == 0 or status.facing >= settings.min_facing
    is_too_far = 0 < settings.max_distance < status.distance
    return is_facing and not is_too_far
