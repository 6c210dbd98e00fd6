"""Stream time. A stamp is integer nanoseconds, as in a ROS header, so comparisons are exact."""

import math
from typing import Any

# Durations in nanoseconds, for expressions such as `250 * MILLISECOND`.
SECOND = 1_000_000_000
MILLISECOND = 1_000_000


def compute_ema_alpha(elapsed_ns: int, time_constant_ns: int) -> float:
    """Return the smoothing factor, from 0 to 1, of an exponential moving average.

    The update `average += alpha * (sample - average)` then behaves as a first-order low-pass
    filter at any sampling rate. A negative `elapsed_ns` gives 0.
    """
    return 1.0 - math.exp(-max(elapsed_ns, 0) / time_constant_ns)


def get_stamp(message: Any) -> int | None:
    """Return the header stamp of a ROS message in nanoseconds, or None if it is unset (zero)."""
    header_stamp = message.header.stamp
    stamp = int(header_stamp.sec * SECOND + header_stamp.nanosec)
    if stamp == 0:
        return None
    return stamp


class DebounceTimer:
    """Measures how long a condition has been true without interruption, in stream time.

    `start_stamp` is the stamp at which the condition became true, or None while it is false.
    """

    __slots__ = ('start_stamp',)

    def __init__(self) -> None:
        self.start_stamp: int | None = None

    def update(self, is_active: bool, stamp: int) -> None:
        """Record whether the condition is true at `stamp`. One false sample resets the timer."""
        if not is_active:
            self.start_stamp = None
        elif self.start_stamp is None:
            self.start_stamp = stamp

    def has_elapsed(self, stamp: int, duration_ns: float) -> bool:
        """Return whether the condition has been true for at least `duration_ns` at `stamp`."""
        return self.start_stamp is not None and stamp - self.start_stamp >= duration_ns

    def reset(self) -> None:
        self.start_stamp = None
