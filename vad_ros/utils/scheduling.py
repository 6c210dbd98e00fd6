"""Round-robin scheduling of periodic work, which bounds the cost of any one frame."""

import math
from collections.abc import Callable, Iterable
from typing import TypeVar

_CandidateT = TypeVar('_CandidateT')


def is_due(last_stamp: int | None, stamp: int, interval_ns: float) -> bool:
    """Return whether work that last ran at `last_stamp` (None for never) is due at `stamp`."""
    return last_stamp is None or stamp - last_stamp >= interval_ns


def select_round_robin(
    candidates: Iterable[_CandidateT],
    get_last_stamp: Callable[[_CandidateT], int | None],
    max_count: int,
) -> list[_CandidateT]:
    """Return up to `max_count` candidates, least recently served first.

    `get_last_stamp` returns when a candidate was last served, or None if it never was. Those never
    served come first, and ties keep the order of `candidates`.
    """

    def get_sort_key(candidate: _CandidateT) -> float:
        last_stamp = get_last_stamp(candidate)
        return -math.inf if last_stamp is None else last_stamp

    return sorted(candidates, key=get_sort_key)[:max_count]
