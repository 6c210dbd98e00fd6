"""Count each person's states, and explain the reasons that kept them UNKNOWN."""

from collections import Counter, defaultdict

from vad_ros.core import Reason, State, Status
from vad_ros.inputs.diagnostics import REMEDIATION_HINTS

_MAX_UNREPORTED_FRACTION = 0.2  # Of a person's decisions. A more frequent reason is reported.
_MAX_LISTED_PERSON_COUNT = 8  # A hint lists at most this many person ids.
_MAX_UNTRACKED_FRACTION = 0.4  # Above this fraction of decisions, tracks are too short.
_SHORT_TRACKS_HINT = (
    'No person is tracked for long enough: each person needs a box three times a second, in '
    'images with regular stamps and a constant size.'
)


class StateCounter:
    """Counts how many of each person's decisions have each state and each reason."""

    def __init__(self) -> None:
        self._counts_by_person = defaultdict[str, Counter[State | Reason]](Counter)

    def add_status(self, status: Status) -> None:
        self.add_state(status.person_id, status.state, status.reason)

    def add_state(self, person_id: str, state: State, reason: Reason) -> None:
        """Count one decision under both its state and its reason (the cause of UNKNOWN)."""
        self._counts_by_person[person_id].update((state, reason))

    def format_summary_lines(self) -> list[str]:
        """Return one line for each person, followed by the remediation hints."""
        lines = [self._format_person_line(person_id) for person_id in self._counts_by_person]
        return lines + self.get_remediation_hints()

    def get_remediation_hints(self) -> list[str]:
        """Return the cause and the fix for each reason that often made someone UNKNOWN."""
        hints = []
        for reason, hint in REMEDIATION_HINTS.items():
            person_ids = [
                person_id
                for person_id, counts in self._counts_by_person.items()
                if _compute_fraction(counts, reason) > _MAX_UNREPORTED_FRACTION
            ]
            if person_ids:
                hints.append(f'{hint} ({reason.value}: {_format_person_ids(person_ids)})')
        if self._are_tracks_too_short():
            hints.append(_SHORT_TRACKS_HINT)
        return hints

    def _are_tracks_too_short(self) -> bool:
        """Return whether over `_MAX_UNTRACKED_FRACTION` of reasons are STARTING or NOT_DETECTED."""
        total_counts = sum(self._counts_by_person.values(), Counter[State | Reason]())
        untracked_count = total_counts[Reason.NOT_DETECTED] + total_counts[Reason.STARTING]
        return untracked_count > _MAX_UNTRACKED_FRACTION * _count_decisions(total_counts)

    def _format_person_line(self, person_id: str) -> str:
        """Return the person's state percentages, and the main reason if UNKNOWN is frequent."""
        counts = self._counts_by_person[person_id]
        percentages = ', '.join(
            f'{_compute_fraction(counts, state):.0%} {state.name.lower()}'
            for state in (State.SPEAKING, State.SILENT, State.UNKNOWN)
        )
        line = f'{person_id}: {percentages}'
        if _compute_fraction(counts, State.UNKNOWN) <= _MAX_UNREPORTED_FRACTION:
            return line
        reasons = [reason for reason in Reason if reason is not Reason.NONE]
        most_common_reason = max(reasons, key=lambda reason: counts[reason])
        return f'{line} (mostly {most_common_reason.value})'


def _count_decisions(counts: Counter[State | Reason]) -> int:
    """Return the number of decisions. `counts` has each one twice: by state and by reason."""
    return sum(counts[state] for state in State)


def _compute_fraction(counts: Counter[State | Reason], key: State | Reason) -> float:
    """Return the fraction of the decisions in `counts` whose state or reason is `key`."""
    return counts[key] / _count_decisions(counts)


def _format_person_ids(person_ids: list[str]) -> str:
    text = ', '.join(person_ids[:_MAX_LISTED_PERSON_COUNT])
    if len(person_ids) > _MAX_LISTED_PERSON_COUNT:
        return f'{text} and others'
    return text
