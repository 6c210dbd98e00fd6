"""Limit the number of processed tracks to what the CPU can sustain."""

from vad_ros.core import MAX_DETECTIONS

_UPDATE_INTERVAL_S = 1.0
# Load is the fraction of wall time that the worker spends on frames.
_OVERLOAD_THRESHOLD = 0.9  # Above this load, dropped images count as overload.
_TARGET_LOAD = 0.75  # The limit is raised as far as is predicted to give this load.
_MIN_LOAD = 1e-3  # Avoids a division by zero.


class LoadShedder:
    """Lowers `max_tracks` while images keep being dropped, and raises it when the load falls.

    Shedding needs two consecutive overloaded intervals, because it ends a shed track's turn.
    """

    def __init__(self, now_s: float) -> None:
        self.max_tracks = MAX_DETECTIONS
        self._interval_start_s = now_s
        self._busy_time_s = 0.0
        self._previous_dropped_count = 0
        self._was_overloaded = False

    def record_frame(
        self, now_s: float, *, processing_time_s: float, track_count: int, dropped_count: int
    ) -> None:
        """Account for one frame, and update `max_tracks` at the end of each interval.

        Two consecutive overloaded intervals cut the processed tracks by a third. `track_count`
        includes the tracks beyond `max_tracks`. `dropped_count` is the running total of dropped
        images.
        """
        self._busy_time_s += processing_time_s
        elapsed_s = now_s - self._interval_start_s
        if elapsed_s < _UPDATE_INTERVAL_S:
            return
        load = self._busy_time_s / elapsed_s
        is_overloaded = dropped_count > self._previous_dropped_count and load > _OVERLOAD_THRESHOLD
        processed_count = min(self.max_tracks, track_count)
        if is_overloaded and self._was_overloaded:
            self.max_tracks = max(1, processed_count * 2 // 3)
        else:
            self._increase_max_tracks(load, processed_count, track_count)
        self._was_overloaded = is_overloaded
        self._interval_start_s = now_s
        self._busy_time_s = 0.0
        self._previous_dropped_count = dropped_count

    def _increase_max_tracks(self, load: float, processed_count: int, track_count: int) -> None:
        """Raise `max_tracks` to what fits the target load, or remove the limit if all tracks fit.

        `load` is the busy fraction of wall time with `processed_count` of the `track_count` tracks,
        and is assumed to be proportional to that count.
        """
        capacity = int(_TARGET_LOAD * max(processed_count, 1) / max(load, _MIN_LOAD))
        if capacity <= processed_count:
            return
        self.max_tracks = capacity if capacity < track_count else MAX_DETECTIONS
