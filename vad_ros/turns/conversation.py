"""The state that depends on all tracks together: turn events, the floor and the history."""

from collections.abc import Sequence
from dataclasses import replace

from vad_ros.core import Settings, Status
from vad_ros.turns.events import TurnEvent, find_turn_events
from vad_ros.turns.floor import Floor, FloorState
from vad_ros.turns.history import SpeechHistory, WhoSpokeResult
from vad_ros.turns.offscreen_speech import OffscreenSpeechDetector


class Conversation:
    """The last stage of the detector. It receives the statuses of every decision."""

    def __init__(self) -> None:
        self._floor = Floor()
        self._history = SpeechHistory()
        self._offscreen_speech = OffscreenSpeechDetector()
        self._previous_statuses: Sequence[Status] = ()

    @property
    def floor_state(self) -> FloorState:
        """The active speaker's turn, the previous turn, and whether a voice is off-screen."""
        return FloorState(
            held=self._floor.current_turn,
            previous=self._floor.previous_turn,
            unexplained_voice=self._offscreen_speech.is_active,
        )

    def update(
        self, stamp: int, statuses: Sequence[Status], settings: Settings, *, is_voice_active: bool
    ) -> tuple[list[Status], list[TurnEvent]]:
        """Update the floor (who is the active speaker), the history and off-screen speech.

        Return `statuses` with `has_floor` set for the active speaker, and the speech start and end
        events since the last update. `is_voice_active` says whether the audio contains speech.
        """
        events = find_turn_events(self._previous_statuses, statuses)
        self._previous_statuses = statuses
        self._offscreen_speech.update(stamp, statuses, is_voice_active=is_voice_active)
        self._history.update(stamp, statuses, events)
        self._floor.update(stamp, statuses, settings)

        floor_turn = self._floor.current_turn
        holder_id = None if floor_turn is None else floor_turn.person_id
        marked_statuses = [
            replace(status, has_floor=True) if status.person_id == holder_id else status
            for status in statuses
        ]
        return marked_statuses, events

    def release_floor(self) -> None:
        """End the active speaker's turn, if there is one, with the reason `Release.LOST`."""
        self._floor.release_turn()

    def who_spoke(self, start_stamp: int, end_stamp: int) -> WhoSpokeResult:
        """Return who spoke between two stamps. Any thread may call this."""
        return self._history.who_spoke(start_stamp, end_stamp)
