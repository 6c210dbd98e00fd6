"""The interface that videos and bags share."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vad_ros.core import SECOND, Detections, Frame, InputError
from vad_ros.core.audio import Audio, Sound
from vad_ros.core.camera import Depth
from vad_ros.inputs.synchronizer import SensorInput
from vad_ros.recordings.labels.annotations import Annotations

_GAP_THRESHOLD_PERIODS = 1.75  # A longer interval between two stamps means that frames were lost.
_MAX_STAMP_JITTER_S = 1  # A longer step backwards is a time jump, and not stamp jitter.


def estimate_frame_rate(stamps: np.ndarray) -> float:
    """Return the mean frame rate in Hz, or 0 if the nanosecond `stamps` never increase.

    Intervals of `_GAP_THRESHOLD_PERIODS` times the median or more are excluded as lost frames.
    """
    intervals_ns = np.diff(stamps)
    intervals_ns = intervals_ns[intervals_ns > 0]
    if not len(intervals_ns):
        return 0.0
    is_regular = intervals_ns < _GAP_THRESHOLD_PERIODS * np.median(intervals_ns)
    return SECOND / float(intervals_ns[is_regular].mean())


class RecordedFrame(NamedTuple):
    """A frame of a recording, with the other inputs that arrived since the previous frame.

    Attributes:
        frame_index: The index of the frame in its recording, from 0.
        frame: The decoded image.
        detections: The newest detection message, if any arrived.
        earlier_detections: The detection messages that arrived before `detections`, oldest first.
        receive_time_s: When a bag recorded the image, relative to the first frame's stamp. None
            for a video.
        sound: The state of the external voice activity and `robot_speaking` flags.
        audio: The audio chunks, oldest first.
        depths: The depth images, oldest first.
    """

    frame_index: int
    frame: Frame
    detections: Detections | None = None
    earlier_detections: tuple[Detections, ...] = ()
    receive_time_s: float | None = None
    sound: Sound = Sound.UNKNOWN
    audio: Sequence[Audio] = ()
    depths: Sequence[Depth] = ()

    @property
    def all_detections(self) -> tuple[Detections, ...]:
        """Every detection message since the previous frame, oldest first."""
        if self.detections is None:
            return self.earlier_detections
        return (*self.earlier_detections, self.detections)

    def to_sensor_input(self) -> SensorInput:
        """Return the image and the inputs that arrived with it, for the speaker detector.

        `audio` is chunks of microphone samples. `sound` has no samples: it is an enum that says
        whether an external voice activity detector reports a voice, and whether the robot speaks.
        """
        return SensorInput(
            frame=self.frame,
            detections=self.all_detections,
            audio=self.audio,
            depths=self.depths,
            sound=self.sound,
        )


class Timeline:
    """The frame stamps and the image size of a recording.

    Attributes:
        path: The file or directory of the recording.
        width: The image width in pixels.
        height: The image height in pixels.
        frame_rate: The mean frame rate in Hz, excluding gaps.
        frame_count: The number of frames, including those that cannot be decoded.
        stamps: The stamp of each frame: int64, of shape (frame_count,).
        origin_stamp: The stamp of the first frame.
    """

    path: Path
    width: int
    height: int
    frame_rate: float
    frame_count: int
    stamps: np.ndarray
    origin_stamp = 0

    def get_frame_times_s(self) -> np.ndarray:
        """Return the non-decreasing time of each frame, relative to the first frame.

        Raises:
            InputError: The stamps jump backwards, so a time does not identify one frame.
        """
        monotonic_stamps = np.maximum.accumulate(self.stamps)
        backward_steps_ns = monotonic_stamps - self.stamps
        jump_indices = np.flatnonzero(backward_steps_ns > _MAX_STAMP_JITTER_S * SECOND)
        if len(jump_indices):
            raise InputError(
                f'time runs backwards at frame {jump_indices[0]} of {self.path}, so a time does '
                'not identify one frame; split the recording there, or label it by frame index'
            )
        return np.asarray((monotonic_stamps - self.origin_stamp) / SECOND)

    def find_gaps(self) -> list[dict[str, Any]]:
        """Describe each interval in which frames are missing or time jumps backwards.

        The keys are `after_frame` (the index of the frame before the gap), `time` (its seconds from
        the first frame), `seconds` (the step to the next frame, negative for a backward jump) and
        `frames_lost`.
        """
        intervals_s = np.diff(self.stamps) / SECOND
        has_lost_frames = intervals_s * self.frame_rate > _GAP_THRESHOLD_PERIODS
        is_backward_jump = intervals_s < -_MAX_STAMP_JITTER_S
        gaps = []
        for frame_index in np.flatnonzero(has_lost_frames | is_backward_jump).tolist():
            start_s = float(self.stamps[frame_index] - self.origin_stamp) / SECOND
            period_count = round(intervals_s[frame_index] * self.frame_rate)
            gaps.append(
                {
                    'after_frame': frame_index,
                    'time': round(start_s, 3),
                    'seconds': round(float(intervals_s[frame_index]), 3),
                    'frames_lost': max(period_count - 1, 0),
                }
            )
        return gaps


class Recording(Timeline, ABC):
    """A video or a bag. Iteration yields its frames in order, decoding one at a time.

    Attributes:
        counters: The diagnostic counters of the latest pass, such as `images_invalid`.
        counter_details: The latest explanation given for each counter.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.counters: Counter[str] = Counter()
        self.counter_details: dict[str, str] = {}

    def increment_counter(self, name: str, amount: int = 1, *, detail: str = '') -> None:
        """Add `amount` to diagnostic counter `name`, and store `detail` as the latest cause."""
        self.counters[name] += amount
        self.counter_details[name] = detail

    @abstractmethod
    def read_frames(self, frame_indices: Container[int] | None = None) -> Iterator[RecordedFrame]:
        """Yield all frames, or only those in `frame_indices`, without detections."""

    def __iter__(self) -> Iterator[Frame]:
        return (recorded_frame.frame for recorded_frame in self.read_frames())


def read_annotated_frames(
    recording: Recording, annotations: Annotations | None
) -> Iterator[RecordedFrame]:
    """Yield the frames of `recording` with the boxes of `annotations` as their only detections.

    `detections` is None for a frame without boxes, and for every frame if `annotations` is None.
    """
    for recorded_frame in recording.read_frames():
        detections = None
        if annotations is not None:
            stamp = recorded_frame.frame.stamp
            detections = annotations.get_detections(recorded_frame.frame_index, stamp)
        yield recorded_frame._replace(detections=detections, earlier_detections=())
