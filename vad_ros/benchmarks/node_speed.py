"""Measure the CPU, latency and memory of the live node, which is fed over DDS in real time."""

import itertools
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray

from vad_ros.benchmarks.synthetic_scenes import generate_crowd_scene
from vad_ros.core import SECOND, Reason, VadError, get_stamp
from vad_ros.nodes.harness.node_process import create_unique_namespace, run_node_process
from vad_ros.nodes.harness.player import Player, run_private_node
from vad_ros.recordings.recording import RecordedFrame


class _NodeLoad(NamedTuple):
    person_count: int
    are_mouths_covered: bool = False


_LOADS = (
    _NodeLoad(0),
    _NodeLoad(1),
    _NodeLoad(4),
    _NodeLoad(4, are_mouths_covered=True),
    _NodeLoad(16),
    _NodeLoad(16, are_mouths_covered=True),
)
_FRAME_RATE_HZ = 30
_WARM_UP_FRAMES = 2 * _FRAME_RATE_HZ  # Excluded from the CPU and round-trip measurements.
_FINAL_DIAGNOSTICS_WAIT_S = 1.3  # Longer than the diagnostics period.
_IDLE_NODE_START_TIMEOUT_S = 60


class _OutputRecorder:
    """Records a node's round-trip latencies, load shedding and newest diagnostic values."""

    def __init__(self, player: Player) -> None:
        """Record the statuses that `player` receives, and subscribe to `/diagnostics`.

        The caller adds an entry to `send_times_s` for each image that is to be measured.
        """
        self.send_times_s: dict[int | None, float] = {}  # Monotonic time, by image stamp.
        self.latencies_ms: list[float] = []
        self.diagnostic_values: dict[str, str] = {}
        self._namespace = player.get_namespace()
        self._status_count = 0
        self._overload_status_count = 0
        player.on_status = self._record_statuses
        player.create_subscription(DiagnosticArray, '/diagnostics', self._record_diagnostics, 10)

    @property
    def shed_fraction(self) -> float:
        """The fraction of per-person statuses with the reason OVERLOAD, or 0 without statuses."""
        return self._overload_status_count / max(self._status_count, 1)

    def _record_statuses(self, message: Any) -> None:
        """Record a status array's round-trip latency, and count its overloaded statuses.

        An array whose stamp is not in `send_times_s`, as during the warm-up, is ignored.
        """
        send_time_s = self.send_times_s.get(get_stamp(message))
        if send_time_s is None:
            return
        self.latencies_ms.append(1000 * (time.monotonic() - send_time_s))
        reasons = [status.reason for status in message.statuses]
        self._status_count += len(reasons)
        self._overload_status_count += reasons.count(Reason.OVERLOAD.value)

    def _record_diagnostics(self, message: Any) -> None:
        """Update `diagnostic_values` from the node under test, and ignore other nodes."""
        for status in message.status:
            if status.name.startswith(self._namespace):
                self.diagnostic_values.update({pair.key: pair.value for pair in status.values})


def benchmark_node(
    face_frames: Sequence[RecordedFrame], parameters: Mapping[str, Any], duration_s: int
) -> list[dict[str, Any]]:
    """Return a table row of CPU, latency and memory for each load (person count and occlusion).

    Each load runs a new node with the ROS `parameters` for `duration_s`, on tiled copies of
    `face_frames`, a short video of one face. A round trip lasts from before an image message is
    built until its status array is received.
    """
    return [_measure_load(face_frames, parameters, duration_s, load) for load in _LOADS]


