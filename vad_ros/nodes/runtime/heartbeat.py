"""Publish the worker's statuses, and keep publishing while the worker produces none."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from vad_ros.core import Frame, Reason, State, Status
from vad_ros.turns.floor import FloorState

_REPEAT_INTERVAL_S = 0.35  # After this long without an update, the previous one is repeated.


class StatusUpdate(NamedTuple):
    """The statuses to publish. `frame` is the frame decided on, or `None` for a heartbeat."""

    statuses: Sequence[Status]
    frame: Frame | None = None
    frame_id: str = ''
    floor_state: FloorState = FloorState()


class Heartbeat:
    """Serializes updates from the worker and the executor, and is the watchdog on the input.

    `publish` is called by one thread at a time. `visualize` is called after the lock is released,
    so it may be slow without delaying a heartbeat.
    """

    def __init__(
        self, publish: Callable[[StatusUpdate], None], visualize: Callable[[StatusUpdate], None]
    ) -> None:
        """Start the input watchdog and the repeat interval.

        `publish` is called under the lock. `visualize` is called after it, and so may be slow.
        """
        self.is_timed_out = False  # Whether all statuses are UNKNOWN because frames stopped.
        self._publish = publish
        self._visualize = visualize
        self._lock = threading.RLock()
        self._is_closed = False
        self._last_update = StatusUpdate(())
        now_s = time.monotonic()
        self._last_frame_time_s = now_s
        self._last_publish_time_s = now_s

    def reset_watchdog(self) -> None:
        """Record that a frame has been processed."""
        self._last_frame_time_s = time.monotonic()
        self.is_timed_out = False

    def publish_update(self, update: StatusUpdate) -> None:
        """Publish and visualize `update`, and store it for repetition. Do nothing once closed."""
        with self._lock:
            if self._is_closed:
                return
            self._last_update = update._replace(frame=None)
            self._last_publish_time_s = time.monotonic()
            self._publish(update)
        self._visualize(update)

    def run_tick(self, timeout_s: float, timeout_reason: Reason) -> bool:
        """Repeat the last update if that is due, and return `is_timed_out`.

        After `timeout_s` without a frame, publish UNKNOWN with `timeout_reason` instead.
        """
        with self._lock:
            if time.monotonic() - self._last_frame_time_s > timeout_s:
                self.is_timed_out = True
                self.publish_unknown(timeout_reason)
            elif self._is_repeat_due():
                self.publish_update(self._last_update)
            return self.is_timed_out

    def publish_unknown(self, reason: Reason) -> None:
        """Republish the last statuses as UNKNOWN with `reason`.

        Publish immediately if any status has a reason other than `reason` or `Reason.ERROR`, and
        otherwise only if `_REPEAT_INTERVAL_S` has passed since the last update.
        """
        with self._lock:
            statuses = self._last_update.statuses
            has_changed = any(status.reason not in (reason, Reason.ERROR) for status in statuses)
            if has_changed or self._is_repeat_due():
                unknown_statuses = [_create_unknown_status(status, reason) for status in statuses]
                self.publish_update(StatusUpdate(unknown_statuses))

    def close(self) -> None:
        """Publish an empty update, which ends all turns, and ignore any later update."""
        with self._lock:
            self.publish_update(StatusUpdate(()))
            self._is_closed = True

    def _is_repeat_due(self) -> bool:
        return time.monotonic() - self._last_publish_time_s >= _REPEAT_INTERVAL_S


def _create_unknown_status(status: Status, reason: Reason) -> Status:
    """Return an UNKNOWN status that keeps the id, stamp, boxes and direction of `status`."""
    return Status(
        person_id=status.person_id,
        stamp=status.stamp,
        state=State.UNKNOWN,
        probability=0.0,
        since=status.since if status.state is State.UNKNOWN else status.stamp,
        box=status.box,
        face=status.face,
        reason=reason,
        direction=status.direction,
    )
