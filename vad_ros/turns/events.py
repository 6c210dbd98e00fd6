"""Derive turn events from consecutive statuses, so that each start has exactly one end."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum

from vad_ros.core import State, Status


class EventType(IntEnum):
    """The values of `SpeakingEvent.kind`."""

    STARTED = 1
    STOPPED = 2
    LOST = 3


@dataclass(frozen=True)
class TurnEvent:
    """The start or end of a turn. `stamp` is when the speech began, or was last observed.

    `duration_ns` is the length of the turn that ended, and 0 for `EventType.STARTED`.
    """

    event_type: EventType
    person_id: str
    stamp: int
    duration_ns: int = 0


def find_turn_events(
    previous_statuses: Sequence[Status], statuses: Sequence[Status]
) -> list[TurnEvent]:
    """Return the turn ends and then the turn starts between two consecutive sets of statuses.

    A turn is one person's uninterrupted SPEAKING state, and `Status.since` is its start. Passing no
    `statuses` ends every turn that is open in `previous_statuses`.
    """
    status_by_person = {status.person_id: status for status in statuses}
    previous_speakers = _index_speakers(previous_statuses)
    speakers = _index_speakers(status_by_person.values())
    events = []
    for person_id, previous_status in previous_speakers.items():
        if not _is_same_turn(previous_status, speakers):
            events.append(_create_turn_end_event(previous_status, status_by_person.get(person_id)))
    for person_id, status in speakers.items():
        if not _is_same_turn(status, previous_speakers):
            events.append(TurnEvent(EventType.STARTED, person_id, status.since))
    return events


def _index_speakers(statuses: Iterable[Status]) -> dict[str, Status]:
    """Return the SPEAKING statuses by `person_id`."""
    return {status.person_id: status for status in statuses if status.state is State.SPEAKING}


def _is_same_turn(status: Status, speakers: Mapping[str, Status]) -> bool:
    """Return whether the speech turn in `status` is also in `speakers`, keyed by `person_id`.

    A turn is identified by its person and its start stamp, `since`.
    """
    other_status = speakers.get(status.person_id)
    return other_status is not None and other_status.since == status.since


def _create_turn_end_event(speaking_status: Status, next_status: Status | None) -> TurnEvent:
    """Return the event that ends a person's speech turn, with the turn's end stamp and duration.

    `speaking_status` is their last SPEAKING status, and `next_status` the following one, or `None`
    if they are no longer tracked. A status's `since` is the stamp at which its state began. The
    event is STOPPED if they were observed to become silent. Otherwise it is LOST, and the turn ends
    when speech was last detected.
    """
    if (
        next_status is not None
        and next_status.state is State.SILENT
        and next_status.stamp >= speaking_status.stamp  # False after a backward time jump.
    ):
        event_type = EventType.STOPPED
        end_stamp = next_status.since
    else:
        event_type = EventType.LOST
        end_stamp = speaking_status.last_speech_stamp
    start_stamp = speaking_status.since
    end_stamp = max(end_stamp, start_stamp)  # The duration must not be negative.
    duration_ns = end_stamp - start_stamp
    return TurnEvent(event_type, speaking_status.person_id, end_stamp, duration_ns)
