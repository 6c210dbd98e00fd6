"""Soak-test the live node with malformed images, input gaps and time jumps."""

import itertools
import signal
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from sensor_msgs.msg import Image
from tqdm import tqdm

from vad_ros.benchmarks.soak_monitor import SoakMonitor
from vad_ros.benchmarks.synthetic_scenes import generate_visitor_scene
from vad_ros.core import SECOND, VadError
from vad_ros.nodes.harness.player import MESSAGE_FACTORY, Player, run_private_node
from vad_ros.nodes.ros_utils import create_image_message
from vad_ros.recordings.recording import RecordedFrame
from vad_ros.turns.events import EventType


class _TimeFault(NamedTuple):
    pause_s: float  # Wall time during which nothing is published.
    stamp_jump_ns: int


_FRAME_RATE_HZ = 30
_FRAMES_PER_VISITOR = 1.5 * _FRAME_RATE_HZ
_MEMORY_SAMPLE_INTERVAL_FRAMES = _FRAME_RATE_HZ // 2
_TIME_FAULT_INTERVAL_FRAMES = 7 * _FRAME_RATE_HZ
_TIME_FAULTS = (
    _TimeFault(pause_s=1.2, stamp_jump_ns=0),
    _TimeFault(pause_s=0, stamp_jump_ns=-20 * SECOND),
    _TimeFault(pause_s=0, stamp_jump_ns=60 * SECOND),
)
_MALFORMED_IMAGE_PROBABILITY = 0.02
_IMAGE_FAULTS = ('truncated', 'unknown_encoding', 'oversized', 'empty')
_SHUTDOWN_TIMEOUT_S = 15
_DRAIN_DURATION_S = 0.5  # Time to receive the events that the node publishes as it exits.


def soak_node(
    face_frames: Sequence[RecordedFrame], duration_s: int, parameters: Mapping[str, Any]
) -> dict[str, Any]:
    """Feed a new node faulty input for `duration_s`, stop it, and return a summary table row.

    The stream shows arriving and leaving copies of `face_frames`, a short video of one face, with
    pauses, stamp jumps and malformed images. `parameters` are the ROS parameters of the node. The
    row has the node's event counts and memory growth.
    """
    rng = np.random.default_rng(0)
    frame_count = duration_s * _FRAME_RATE_HZ
    time_faults = itertools.cycle(_TIME_FAULTS)
    with run_private_node(parameters) as (player, process):
        monitor = SoakMonitor(process.pid)
        player.on_event = lambda event: monitor.record_event(event.person_id, EventType(event.kind))
        scene = generate_visitor_scene(
            face_frames,
            frame_rate_hz=_FRAME_RATE_HZ,
            frames_per_visitor=_FRAMES_PER_VISITOR,
            counters=monitor.counters,
        )
        recorded_frames = itertools.islice(scene, frame_count)
        stamp_offset_ns = time.time_ns()
        start_time_s = time.monotonic()
        for recorded_frame in tqdm(recorded_frames, 'Node', frame_count, disable=None):
            frame_index = recorded_frame.frame_index
            if (frame_index + 1) % _TIME_FAULT_INTERVAL_FRAMES == 0:
                time_fault = next(time_faults)
                start_time_s += time_fault.pause_s  # Delays this frame and all later ones.
                stamp_offset_ns += time_fault.stamp_jump_ns
            player.spin_for_duration(
                start_time_s + recorded_frame.frame.stamp / SECOND - time.monotonic()
            )
            _publish_frame_or_fault(player, recorded_frame, stamp_offset_ns, rng)
            if process.poll() is not None:
                raise VadError(f'the node exited unexpectedly after {frame_index} frames')
            if frame_index % _MEMORY_SAMPLE_INTERVAL_FRAMES == 0:
                monitor.sample_memory()
        process.send_signal(signal.SIGINT)
        player.spin_until(lambda: process.poll() is not None, _SHUTDOWN_TIMEOUT_S)
        player.spin_for_duration(_DRAIN_DURATION_S)
    if process.returncode:
        raise VadError(f'the node exited with status {process.returncode} after SIGINT')
    return {'part': 'live node', **monitor.build_summary()}


def _publish_frame_or_fault(
    player: Player, recorded_frame: RecordedFrame, stamp_offset_ns: int, rng: np.random.Generator
) -> None:
    """Publish the frame with its detections or, at random, only a malformed image."""
    if rng.random() < _MALFORMED_IMAGE_PROBABILITY:
        fault = _IMAGE_FAULTS[rng.integers(len(_IMAGE_FAULTS))]
        frame = recorded_frame.frame
        image = _create_malformed_image(frame.pixels, frame.stamp + stamp_offset_ns, fault)
        player.image_publisher.publish(image)
    else:
        player.publish_frame(recorded_frame, stamp_offset_ns)


def _create_malformed_image(pixels: np.ndarray, stamp: int, fault: str) -> Image:
    """Return an image message with `fault`, which is one of `_IMAGE_FAULTS`."""
    image = create_image_message(pixels, MESSAGE_FACTORY.create_header(stamp))
    if fault == 'truncated':
        image.data = image.data[: len(image.data) // 2]
    elif fault == 'unknown_encoding':
        image.encoding = 'mystery'
    elif fault == 'oversized':
        image.width = 100_000
        image.height = 100_000
    else:  # 'empty'
        image = Image(header=image.header)
    return image
