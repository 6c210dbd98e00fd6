"""Write results: one CSV row per decision, or one RTTM line per speech turn."""

import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from vad_ros.core import SECOND, Status
from vad_ros.recordings.labels.annotations import CORNER_COLUMNS
from vad_ros.recordings.tables import escape_formula, write_table
from vad_ros.turns.events import EventType, TurnEvent

RESULT_COLUMNS = (
    'person',
    'end_frame',
    'end_time',
    'probability',
    'state',
    'reason',
    'cues',
    *CORNER_COLUMNS,
    'facing',
    'distance',
    'floor',
)


class Decision(NamedTuple):
    """A status, and the index of the newest frame that it is based on."""

    end_frame: int
    status: Status


def write_results(path: Path, decisions: Iterable[Decision], origin_stamp: int = 0) -> None:
    """Write one CSV row per decision, which is the speaking status of one person at one frame.

    Times are in seconds from `origin_stamp`.
    """
    rows = (_format_result_row(decision, origin_stamp) for decision in decisions)
    write_table(path, RESULT_COLUMNS, rows)


def write_rttm(
    path: Path, recording_name: str, events: Iterable[TurnEvent], origin_stamp: int
) -> None:
    """Write the speech turns that ended in `events` as RTTM, the speaker diarization format.

    Each turn is one line. Lines are sorted by start time, in seconds from `origin_stamp`.
    """
    file_field = _format_rttm_field(recording_name)
    lines = []
    for event in sorted(events, key=_get_turn_start_stamp):
        if event.event_type is EventType.STARTED or event.duration_ns == 0:
            continue
        start_s = (_get_turn_start_stamp(event) - origin_stamp) / SECOND
        duration_s = event.duration_ns / SECOND
        speaker_field = _format_rttm_field(event.person_id)
        # The 1 is the audio channel, and <NA> marks an unused field.
        lines.append(
            f'SPEAKER {file_field} 1 {start_s:.3f} {duration_s:.3f} '
            f'<NA> <NA> {speaker_field} <NA> <NA>\n'
        )
    path.write_text(''.join(lines), encoding='utf-8')


def _format_result_row(decision: Decision, origin_stamp: int) -> tuple[object, ...]:
    """Return the CSV values of one person's status at one frame, in `RESULT_COLUMNS` order.

    `facing` is the probability that the face points at the camera, and `has_floor` is whether the
    person holds the conversational floor.
    """
    status = decision.status
    end_time_s = (status.stamp - origin_stamp) / SECOND
    return (
        escape_formula(status.person_id),
        decision.end_frame,
        f'{end_time_s:.3f}',
        f'{status.probability:.4f}',
        status.state.name.lower(),
        status.reason.value,
        '+'.join(status.cues),
        *status.box.round_corners(),
        _format_optional_number(status.facing),
        _format_optional_number(status.distance),
        '1' if status.has_floor else '0',
    )


def _format_optional_number(value: float) -> str:
    return '' if math.isnan(value) else f'{value:.2f}'


def _format_rttm_field(text: str) -> str:
    """Replace whitespace, which delimits the fields of an RTTM line, with underscores."""
    return re.sub(r'\s', '_', text)


def _get_turn_start_stamp(event: TurnEvent) -> int:
    """Return when the speech turn of `event` began. `duration_ns` is 0 for a start event."""
    return event.stamp - event.duration_ns
