"""The worker owns the detector, and the rest of the node never waits for it."""

import itertools
import os
import queue
import signal
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from clips import create_detector, get_face_box
from node_harness import CAMERA_INFO, NO_SHEDDING_PARAMETERS, STAMP_OFFSET_NS, TIMEOUT_S

from vad_ros import Box, Detection, Detections
from vad_ros.core import MILLISECOND
from vad_ros.core.camera import Camera, Depth
from vad_ros.nodes.harness.player import MESSAGE_FACTORY
from vad_ros.nodes.ros_utils import create_image_message
from vad_ros.nodes.runtime.heartbeat import Heartbeat
from vad_ros.nodes.runtime.worker import Worker
from vad_ros.nodes.settings import NodeSettings


@pytest.fixture
def start_faulty_node(harness, monkeypatch):
    """Starts faulty_node.py in `harness`, given the fault's name and the node's parameters."""

    def start_node(fault, **parameters):
        monkeypatch.setenv('FAULT', fault)
        monkeypatch.setenv('PYTHONPATH', os.environ.get('PYTHONPATH', ''))
        monkeypatch.setenv('PYTHONPATH', str(Path(__file__).parent), prepend=os.pathsep)
        harness.start_node('faulty_node', **parameters)

    return start_node


def assert_clean_exit_on_sigint(harness):
    harness.process.send_signal(signal.SIGINT)
    harness.wait_until(lambda: harness.has_node_exited() and not harness.status_arrays[-1].statuses)
    assert harness.process.returncode == 0
    assert 'Traceback' not in harness.read_log()


def tile_into_crowd(recorded_frame):
    """Return 4 x 4 copies of the frame. The first has the tallest box, with id 'near'."""
    face = get_face_box(recorded_frame)
    bounds = recorded_frame.frame.bounds
    people = [Detection(Box.from_center(face.x, face.y, face.width, 1.5 * face.height), 'near')]
    for tile_index in range(1, 16):
        row, column = divmod(tile_index, 4)
        box = face.translate(bounds.width * column, bounds.height * row)
        people.append(Detection(box, f'p{tile_index}'))
    frame = replace(recorded_frame.frame, pixels=np.tile(recorded_frame.frame.pixels, (4, 4, 1)))
    return recorded_frame._replace(frame=frame, detections=Detections(frame.stamp, people))


class ThreadRecordingProxy:
    """Forwards to `target`, and records the names of the threads that access it."""

    def __init__(self, target):
        self.thread_names = set()
        self._target = target

    def __getattr__(self, name):
        self.thread_names.add(threading.current_thread().name)
        return getattr(self._target, name)


def test_depth_and_calibration_reach_the_detector_only_on_the_worker_thread(talking_clip):
    first_frame = talking_clip[0]
    stamp = STAMP_OFFSET_NS
    updates = queue.SimpleQueue()
    with create_detector() as detector:
        proxy = ThreadRecordingProxy(detector)
        worker = Worker(
            proxy,
            detector.get_diagnostics(),
            NodeSettings(**NO_SHEDDING_PARAMETERS),
            Heartbeat(publish=updates.put, visualize=lambda _: None),
        )
        worker.queue_camera(Camera.from_info(CAMERA_INFO))
        worker.queue_depth(Depth(stamp, np.full((36, 44), 2, np.float32)))
        with worker.input_queue.lock_messages() as messages:
            people = first_frame.detections.people
            messages.add_detections(MESSAGE_FACTORY.create_detection_array(stamp, people))
        header = MESSAGE_FACTORY.create_header(stamp)
        worker.input_queue.add_image(create_image_message(first_frame.frame.pixels, header), stamp)
        worker.start()
        (status,) = updates.get(timeout=TIMEOUT_S).statuses
        worker.run_heartbeat()
        worker.stop()
        worker.thread.join(TIMEOUT_S)
    assert status.distance * status.direction[2] == pytest.approx(2)
    assert status.direction[0] < 0  # The face is left of the principal point.
    assert proxy.thread_names == {'inference'}


def test_overload_drops_images_and_sheds_distant_people_with_a_diagnostic(
    harness, start_faulty_node, talking_clip
):
    def get_shed_ids():
        return {status.person_id for status in harness.statuses if status.reason == 'overload'}

    start_faulty_node('slow', cues='mouth', max_latency=0.3)
    harness.play_in_real_time(
        talking_clip,
        lambda recorded_frame: harness.send_frame(tile_into_crowd(recorded_frame)),
        stop_condition=lambda: get_shed_ids() and harness.has_diagnostic('Overloaded: dropped'),
    )
    assert 'near' not in get_shed_ids()


def test_inference_error_is_reported_and_later_frames_are_processed(
    harness, start_faulty_node, model_with_svm_weight, talking_clip
):
    start_faulty_node('failing', cues='body', model=model_with_svm_weight)
    harness.play_recording(talking_clip[:50])
    outcomes = ['predicted' if status.cues else status.reason for status in harness.statuses]
    phases = [outcome for outcome, _ in itertools.groupby(outcomes)]
    assert phases == ['starting', 'predicted', 'error', 'starting', 'predicted']
    harness.wait_until(lambda: harness.has_diagnostic('MemoryError: out of GPU memory'))


def test_statuses_continue_with_a_diagnostic_while_the_backbone_is_stalled(
    harness, start_faulty_node, model_with_svm_weight, talking_clip
):
    start_faulty_node('stalled', cues='body', model=model_with_svm_weight, max_latency=1.0)
    harness.play_recording(talking_clip)
    assert harness.statuses[-1].cues == ['body']
    after_clip_offset_ns = STAMP_OFFSET_NS + 4100 * MILLISECOND
    harness.play_in_real_time(
        talking_clip,
        lambda recorded_frame: harness.publish_frame(recorded_frame, after_clip_offset_ns),
        stop_condition=lambda: harness.has_diagnostic('stalled'),
    )
    assert_clean_exit_on_sigint(harness)


def test_heartbeat_and_lifecycle_continue_while_the_detector_is_blocked(
    harness, start_faulty_node, talking_clip
):
    # The paper preset calls the backbone on the worker thread.
    start_faulty_node('stalled', preset='paper', input_timeout=0.5)
    harness.play_in_real_time(
        talking_clip, harness.send_frame, stop_condition=lambda: harness.has_diagnostic('stalled')
    )
    assert harness.trigger_transition('deactivate')
    assert harness.trigger_transition('activate')
    harness.wait_for_heartbeats(4)
    assert_clean_exit_on_sigint(harness)


def test_heartbeat_continues_while_an_image_waits_for_detections(harness, talking_clip):
    harness.start_node(detection_wait=10.0)
    harness.play_recording(talking_clip[:9])
    harness.send_image(talking_clip[10])
    harness.wait_for_heartbeats(4)
    waiting_stamp = STAMP_OFFSET_NS + talking_clip[10].frame.stamp
    assert not harness.has_decision(waiting_stamp, waiting_stamp)
    assert_clean_exit_on_sigint(harness)
