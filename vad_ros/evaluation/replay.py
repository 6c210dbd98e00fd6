"""Feed a recording to the detector, or to its tracking stage alone."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from vad_ros.core import Frame, Settings, Status
from vad_ros.detector import SpeakingDetector
from vad_ros.detector_result import DetectorResult
from vad_ros.inputs.synchronizer import InputSynchronizer
from vad_ros.recordings.recording import RecordedFrame
from vad_ros.recordings.results import Decision
from vad_ros.tracking.pipeline import TrackingPipeline
from vad_ros.tracking.snapshots import TrackedFrame

FrameCallback = Callable[[Frame, Sequence[Status]], None]
"""Receives every frame, with the statuses of the newest decision."""

DecisionCallback = Callable[[Frame, DetectorResult], None]
"""Receives each frame on which a decision falls, with the detector's result for it."""


@dataclass
class InputStatistics:
    """The input counters of a replay, summed over its frames, and the newest detection skew."""

    counters: Counter[str] = field(default_factory=Counter)
    detection_skew_s: float = 0.0

    def add_result(self, result: DetectorResult) -> None:
        """Add one frame's input counters, and keep its detection-to-image stamp offset."""
        self.counters.update(result.counters)
        self.detection_skew_s = result.detection_skew_s


def replay_recording(
    detector: SpeakingDetector,
    recorded_frames: Iterable[RecordedFrame],
    on_frame: FrameCallback | None = None,
    on_decision: Sequence[DecisionCallback] = (),
    *,
    input_statistics: InputStatistics | None = None,
) -> Iterator[Decision]:
    """Feed `recorded_frames` to `detector`, and yield a decision for each updated status.

    `on_frame` is called for every frame, with the newest statuses. The `on_decision` callbacks are
    called only for frames whose result has statuses. `input_statistics` accumulates every result.
    """
    newest_statuses: Sequence[Status] = ()
    for recorded_frame in recorded_frames:
        frame = recorded_frame.frame
        result = detector.process_input(recorded_frame.to_sensor_input())
        if input_statistics is not None:
            input_statistics.add_result(result)
        if result.statuses is not None:
            newest_statuses = result.statuses
            for callback in on_decision:
                callback(frame, result)
            for status in result.statuses:
                # A track that was not due repeats its previous status, which has an older stamp.
                if status.stamp == frame.stamp:
                    yield Decision(recorded_frame.frame_index, status)
        if on_frame is not None:
            on_frame(frame, newest_statuses)


class TrackingReplay:
    """Runs the detector's input and tracking stages without its cues.

    Tracks persist between calls. `counters` is the sum of the input counters of all frames so far.
    """

    def __init__(self, settings: Settings) -> None:
        self.synchronizer = InputSynchronizer()
        self.pipeline = TrackingPipeline(settings)
        self.counters = Counter[str]()
        self.detection_skew_s = 0.0

    def track_frame(
        self, recorded_frame: RecordedFrame, idle_generations: frozenset[int] = frozenset()
    ) -> TrackedFrame | None:
        """Update the tracks and `self.counters`, and return the frame with its tracks.

        Return `None` if the frame's stamp is out of order. Head motion estimation may be skipped
        for the tracks whose `generation` id is in `idle_generations`.
        """
        synchronized_input = self.synchronizer.synchronize(recorded_frame.to_sensor_input())
        result = self.pipeline.update_tracks(synchronized_input, idle_generations=idle_generations)
        self.counters.update(result.counters)
        self.detection_skew_s = synchronized_input.detection_skew_s
        return result.tracked_frame

    def track_frames(
        self, recorded_frames: Iterable[RecordedFrame]
    ) -> Iterator[tuple[int, TrackedFrame]]:
        """Yield the frame index and the tracks of each frame, skipping out-of-order frames."""
        for recorded_frame in recorded_frames:
            tracked_frame = self.track_frame(recorded_frame)
            if tracked_frame is not None:
                yield recorded_frame.frame_index, tracked_frame
