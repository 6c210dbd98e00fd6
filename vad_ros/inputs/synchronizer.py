"""Matches detections, audio and depth images to camera frames by stamp."""

from collections import Counter, deque
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from types import MappingProxyType
from typing import NamedTuple

from vad_ros.core.audio import Audio, Sound
from vad_ros.core.boxes import Detection, Detections, check_detection_count
from vad_ros.core.camera import Camera, Depth
from vad_ros.core.frames import Frame
from vad_ros.core.time import MILLISECOND, SECOND
from vad_ros.inputs.detections import filter_usable_detections

SAME_FRAME_TOLERANCE_NS = 2 * MILLISECOND  # Stamps this close belong to the same image.
MAX_DETECTION_SKEW_NS = 1500 * MILLISECOND  # Detections further from the frame are discarded.
_MAX_DEPTH_SKEW_NS = 250 * MILLISECOND  # Depth images further from the frame are not used.
_TIME_JUMP_THRESHOLD_NS = SECOND  # A larger difference between frames is a discontinuity.

# Each queue drops its oldest entry when it is full.
_MAX_QUEUED_DETECTION_MESSAGES = 128
_MAX_QUEUED_AUDIO_CHUNKS = 1 << 16
_MAX_QUEUED_DEPTH_IMAGES = 4


class SensorInput(NamedTuple):
    """A frame, and the messages that arrived since the previous frame, in order of arrival.

    Attributes:
        frame: The camera image.
        detections: The person or face detector's messages, each with the boxes of one image.
        audio: The chunks of microphone samples.
        depths: The depth images.
        sound: Not samples, but one enum value for this frame: whether an external voice activity
            detector (VAD) reports a voice, and whether the robot itself is speaking.
    """

    frame: Frame
    detections: Sequence[Detections] = ()
    audio: Sequence[Audio] = ()
    depths: Sequence[Depth] = ()
    sound: Sound = Sound.UNKNOWN


class Continuity(Enum):
    """How a frame relates to the previous accepted frame."""

    CONTINUOUS = auto()  # It follows normally, or there is no previous frame.
    OUT_OF_ORDER = auto()  # Its stamp is equal or slightly older, so it is rejected.
    RESTARTED = auto()  # Time jumped forward, or the image size or encoding changed.
    REWOUND = auto()  # Time jumped backward, as when a bag loops.


class StampedDetections(NamedTuple):
    """The usable detections of one message, and the stamp of the image that they describe."""

    stamp: int
    people: Sequence[Detection]


class SynchronizedInput(NamedTuple):
    """A frame and all inputs that belong to it.

    Attributes:
        frame: The camera image.
        continuity: How `frame` relates to the previous one. An OUT_OF_ORDER frame has no
            detections, audio or depth.
        detections: The messages that are due at this frame, oldest first.
        audio: All chunks since the previous accepted frame.
        sound: The state of the external voice activity and `robot_speaking` flags, not samples.
        depth: The depth image that is nearest in time, if it is near enough.
        camera: The calibration, if it is known.
        counters: Diagnostic event counts for this frame alone.
        detection_skew_s: The detection stamp minus the frame stamp of the last message that was
            too far to match, or 0 if a message has matched since.
    """

    frame: Frame
    continuity: Continuity
    detections: Sequence[StampedDetections] = ()
    audio: Sequence[Audio] = ()
    sound: Sound = Sound.UNKNOWN
    depth: Depth | None = None
    camera: Camera | None = None
    counters: Mapping[str, int] = MappingProxyType({})
    detection_skew_s: float = 0.0


