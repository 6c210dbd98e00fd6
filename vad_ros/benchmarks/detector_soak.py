"""Soak-test the in-process detector while people arrive and leave."""

import itertools
from collections.abc import Sequence
from typing import Any

from tqdm import tqdm

from vad_ros.benchmarks.soak_monitor import SoakMonitor
from vad_ros.benchmarks.synthetic_scenes import generate_visitor_scene
from vad_ros.core import Detections, Frame, Settings, Status
from vad_ros.detector import SpeakingDetector
from vad_ros.inputs.synchronizer import SensorInput
from vad_ros.recordings.recording import RecordedFrame
from vad_ros.turns.events import find_turn_events

_FRAME_RATE_HZ = 60
_REWIND_INTERVAL_FRAMES = 50_000  # Stream time jumps back to 0 this often.
_MEMORY_SAMPLE_COUNT = 200


def soak_detector(
    settings: Settings, face_frames: Sequence[RecordedFrame], frame_count: int, person_count: int
) -> dict[str, Any]:
    """Run the detector on a long synthetic stream, and return its event counts and memory growth.

    Over `frame_count` frames, `person_count` people arrive and leave. Each is a copy of
    `face_frames`, a short video of one face. The result is a table row, keyed by column title.
    """
    monitor = SoakMonitor()
    scene = generate_visitor_scene(
        face_frames,
        frame_rate_hz=_FRAME_RATE_HZ,
        frames_per_visitor=frame_count / person_count,
        counters=monitor.counters,
    )
    recorded_frames = itertools.islice(scene, frame_count)
    memory_interval_frames = max(frame_count // _MEMORY_SAMPLE_COUNT, 1)
    origin_stamp = 0
    newest_statuses: Sequence[Status] = ()
    with SpeakingDetector(settings) as detector:
        for recorded_frame in tqdm(recorded_frames, 'Detector', frame_count, disable=None):
            if recorded_frame.frame_index % _REWIND_INTERVAL_FRAMES == 0:
                origin_stamp = recorded_frame.frame.stamp  # Simulates a clock reset to 0.
            result = detector.process_input(_create_sensor_input(recorded_frame, origin_stamp))
            if result.statuses is not None:
                newest_statuses = result.statuses
            for event in result.events:
                monitor.record_event(event.person_id, event.event_type)
            if recorded_frame.frame_index % memory_interval_frames == 0:
                monitor.sample_memory()
    # Comparing with no statuses yields an end event for each person who is still speaking.
    for event in find_turn_events(newest_statuses, ()):
        monitor.record_event(event.person_id, event.event_type)
    return {'part': 'detector', **monitor.build_summary()}


def _create_sensor_input(recorded_frame: RecordedFrame, origin_stamp: int) -> SensorInput:
    """Return the frame and its detections, stamped relative to `origin_stamp`."""
    stamp = recorded_frame.frame.stamp - origin_stamp
    frame = Frame(stamp, recorded_frame.frame.pixels)
    if recorded_frame.detections is None:
        return SensorInput(frame)
    return SensorInput(frame, [Detections(stamp, recorded_frame.detections.people)])
