"""The node's outputs, lifecycle and parameters."""

import csv
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from clips import add_still_photograph, get_face_box
from node_harness import CAMERA_INFO, NO_SHEDDING_PARAMETERS, STAMP_OFFSET_NS, TIMEOUT_S
from rcl_interfaces.srv import DescribeParameters, GetParameters
from sensor_msgs.msg import CompressedImage, Image
from std_msgs.msg import Bool
from vad_ros.msg import SpeakingEvent, SpeakingStatus

from vad_ros import State
from vad_ros.benchmarks.soak_monitor import SoakMonitor
from vad_ros.benchmarks.video_corruptions import rotate_camera
from vad_ros.cli.main import main
from vad_ros.core import SECOND, get_stamp
from vad_ros.nodes.settings import NodeSettings
from vad_ros.recordings.video_reader import get_demo_video_path

GUID_PREFIX_BYTES = 12  # This part of an endpoint's id identifies its DDS participant.


def run_offline(boxes_csv, output_path, settings):
    """Run `vad-ros run` on the demo video, and return the rows of its output."""
    arguments = ['run', str(get_demo_video_path()), f'--boxes={boxes_csv}']
    arguments += [f'--output={output_path}', '--box-kind=face', '--device=cpu', '--source-only']
    arguments += [f'--{name}={value}' for name, value in settings.items()]
    assert main(arguments) == 0
    with output_path.open() as output_file:
        return list(csv.DictReader(output_file))


def compute_expected_direction(face):
    """Return the unit vector to the center of `face`, for the pinhole camera `CAMERA_INFO`."""
    ray = np.linalg.solve(CAMERA_INFO.k.reshape(3, 3), [face.x, face.y, 1])
    return ray / np.linalg.norm(ray)


def count_threads(pid):
    return len(list(Path(f'/proc/{pid}/task').iterdir()))


@pytest.mark.parametrize('settings', [{}, {'cues': 'body'}, {'preset': 'paper'}])
def test_node_decisions_match_the_run_command(harness, talking_clip, boxes_csv, tmp_path, settings):
    expected_rows = run_offline(boxes_csv, tmp_path / 'out.csv', settings)
    assert len(expected_rows) >= 12
    decision_indices = {int(row['end_frame']) for row in expected_rows}

    harness.start_node(detection_wait=10.0, **settings)
    harness.wait_until(harness.has_image_subscriber)
    harness.wait_until(harness.has_detection_subscriber)
    frame_indices_by_stamp = {}
    for recorded_frame in talking_clip:
        stamp = STAMP_OFFSET_NS + recorded_frame.frame.stamp
        frame_indices_by_stamp[stamp] = recorded_frame.frame_index
        harness.send_frame(recorded_frame)
        harness.wait_for_delivery()
        if recorded_frame.frame_index in decision_indices:
            harness.wait_for_decision(stamp, stamp)

    # Heartbeats repeat statuses, so keep one for each frame.
    statuses_by_index = {
        frame_indices_by_stamp[get_stamp(status)]: status for status in harness.statuses
    }
    decisions = [
        (status.person_id, frame_index, State(status.state).name.lower())
        for frame_index, status in statuses_by_index.items()
    ]
    assert decisions == [
        (row['person'], int(row['end_frame']), row['state']) for row in expected_rows
    ]
    probabilities = [status.probability for status in statuses_by_index.values()]
    expected_probabilities = [float(row['probability']) for row in expected_rows]
    assert probabilities == pytest.approx(expected_probabilities, abs=1e-4)


def test_speaker_has_a_direction_and_the_turn_is_lost_when_input_stops(harness, talking_clip):
    debug_images = []
    harness.start_node()
    harness.create_subscription(Image, 'speaking/debug_image', debug_images.append, 1)
    harness.publish_camera_info()
    harness.wait_until(lambda: harness.count_publishers('speaking/debug_image'))
    harness.play_until_speaking(talking_clip)
    harness.wait_until(lambda: debug_images)
    harness.wait_until(lambda: harness.floor_messages[-1].person_id)
    harness.wait_until(lambda: harness.statuses[-1].direction.z)

    speaker = harness.statuses[-1]
    frames_by_stamp = {STAMP_OFFSET_NS + frame.frame.stamp: frame for frame in talking_clip}
    face = get_face_box(frames_by_stamp[get_stamp(speaker)])
    direction = [speaker.direction.x, speaker.direction.y, speaker.direction.z]
    assert direction == pytest.approx(compute_expected_direction(face), abs=0.06)
    assert (speaker.roi.x_offset, speaker.roi.height) == (face.x1, face.height)
    assert speaker.header.frame_id == 'camera_optical_frame'
    assert speaker.cues[-1] == 'mouth'
    assert harness.floor_messages[-1].person_id == 'driver'
    assert (debug_images[-1].encoding, debug_images[-1].width) == ('bgr8', 640)

    assert harness.set_node_parameter('input_timeout', 0.5).successful
    harness.wait_until(lambda: not harness.get_open_turns())
    harness.wait_until(lambda: not harness.floor_messages[-1].person_id)
    harness.wait_until(lambda: harness.statuses[-1].reason)
    assert harness.events[-1].kind == SpeakingEvent.LOST
    assert harness.floor_messages[-1].previous_holder == 'driver'
    assert harness.floor_messages[-1].release == 'lost'
    assert harness.statuses[-1].state == SpeakingStatus.UNKNOWN
    assert harness.statuses[-1].reason == 'no_input'
    harness.wait_for_heartbeats(3)


