"""The detector's results, settings, resets and resources."""

import gc
import threading
import time
import weakref
from collections import Counter
from dataclasses import replace

import pytest
from clips import collect_results, compute_state_fraction, create_detector

from vad_ros import State, VadError
from vad_ros.cues.body.backends import BACKBONE_FILENAME, OnnxBackend
from vad_ros.evaluation.replay import replay_recording
from vad_ros.model.bundle import get_default_model_directory
from vad_ros.turns.events import EventType

TIMEOUT_S = 60


def test_process_gives_the_same_statuses_as_process_input(talking_clip):
    statuses = []
    with create_detector() as detector:
        for recorded_frame in talking_clip[:70]:
            detector.add_detections(recorded_frame.detections)
            statuses.append(detector.process(recorded_frame.frame))
    assert statuses == [result.statuses for result in collect_results(talking_clip[:70])]
    decisions = [frame_statuses for frame_statuses in statuses if frame_statuses is not None]
    assert {status.state for (status,) in decisions} == set(State)


def test_each_result_keeps_the_floor_state_of_its_own_frame(talking_clip):
    results = [result for result in collect_results(talking_clip[:90]) if result.statuses]
    is_floor_held = [result.floor_state.held is not None for result in results]
    assert is_floor_held == [result.statuses[0].has_floor for result in results]
    assert set(is_floor_held) == {False, True}


def test_result_counts_only_the_inputs_of_its_own_frame(talking_clip):
    repeated_frame = talking_clip[4]._replace(detections=None)
    *results, rejected_result = collect_results([*talking_clip[:5], repeated_frame])
    for result in results:
        assert Counter(result.counters) == Counter(detections_matched=1, boxes_used=1)
    assert Counter(rejected_result.counters) == Counter(images_out_of_order=1)
    assert rejected_result.tracked_frame is None
    assert rejected_result.statuses is None


def test_interrupt_ends_the_turn_and_continued_speech_starts_another(talking_clip):
    event_types = []
    with create_detector() as detector:
        for recorded_frame in talking_clip[:100]:
            if recorded_frame.frame_index == 80:
                detector.interrupt()
            result = detector.process_input(recorded_frame.to_sensor_input())
            event_types += [event.event_type for event in result.events]
    assert event_types == [EventType.STARTED, EventType.LOST, EventType.STARTED]


def test_looped_recording_repeats_the_decisions_of_the_first_pass(talking_clip):
    with create_detector() as detector:
        first_pass = list(replay_recording(detector, talking_clip[:70]))
        assert list(replay_recording(detector, talking_clip[:70])) == first_pass


def test_only_live_settings_change_after_construction(talking_clip):
    with create_detector() as detector:
        detector.settings = replace(detector.settings, start_threshold=1.0, box_kind='person')
        assert detector.settings.box_kind == 'face'
        assert compute_state_fraction(list(replay_recording(detector, talking_clip))) == 0


def test_close_frees_the_background_thread_and_the_backend(talking_clip, model_with_svm_weight):
    initial_threads = set(threading.enumerate())
    backend = OnnxBackend(get_default_model_directory() / BACKBONE_FILENAME)
    backend_reference = weakref.ref(backend)
    detector = create_detector(
        backend=backend, cues='body', adapt=True, model=model_with_svm_weight
    )
    del backend
    assert list(replay_recording(detector, talking_clip[:30]))
    assert backend_reference() is not None
    (background_thread,) = set(threading.enumerate()) - initial_threads

    detector.close()
    background_thread.join(TIMEOUT_S)
    assert not background_thread.is_alive()
    assert backend_reference() is None
    with pytest.raises(VadError, match='closed'):
        detector.process(talking_clip[30].frame)


def test_garbage_collected_detector_leaves_no_thread(talking_clip, model_with_svm_weight):
    initial_threads = set(threading.enumerate())
    detector = create_detector(cues='body', model=model_with_svm_weight)
    assert list(replay_recording(detector, talking_clip[:15]))
    (background_thread,) = set(threading.enumerate()) - initial_threads

    del detector
    deadline_s = time.monotonic() + TIMEOUT_S
    while background_thread.is_alive() and time.monotonic() < deadline_s:
        gc.collect()
        background_thread.join(0.1)
    assert not background_thread.is_alive()
