"""The outputs that a dialogue manager uses, and the example receptionist."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import yaml
from clips import get_face_box, replace_detections
from geometry_msgs.msg import Twist
from node_harness import STAMP_OFFSET_NS
from sensor_msgs.msg import Image
from std_msgs.msg import String
from vad_ros.srv import WhoSpoke
from visualization_msgs.msg import Marker, MarkerArray

from vad_ros import Detection, Detections
from vad_ros.benchmarks.video_perturbations import replace_pixels, restamp_frames
from vad_ros.core import SECOND
from vad_ros.nodes.harness.player import MESSAGE_FACTORY
from vad_ros.recordings.recording import read_annotated_frames
from vad_ros.recordings.video_reader import Video

RVIZ_CONFIG_PATH = Path(__file__).parents[2] / 'config' / 'vad.rviz'


class ReceptionistOutputs(NamedTuple):
    """What the example has published so far."""

    utterances: list[str]
    yaw_rates: list[float]


def start_receptionist(harness):
    """Start the example beside a running vad_node, and wait until the two are connected."""
    utterances = []
    yaw_rates = []
    harness.spawn_process({}, module='vad_ros.nodes.turn_to_speaker')
    harness.create_subscription(String, 'say', lambda text: utterances.append(text.data), 10)
    harness.create_subscription(
        Twist, 'cmd_vel', lambda twist: yaw_rates.append(twist.angular.z), 10
    )
    harness.wait_until(lambda: harness.count_publishers('say'))
    harness.wait_until(lambda: harness.count_subscribers('speaking/status') == 2)
    harness.wait_for_diagnostic_values()  # Meanwhile the two nodes discover each other.
    return ReceptionistOutputs(utterances, yaw_rates)


def create_empty_frames(recorded_frames):
    """Return gray frames with empty detections. The level alternates, so none counts as frozen."""
    empty_frames = []
    for recorded_frame in recorded_frames:
        gray_level = 90 + recorded_frame.frame_index % 2
        pixels = np.full_like(recorded_frame.frame.pixels, gray_level)
        detections = Detections(recorded_frame.frame.stamp, [])
        empty_frames.append(replace_pixels(recorded_frame, pixels)._replace(detections=detections))
    return empty_frames


def get_release_reasons(harness):
    return [message.release for message in harness.floor_messages if message.release]


def read_rviz_marker_topic():
    """Return the marker topic that the RViz configuration displays, as a relative name."""
    displays = yaml.safe_load(RVIZ_CONFIG_PATH.read_text())['Visualization Manager']['Displays']
    return displays[1]['Topic']['Value'].removeprefix('/')


def create_depth_message(stamp, depth_m):
    """Return a uniform depth image, at a quarter of the talking clip's resolution."""
    depths_m = np.full((36, 44), depth_m, '<f4')
    return Image(
        header=MESSAGE_FACTORY.create_header(stamp),
        width=44,
        height=36,
        step=depths_m.strides[0],
        encoding='32FC1',
        data=depths_m.tobytes(),
    )


def call_who_spoke(harness, start_s, end_s):
    """Query an interval, given in seconds from the start of the recording."""
    start = MESSAGE_FACTORY.create_time(STAMP_OFFSET_NS + round(start_s * SECOND))
    end = MESSAGE_FACTORY.create_time(STAMP_OFFSET_NS + round(end_s * SECOND))
    return harness.call_service(WhoSpoke, 'speaking/who_spoke', start=start, end=end)


def test_visitor_is_answered_after_each_turn_and_greeted_once(harness, talking_clip):
    harness.start_node()
    receptionist = start_receptionist(harness)
    # Without external ids, the node has to re-identify the visitor.
    frames = list(replace_detections(talking_clip, lambda frame: [Detection(get_face_box(frame))]))
    # Each part runs forward and backward, so that the video has no cuts.
    speech = [*frames[55:104], *frames[102:55:-1]]
    silence = [*frames[55:20:-1], *frames[20:55]]
    visit = [*frames[35:55], *speech, *create_empty_frames(frames[:30]), *speech, *silence]
    absence = create_empty_frames(frames)
    recording = list(restamp_frames([*visit, *absence, *visit], SECOND // 30))

    harness.play_recording(recording[: len(visit)])
    # Empty status arrays are throttled, so they cannot pace this part.
    for recorded_frame in recording[len(visit) : -len(visit)]:
        harness.send_frame(recorded_frame)
        harness.wait_for_delivery()
    harness.play_recording(recording[-len(visit) :])

    harness.wait_until(lambda: len(receptionist.utterances) == 2)
    assert receptionist.utterances == ['Welcome, track1.', 'One moment, please, track1.']
    assert get_release_reasons(harness) == ['finished', 'finished']


def test_speaker_whose_face_is_hidden_in_mid_turn_is_not_answered(harness, shared_directory):
    harness.start_node(detector='builtin')
    receptionist = start_receptionist(harness)
    harness.has_detection_subscriber = lambda: True  # The built-in detector does not subscribe.
    video = Video(shared_directory / 'cases' / 'away.mp4')
    harness.play_recording(read_annotated_frames(video, None))
    holder_ids = {message.person_id for message in harness.floor_messages if message.person_id}
    assert len(holder_ids) == 1
    assert get_release_reasons(harness) == ['lost']
    assert receptionist.utterances == []


def test_receptionist_turns_to_the_speaker_and_stops_without_a_heartbeat(harness, talking_clip):
    harness.start_node()
    yaw_rates = start_receptionist(harness).yaw_rates
    harness.publish_camera_info()
    harness.play_until_speaking(talking_clip)
    harness.wait_until(lambda: yaw_rates and yaw_rates[-1] > 0.3)  # The speaker is on the left.
    harness.process.kill()
    harness.wait_until(lambda: yaw_rates[-1] == 0 and 'heartbeat has stopped' in harness.read_log())


def test_depth_gives_distance_and_markers_and_who_spoke_names_the_speaker(harness, talking_clip):
    marker_arrays = []
    harness.create_subscription(MarkerArray, read_rviz_marker_topic(), marker_arrays.append, 1)
    depth_publisher = harness.create_publisher(Image, 'depth', 10)
    harness.start_node()
    harness.publish_camera_info()

    def send_frame(recorded_frame):
        stamp = STAMP_OFFSET_NS + recorded_frame.frame.stamp
        depth_publisher.publish(create_depth_message(stamp, depth_m=2))
        harness.wait_for_delivery()
        harness.send_frame(recorded_frame)

    harness.play_recording(talking_clip[:100], send_frame)
    status = harness.statuses[-1]
    assert status.distance * status.direction.z == pytest.approx(2)
    assert status.has_floor

    _, head, label, arrow = marker_arrays[-1].markers
    assert head.pose.position.z == pytest.approx(2)
    assert head.header.frame_id == 'camera_optical_frame'
    assert label.text.startswith('*driver speaking')
    assert arrow.type == Marker.ARROW

    (speaker,) = call_who_spoke(harness, 2.2, 3.2).speakers
    assert (speaker.person_id, speaker.share, speaker.facing_share) == ('driver', 1, 1)
    silent_response = call_who_spoke(harness, 0.5, 1.5)
    assert silent_response.success
    assert silent_response.speakers == []
    assert "images' clock" in call_who_spoke(harness, 500, 501).message