def test_transitions_are_repeatable_and_deactivation_ends_the_open_turn(harness, talking_clip):
    harness.spawn_process({**NO_SHEDDING_PARAMETERS, 'autostart': False})
    harness.wait_for_diagnostic('Not active')
    assert not harness.status_arrays
    assert not harness.trigger_transition('activate')
    for _ in range(2):
        assert harness.trigger_transition('configure')
        assert harness.trigger_transition('activate')
        harness.wait_until(harness.has_image_subscriber)
        harness.wait_until(lambda: harness.count_publishers('speaking/events'))
        harness.wait_for_heartbeats(2)
        harness.play_until_speaking(talking_clip)
        assert harness.trigger_transition('deactivate')
        harness.wait_until(lambda: not harness.get_open_turns())
        harness.wait_until(lambda: not harness.has_image_subscriber())
        assert harness.trigger_transition('activate')
        assert harness.trigger_transition('deactivate')
        assert harness.trigger_transition('cleanup')
    assert harness.trigger_transition('shutdown')


@pytest.mark.parametrize('signal_number', [signal.SIGINT, signal.SIGHUP])
@pytest.mark.usefixtures('default_sighup_handler')
def test_repeated_signals_end_the_open_turn_and_exit_cleanly(harness, talking_clip, signal_number):
    harness.start_node()
    harness.play_until_speaking(talking_clip)
    # `ros2 launch` forwards Ctrl-C, so a second signal can arrive at any point of the shutdown.
    for _ in range(30_000):
        harness.process.send_signal(signal_number)
        if harness.spin_until(harness.has_node_exited, timeout_s=0.002):
            break
    harness.wait_until(lambda: harness.has_node_exited() and not harness.get_open_turns())
    assert harness.process.returncode == 0
    assert 'Traceback' not in harness.read_log()


def test_parameters_are_described_validated_and_applied_live(harness, talking_clip):
    harness.start_node()
    names = [name for name, _ in NodeSettings.get_specs()]
    response = harness.call_service(DescribeParameters, 'vad_node/describe_parameters', names=names)
    descriptors = dict(zip(names, response.descriptors, strict=True))
    assert all(descriptor.description for descriptor in descriptors.values())
    assert descriptors['min_score'].floating_point_range[0].to_value == 1
    for name, invalid_value, expected_reason in (
        ('start_threshold', 7.0, 'range'),
        ('stop_threshold', 0.99, 'must not be above'),
        ('max_pause', 'long', 'must be a number'),
        ('box_kind', 'person', 'unconfigured'),
    ):
        result = harness.set_node_parameter(name, invalid_value)
        assert not result.successful
        assert expected_reason in result.reason
    assert harness.set_node_parameter('start_threshold', 1).successful
    harness.play_recording(talking_clip[:75])
    assert harness.statuses
    assert not harness.get_speaker_ids()


@pytest.mark.parametrize(
    ('parameters', 'expected_error'),
    [
        ({'model': '/nowhere'}, 'there is no model directory /nowhere'),
        ({'box_kind': 'torso'}, 'box_kind must be one of person, face'),
        ({'start_treshold': 0.5}, 'did you mean start_threshold'),
        ({'detector': 'hri_faces', 'hri_namespace': '/a b'}, 'not a ROS name'),
    ],
)
def test_invalid_parameter_exits_with_one_error_line(harness, parameters, expected_error):
    process = harness.spawn_process({'device': 'cpu', **parameters})
    assert process.wait(TIMEOUT_S) == 1
    error_lines = [line for line in harness.read_log().splitlines() if '[INFO]' not in line]
    assert len(error_lines) == 1
    assert expected_error in error_lines[0]


def test_external_vad_silence_suppresses_speech_until_it_times_out(harness, talking_clip):
    harness.start_node(audio_timeout=60.0)
    voice_publisher = harness.create_publisher(Bool, 'voice', 1)
    voice_timer = harness.create_timer(0.1, lambda: voice_publisher.publish(Bool(data=False)))
    harness.wait_until(voice_publisher.get_subscription_count)
    harness.wait_for_diagnostic_values()  # Meanwhile the timer delivers the first messages.
    harness.play_recording(talking_clip[:75])
    assert harness.wait_for_diagnostic_values()['audio'] == 'silence'
    assert harness.statuses
    assert not harness.get_speaker_ids()

    voice_timer.cancel()
    audio_timeout_s = 0.1
    assert harness.set_node_parameter('audio_timeout', audio_timeout_s).successful
    harness.spin_for_duration(2 * audio_timeout_s)
    harness.play_until_speaking(talking_clip, STAMP_OFFSET_NS + 10 * SECOND)
    assert harness.wait_for_diagnostic_values()['audio'] == 'unknown'


