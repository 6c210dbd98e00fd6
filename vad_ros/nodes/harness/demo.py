"""Play a recording to a real vad_node over ROS topics, and print the node's outputs."""

import itertools
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from vad_ros.core import SECOND, Detection, Detections, Reason, State, VadError, get_stamp
from vad_ros.evaluation.state_counter import StateCounter
from vad_ros.faces.detectors import FaceDetector
from vad_ros.msg import SpeakingEvent, SpeakingStatus, SpeakingStatusArray
from vad_ros.nodes.harness.player import run_private_node
from vad_ros.recordings.recording import RecordedFrame
from vad_ros.turns.events import EventType

_DETECTION_INTERVAL_NS = SECOND // 5
_PRINT_INTERVAL_S = 0.25  # In stream time, between status lines.
_DRAIN_DURATION_S = 0.4  # How long outputs are still received after the last frame.


def add_face_detections(
    recording: Iterable[RecordedFrame], face_detector: FaceDetector
) -> Iterator[RecordedFrame]:
    """Replace the recording's detections with faces at 5 Hz, as a robot's detector would send."""
    next_detection_stamp = 0
    for recorded_frame in recording:
        frame = recorded_frame.frame
        detections = None
        if frame.stamp >= next_detection_stamp:
            next_detection_stamp = frame.stamp + _DETECTION_INTERVAL_NS
            faces = [Detection(box) for box in face_detector.detect_face_boxes(frame)]
            detections = Detections(frame.stamp, faces)
        yield RecordedFrame(recorded_frame.frame_index, frame, detections)


def play_recording(recording: Iterable[RecordedFrame], parameters: Mapping[str, Any]) -> None:
    """Play `recording` in real time to a node with `parameters`, and print who speaks."""
    with run_private_node(parameters) as (player, process):
        remaining_frames = iter(recording)
        # A webcam is slow to deliver its first frame, so read that before starting the clock.
        first_frames = list(itertools.islice(remaining_frames, 1))
        stamp_offset_ns = time.time_ns()
        start_time_s = time.monotonic()
        printer = _OutputPrinter(stamp_offset_ns)
        player.on_status = printer.print_statuses
        player.on_event = printer.print_event
        for recorded_frame in itertools.chain(first_frames, remaining_frames):
            due_time_s = start_time_s + recorded_frame.frame.stamp / SECOND
            player.spin_for_duration(due_time_s - time.monotonic())
            player.publish_frame(recorded_frame, stamp_offset_ns)
            if process.poll() is not None:
                raise VadError('vad_node exited during playback')
        player.spin_for_duration(_DRAIN_DURATION_S)
    printer.print_summary()


class _OutputPrinter:
    """Prints the node's messages with their times in the recording, and counts the states."""

    def __init__(self, stamp_offset_ns: int) -> None:
        """`stamp_offset_ns` is the offset that the player added to the recording's stamps."""
        self._stamp_offset_ns = stamp_offset_ns
        self._last_print_time_s = -_PRINT_INTERVAL_S
        self._state_counter = StateCounter()

    def print_statuses(self, message: SpeakingStatusArray) -> None:
        """Count the states for the summary, and print at most one line per `_PRINT_INTERVAL_S`.

        `NO_INPUT` statuses are not counted, because they describe no frame of the recording.
        """
        if not message.statuses:
            return
        for status in message.statuses:
            reason = Reason(status.reason)
            if reason is not Reason.NO_INPUT:
                self._state_counter.add_state(status.person_id, State(status.state), reason)
        time_s = max(self._get_recording_time_s(status) for status in message.statuses)
        if time_s - self._last_print_time_s >= _PRINT_INTERVAL_S:
            self._last_print_time_s = time_s
            cells = ''.join(_format_status(status) for status in message.statuses)
            print(f'{time_s:6.2f} s  {cells.rstrip()}', flush=True)

    def print_event(self, event: SpeakingEvent) -> None:
        time_s = self._get_recording_time_s(event)
        event_name = EventType(event.kind).name.lower()
        print(f'{time_s:6.2f} s  event: {event.person_id} {event_name}', flush=True)

    def print_summary(self) -> None:
        lines = self._state_counter.format_summary_lines() or ['Nobody was found in the video.']
        print('\n'.join(lines))

    def _get_recording_time_s(self, message: Any) -> float:
        stamp = get_stamp(message) or 0
        return (stamp - self._stamp_offset_ns) / SECOND


def _format_status(status: SpeakingStatus) -> str:
    """Return the id, the state, and the reason or else the probability, padded to align."""
    detail = status.reason or f'p={status.probability:.2f}'
    return f'{status.person_id} {State(status.state).name:8} {detail:12}'