def _measure_load(
    face_frames: Sequence[RecordedFrame],
    parameters: Mapping[str, Any],
    duration_s: int,
    load: _NodeLoad,
) -> dict[str, Any]:
    """Stream a synthetic scene to a new node, and return a row of its CPU, latency and memory.

    The scene tiles `face_frames`, a short video of one face, as `load` specifies. The load without
    people also measures a subscriber that only discards its input, as a baseline. A cell that does
    not apply is an empty string.
    """
    frame_count = _WARM_UP_FRAMES + duration_s * _FRAME_RATE_HZ
    scene = generate_crowd_scene(
        face_frames,
        '720p',
        load.person_count,
        frame_rate_hz=_FRAME_RATE_HZ,
        are_mouths_covered=load.are_mouths_covered,
    )
    recorded_frames = list(itertools.islice(scene, frame_count))
    launch_time_s = time.monotonic()
    with run_private_node(parameters) as (player, process):
        startup_duration_s = time.monotonic() - launch_time_s
        recorder = _OutputRecorder(player)
        cpu_cores = _play_and_measure_cpu(
            player, recorded_frames, process.pid, recorder.send_times_s
        )
        player.spin_for_duration(_FINAL_DIAGNOSTICS_WAIT_S)
        peak_memory_mb = _read_peak_memory_mb(process.pid)
        received_image_count = int(recorder.diagnostic_values['images_total'])
        dropped_image_count = int(recorder.diagnostic_values['images_dropped_total'])
        idle_cores = (
            _measure_idle_subscriber_cores(recorded_frames) if load.person_count == 0 else ''
        )
        latencies_ms = recorder.latencies_ms
        return {
            'people': load.person_count,
            'mouths': 'covered' if load.are_mouths_covered else 'seen',
            'cores': cpu_cores,
            'idle_subscriber_cores': idle_cores,
            # Images that never arrived, plus those that the node received and then dropped.
            'frames_lost': frame_count - received_image_count + dropped_image_count,
            'share_shed': recorder.shed_fraction,
            'p99_in_node_ms': int(recorder.diagnostic_values['latency_p99_ms']),
            'p99_round_trip_ms': float(np.percentile(latencies_ms, 99)) if latencies_ms else '',
            'start_s': startup_duration_s,
            'peak_mb': peak_memory_mb,
        }


def _measure_idle_subscriber_cores(recorded_frames: Sequence[RecordedFrame]) -> float:
    """Return the CPU cores that a subscriber uses to receive and discard `recorded_frames`."""
    player = Player(create_unique_namespace())
    namespace = player.get_namespace()
    with run_node_process(namespace, {}, module='vad_ros.benchmarks.idle_node') as process:
        is_subscribed = player.spin_until(
            lambda: player.image_publisher.get_subscription_count() > 0, _IDLE_NODE_START_TIMEOUT_S
        )
        if not is_subscribed:
            raise VadError(
                f'the idle subscriber did not start within {_IDLE_NODE_START_TIMEOUT_S} s'
            )
        return _play_and_measure_cpu(player, recorded_frames, process.pid, {})


def _play_and_measure_cpu(
    player: Player,
    recorded_frames: Sequence[RecordedFrame],
    pid: int,
    send_times_s: dict[int | None, float],
) -> float:
    """Publish in real time, and return the mean CPU cores that `pid` used after the warm-up.

    This adds the monotonic send time of each frame after the warm-up to `send_times_s`, by stamp.
    """
    stamp_offset_ns = time.time_ns()
    start_time_s = time.monotonic()
    # Both are set at the first frame after the warm-up.
    cpu_time_at_warm_up_end_s = 0.0
    warm_up_end_time_s = 0.0
    for recorded_frame in recorded_frames:
        stamp = recorded_frame.frame.stamp
        player.spin_for_duration(start_time_s + stamp / SECOND - time.monotonic())
        if recorded_frame.frame_index == _WARM_UP_FRAMES:
            cpu_time_at_warm_up_end_s = _read_cpu_time_s(pid)
            warm_up_end_time_s = time.monotonic()
        if recorded_frame.frame_index >= _WARM_UP_FRAMES:
            send_times_s[stamp + stamp_offset_ns] = time.monotonic()
        player.publish_frame(recorded_frame, stamp_offset_ns)
    return (_read_cpu_time_s(pid) - cpu_time_at_warm_up_end_s) / (
        time.monotonic() - warm_up_end_time_s
    )


def _read_cpu_time_s(pid: int) -> float:
    """Return the total CPU time of the live threads of process `pid`.

    The first field of `schedstat` is a thread's CPU time in nanoseconds.
    """
    thread_times_ns = [
        int((thread_directory / 'schedstat').read_text().split()[0])
        for thread_directory in Path(f'/proc/{pid}/task').iterdir()
    ]
    return sum(thread_times_ns) / SECOND


def _read_peak_memory_mb(pid: int) -> float:
    """Return the peak resident set size of process `pid`."""
    process_status = Path(f'/proc/{pid}/status').read_text()
    peak_kib = int(process_status.partition('VmHWM:')[2].split()[0])
    return peak_kib * 1024 / 1e6