def test_nodes_in_two_namespaces_are_independent(harness_factory, talking_clip):
    left = harness_factory()
    right = harness_factory()
    left.start_node()
    right.start_node()
    left_playback = left.iterate_playback(talking_clip[:75])
    right_playback = right.iterate_playback(add_still_photograph(talking_clip[:75]))
    assert len(list(zip(left_playback, right_playback, strict=True))) == 75
    assert left.get_speaker_ids() == {'driver'}
    assert right.get_speaker_ids() == {'talker'}


@pytest.mark.slow
def test_lifecycle_cycles_leak_no_memory_or_threads(harness, talking_clip, model_with_svm_weight):
    harness.start_node(cues='body', model=model_with_svm_weight)
    monitor = SoakMonitor(harness.process.pid)
    thread_counts = []
    for _ in range(14):
        harness.play_recording(talking_clip[:14])  # Long enough for the backbone to run.
        assert harness.trigger_transition('deactivate')
        assert harness.trigger_transition('cleanup')
        harness.wait_until(lambda: not harness.has_image_subscriber())
        harness.wait_until(lambda: not harness.has_detection_subscriber())
        assert harness.trigger_transition('configure')
        assert harness.trigger_transition('activate')
        harness.status_arrays.clear()
        harness.wait_for_heartbeats(2)
        monitor.sample_memory()
        thread_counts.append(count_threads(harness.process.pid))
    memory_mb = monitor.memory_samples_mb
    assert min(memory_mb[-3:]) < max(memory_mb[:4]) + 30, memory_mb
    assert min(thread_counts[-3:]) <= max(thread_counts[:4]), thread_counts


def test_rotated_camera_is_reported_and_a_frozen_stream_loses_the_turn(harness, talking_clip):
    rotated_frames = list(rotate_camera(talking_clip, 1))
    harness.start_node(box_kind='person')
    harness.play_recording(rotated_frames[:90])
    assert harness.wait_for_diagnostic_values()['image_rotation'] == '270'
    # The region is in the camera's own pixels, not in the upright image's.
    roi = harness.statuses[-1].roi
    expected_box = get_face_box(rotated_frames[88]).intersect(rotated_frames[0].frame.bounds)
    assert roi.width == pytest.approx(expected_box.width, abs=3)
    assert roi.height == pytest.approx(expected_box.height, abs=3)

    harness.play_in_real_time(
        [rotated_frames[89]],
        lambda recorded_frame: harness.publish_frame(recorded_frame, STAMP_OFFSET_NS + 3 * SECOND),
        stop_condition=lambda: harness.has_diagnostic('restart the camera'),
    )
    assert [event.kind for event in harness.events] == [SpeakingEvent.STARTED, SpeakingEvent.LOST]
    assert harness.statuses[-1].reason == SpeakingStatus.REASON_FROZEN


def test_debug_image_and_statuses_use_separate_dds_participants(harness, talking_clip):
    def get_participant_id(topic):
        publishers = harness.get_publishers_info_by_topic(f'{harness.get_namespace()}/{topic}')
        return publishers[0].endpoint_gid[:GUID_PREFIX_BYTES]

    jpeg_images = []
    harness.create_subscription(
        CompressedImage, 'speaking/debug_image/compressed', jpeg_images.append, 1
    )
    harness.start_node()
    harness.play_in_real_time(talking_clip, harness.send_frame, stop_condition=lambda: jpeg_images)
    assert get_participant_id('speaking/status') != get_participant_id('speaking/debug_image')
    assert bytes(jpeg_images[0].data[:2]) == b'\xff\xd8'  # JPEG's start-of-image marker.


def test_camera_info_follows_a_remapped_image_and_a_plain_yaml_section_applies(
    harness, talking_clip, tmp_path
):
    params_file = tmp_path / 'plain_section.yaml'
    params_file.write_text('vad_node:\n  ros__parameters:\n    max_pause: 0.75')
    harness.replace_image_publisher(Image, 10, topic='camera/image_raw')
    harness.spawn_process(
        NO_SHEDDING_PARAMETERS,
        arguments=['-r', 'image:=camera/image_raw', '--params-file', str(params_file)],
    )
    harness.wait_until(lambda: harness.has_received_status)
    harness.publish_camera_info('camera/camera_info')
    harness.play_recording(talking_clip[:9])
    assert harness.statuses[-1].direction.z
    response = harness.call_service(GetParameters, 'vad_node/get_parameters', names=['max_pause'])
    assert [value.double_value for value in response.values] == [0.75]


@pytest.mark.parametrize(
    ('flag', 'expected_status', 'expected_text'),
    [('--help', 0, 'max_pause: Seconds'), ('--bogus', 2, 'usage')],
)
@pytest.mark.usefixtures('ros_context')
def test_non_ros_flag_exits_without_starting_a_node(flag, expected_status, expected_text):
    command = [sys.executable, '-m', 'vad_ros.nodes.main', flag]
    result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_S)
    assert result.returncode == expected_status
    assert expected_text in result.stdout + result.stderr
