"""Choose the messages to publish for each set of statuses, in the node and in recorded bags."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from vad_ros.core import Box, Status
from vad_ros.turns.events import find_turn_events
from vad_ros.turns.floor import FloorState, FloorTurn, Release
from vad_ros.turns.messages import MessageFactory

EVENTS_TOPIC = 'speaking/events'
STATUS_TOPIC = 'speaking/status'
FLOOR_TOPIC = 'speaking/active_speaker'


class OutputMessageBuilder:
    """Derives events and floor changes from the statuses that are actually published.

    Those include statuses that the detector did not produce: when the input stops, the node's
    heartbeat reports everyone as UNKNOWN, and that must end the open turns too.
    """

    def __init__(self, message_factory: MessageFactory) -> None:
        self._message_factory = message_factory
        self._published_statuses: Sequence[Status] = ()
        self._published_turn: FloorTurn | None = None  # Of the last published active speaker.

    def build_messages(
        self, stamp: int, statuses: Sequence[Status], image_bounds: Box, floor_state: FloorState
    ) -> Iterator[tuple[str, Any]]:
        """Yield (topic, message) for each speech event, the statuses, and any new active speaker.

        Events and changes are relative to the previous call, so exhaust the iterator before calling
        again. `floor_state.held` is the turn of the active speaker (floor holder), or `None`.
        """
        factory = self._message_factory
        events = find_turn_events(self._published_statuses, statuses)
        self._published_statuses = statuses
        for event in events:
            yield EVENTS_TOPIC, factory.create_event(event)

        status_array = factory.create_status_array(
            stamp, statuses, image_bounds, unexplained_voice=floor_state.unexplained_voice
        )
        yield STATUS_TOPIC, status_array

        published_turn = self._published_turn
        self._published_turn = floor_state.held
        if not _is_same_floor_turn(published_turn, floor_state.held):
            holder = next((status for status in statuses if status.has_floor), None)
            ended_turn = _get_ended_turn(published_turn, floor_state)
            yield FLOOR_TOPIC, factory.create_floor_status(stamp, holder, image_bounds, ended_turn)


def _get_ended_turn(published_turn: FloorTurn | None, floor_state: FloorState) -> FloorTurn | None:
    """Return the last published active speaker's turn, with the reason why it ended (`release`).

    The reason comes from `floor_state.previous` if that is the same turn, and is otherwise LOST.
    Return `None` if there was no active speaker.
    """
    if published_turn is None:
        return None
    if _is_same_floor_turn(published_turn, floor_state.previous):
        return floor_state.previous
    return replace(published_turn, release=Release.LOST)


def _is_same_floor_turn(first: FloorTurn | None, second: FloorTurn | None) -> bool:
    """Return whether both turns have the same holder and start, or both are `None`."""
    if first is None or second is None:
        return first is second
    return first.person_id == second.person_id and first.start == second.start
