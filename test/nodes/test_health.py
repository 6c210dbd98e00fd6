"""The health monitor, the input queue and the load shedder. These tests need no ROS."""

from dataclasses import replace

import pytest

from vad_ros import Box, Reason, State, Status
from vad_ros.core import SECOND
from vad_ros.nodes.runtime.health_monitor import HealthMonitor, TopicStatus
from vad_ros.nodes.runtime.input_queue import InputQueue
from vad_ros.nodes.runtime.load_shedder import LoadShedder
from vad_ros.nodes.settings import NodeSettings

IMAGE_TOPIC = TopicStatus('/image', publisher_count=1)
DETECTIONS_TOPIC = TopicStatus('/detections', publisher_count=1)
HEALTHY_COUNTS = {'detections': 10, 'detections_matched': 10, 'boxes': 10}


def create_report(
    counts=HEALTHY_COUNTS,
    frame_indices=range(30),
    statuses=(),
    image_topic=IMAGE_TOPIC,
    detections_topic=DETECTIONS_TOPIC,
):
    """Return the report on one second in which these frames of a 30 Hz camera arrived."""
    monitor = HealthMonitor(now_s=0)
    for frame_index in frame_indices:
        monitor.record_image(frame_index * SECOND // 30)
    for name, amount in counts.items():
        monitor.increment_counter(name, amount, detail='3.2')
    monitor.record_decision(statuses, latency_s=0.02)
    return monitor.create_report(1, image_topic, detections_topic)


def create_unknown_status(reason, duration_s):
    box = Box(0, 0, 5, 5)
    return Status('a', duration_s * SECOND, State.UNKNOWN, 0, 0, box, box, reason=reason)


def test_brief_unknown_state_is_not_diagnosed():
    report = create_report(statuses=[create_unknown_status(Reason.NO_FACE, duration_s=1)])
    assert report.diagnostics == []


def test_healthy_node_reports_values_and_no_diagnostics():
    report = create_report()
    assert report.diagnostics == []
    assert report.values['images_hz'] == '30.0'
    assert report.values['detections_matched_hz'] == '10.0'
    assert report.values['latency_median_ms'] == '20'


@pytest.mark.parametrize(
    ('scenario', 'expected_cause', 'expected_fix'),
    [
        (
            {'frame_indices': (), 'image_topic': replace(IMAGE_TOPIC, publisher_count=0)},
            'No publisher on /image',
            'image_topic',
        ),
        (
            {'frame_indices': (), 'image_topic': replace(IMAGE_TOPIC, is_reliable=False)},
            'no messages arrive',
            'fastdds',
        ),
        (
            {'counts': {}, 'detections_topic': replace(DETECTIONS_TOPIC, publisher_count=0)},
            'No publisher on /detections',
            'builtin',
        ),
        ({'counts': {'detections': 9, 'detections_unmatched': 9}}, '3.2 s apart', 'use_sim_time'),
        ({'counts': {'detections': 9, 'other_class': 9}}, 'No class matched', 'person_classes'),
        ({'counts': {'detections': 9, 'low_score': 9}}, 'scores below', 'min_score'),
        (
            {'counts': {**HEALTHY_COUNTS, 'boxes_outside': 10}},
            'outside the image',
            'detector_width',
        ),
        (
            {'frame_indices': [index for index in range(90) if index % 5 < 3]},
            '39% of frames are being lost',
            'fastdds',
        ),
        ({'statuses': [create_unknown_status(Reason.TOO_SMALL, 2)]}, 'too small', 'resolution'),
        ({'statuses': [create_unknown_status(Reason.FROZEN, 2)]}, 'frozen', 'restart the camera'),
        (
            {'statuses': [create_unknown_status(Reason.MIXED_CAMERAS, 0)]},
            'several cameras',
            'its own',
        ),
        ({'counts': {**HEALTHY_COUNTS, 'too_dark': 30}}, 'too dark', 'add light'),
    ],
)
def test_each_input_fault_is_diagnosed_with_its_cause_and_fix(
    scenario, expected_cause, expected_fix
):
    report = create_report(**scenario)
    text = ' '.join(diagnostic.message for diagnostic in report.diagnostics)
    assert expected_cause in text
    assert expected_fix in text


def test_full_input_queue_drops_the_oldest_images():
    settings = NodeSettings(detector='builtin', max_latency=60)
    queue = InputQueue(settings, HealthMonitor(now_s=0))
    for stamp in range(1000):
        queue.add_image(None, stamp)
    with queue.lock_messages() as messages:
        queued_count = len(messages.images)
    stamps = [queue.wait_for_image(settings).stamp for _ in range(queued_count)]
    assert stamps == list(range(968, 1000))
    assert queue.dropped_count == 968


def test_track_limit_converges_under_overload_and_is_lifted_afterward():
    shedder = LoadShedder(now_s=0)
    dropped_count = 0
    limits = []
    for time_s in range(1, 60):
        load_per_track = 0.15 if time_s < 30 else 0.01
        load = min(shedder.max_tracks, 16) * load_per_track
        if load > 1:
            dropped_count += 1
        shedder.record_frame(
            time_s, processing_time_s=min(load, 1), track_count=16, dropped_count=dropped_count
        )
        limits.append(shedder.max_tracks)
    assert len(set(limits[10:29])) == 1
    assert 4 <= limits[28] <= 6
    assert limits[-1] > 16


def test_shedding_needs_two_overloaded_seconds_and_ends_when_the_load_falls():
    shedder = LoadShedder(now_s=0)
    loads_and_dropped_counts = [(1, 5), (0.6, 5), (1, 9), (1, 15), (0.3, 15)]
    processed_counts = []
    for time_s, (load, dropped_count) in enumerate(loads_and_dropped_counts, start=1):
        shedder.record_frame(
            time_s, processing_time_s=load, track_count=16, dropped_count=dropped_count
        )
        processed_counts.append(min(shedder.max_tracks, 16))
    assert processed_counts == [16, 16, 16, 10, 16]