class InputSynchronizer:
    """Queues each input until the frame that it belongs to, or a later one, is processed.

    Any thread may call `add_depth` and `set_camera`. Call the rest from one thread at a time.
    """

    def __init__(self) -> None:
        self._detection_queue: deque[Detections] = deque(maxlen=_MAX_QUEUED_DETECTION_MESSAGES)
        self._audio_queue: deque[Audio] = deque(maxlen=_MAX_QUEUED_AUDIO_CHUNKS)
        self._depth_images: deque[Depth] = deque(maxlen=_MAX_QUEUED_DEPTH_IMAGES)
        self._camera: Camera | None = None
        self._previous_frame: Frame | None = None
        self._min_detection_stamp: int | None = None  # Older detections are discarded.
        # Detection stamp minus frame stamp of the last unmatched message, or 0 after a match.
        self._detection_skew_s = 0.0

    def add_detections(self, detections: Detections) -> None:
        """Queue a detector message. Raise `InputError` if it has too many detections."""
        check_detection_count(detections.people)
        self._detection_queue.append(detections)

    def add_audio(self, audio: Audio) -> None:
        self._audio_queue.append(audio)

    def add_depth(self, depth: Depth) -> None:
        self._depth_images.append(depth)

    def set_camera(self, camera: Camera | None) -> None:
        self._camera = camera

    def reset(self) -> None:
        """Accept any stamp for the next frame. Queued inputs and the calibration are kept."""
        self._previous_frame = None
        self._min_detection_stamp = None

    def synchronize(self, sensor_input: SensorInput) -> SynchronizedInput:
        """Queue the messages in `sensor_input`, and return its frame with the matching inputs.

        The matching inputs are the queued detections up to this frame, all queued audio, and the
        nearest depth image. For an out-of-order frame, all of these stay queued.
        `sensor_input.sound` (the external voice activity flags) is passed through.
        """
        for message in sensor_input.detections:
            self.add_detections(message)
        self._audio_queue.extend(sensor_input.audio)
        self._depth_images.extend(sensor_input.depths)

        frame = sensor_input.frame
        counters: Counter[str] = Counter()
        continuity = self._update_continuity(frame, counters)
        detections: Sequence[StampedDetections] = ()
        audio: Sequence[Audio] = ()
        depth = None
        if continuity is not Continuity.OUT_OF_ORDER:
            detections = self._pop_due_detections(frame, counters)
            audio = tuple(self._audio_queue)
            self._audio_queue.clear()
            depth = self._find_nearest_depth(frame.stamp)
        return SynchronizedInput(
            frame=frame,
            continuity=continuity,
            detections=detections,
            audio=audio,
            sound=sensor_input.sound,
            depth=depth,
            camera=self._camera,
            counters=counters,
            detection_skew_s=self._detection_skew_s,
        )

    def _find_nearest_depth(self, stamp: int) -> Depth | None:
        """Return the depth image nearest to `stamp` within `_MAX_DEPTH_SKEW_NS`, or None."""
        # Copy first, since another thread may append during the search.
        depth_images = list(self._depth_images)
        if not depth_images:
            return None
        nearest_depth = min(depth_images, key=lambda depth: abs(depth.stamp - stamp))
        if abs(nearest_depth.stamp - stamp) > _MAX_DEPTH_SKEW_NS:
            return None
        return nearest_depth

    def _update_continuity(self, frame: Frame, counters: Counter[str]) -> Continuity:
        """Return how `frame` follows the previous frame, and store it unless it is OUT_OF_ORDER.

        Time jumps and out-of-order frames are added to the diagnostic `counters`. A discontinuity
        also updates `_min_detection_stamp`, below which detections are discarded.
        """
        previous_frame = self._previous_frame
        if previous_frame is None:
            continuity = Continuity.CONTINUOUS
        elif abs(frame.stamp - previous_frame.stamp) > _TIME_JUMP_THRESHOLD_NS:
            counters['time_jumps'] += 1
            self._min_detection_stamp = None
            is_forward = frame.stamp > previous_frame.stamp
            continuity = Continuity.RESTARTED if is_forward else Continuity.REWOUND
        elif frame.stamp <= previous_frame.stamp:
            counters['images_out_of_order'] += 1
            return Continuity.OUT_OF_ORDER
        elif not _has_same_format(frame, previous_frame):
            # Boxes from the earlier images may be in other pixel coordinates.
            self._min_detection_stamp = previous_frame.stamp + 1
            continuity = Continuity.RESTARTED
        else:
            continuity = Continuity.CONTINUOUS
        self._previous_frame = frame
        return continuity

    def _pop_due_detections(self, frame: Frame, counters: Counter[str]) -> list[StampedDetections]:
        """Dequeue and return the detection messages for `frame` and earlier images, oldest first.

        Messages more than `MAX_DETECTION_SKEW_NS` from the frame or older than
        `_min_detection_stamp` are discarded, as are unusable boxes. Other messages for later images
        stay queued. The outcomes are added to the diagnostic `counters`.
        """
        due_messages = []
        for _ in range(len(self._detection_queue)):
            message = self._detection_queue.popleft()
            stamp = frame.stamp if message.stamp is None else message.stamp
            skew_ns = stamp - frame.stamp
            if abs(skew_ns) > MAX_DETECTION_SKEW_NS:
                counters['detections_unmatched'] += 1
                self._detection_skew_s = skew_ns / SECOND
            elif skew_ns > SAME_FRAME_TOLERANCE_NS:
                self._detection_queue.append(message)
            elif self._min_detection_stamp is not None and stamp < self._min_detection_stamp:
                counters['detections_superseded'] += 1
            else:
                counters['detections_matched'] += 1
                self._detection_skew_s = 0.0
                usable_detections = filter_usable_detections(message.people, frame.bounds, counters)
                due_messages.append(StampedDetections(stamp, usable_detections))
        due_messages.sort(key=lambda due_message: due_message.stamp)
        if due_messages:
            self._min_detection_stamp = due_messages[-1].stamp
        return due_messages


def _has_same_format(frame: Frame, other_frame: Frame) -> bool:
    """Return whether two frames have the same size and encoding."""
    return frame.pixels.shape == other_frame.pixels.shape and frame.encoding == other_frame.encoding
