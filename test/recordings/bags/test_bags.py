"""Reading and writing bags, in each storage format and with each type of detector."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest
from bags import assert_same_frames, convert_to_ros1, rewrite_bag
from clips import get_face_box
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from ruamel.yaml import YAML

from vad_ros import VadError
from vad_ros.core import MILLISECOND, SECOND
from vad_ros.inputs.detection_messages import HRI_IDS_TYPE, HRI_REGION_TYPE
from vad_ros.recordings.bags.typestore import get_known_typestore
from vad_ros.recordings.bags.writer import (
    STAMP_OFFSET_NS,
    create_message,
    open_bag_writer,
    write_frames_to_bag,
)
from vad_ros.recordings.loader import open_recording
from vad_ros.recordings.options import RecordingOptions
from vad_ros.recordings.video_reader import get_demo_video_path

CLIP_WIDTH_PX = 176
CLIP_HEIGHT_PX = 144
STARTED_EVENT_KIND = 1
ROS1_VISION_DEFINITIONS = {
    'ObjectHypothesisWithPose': 'int64 id\nfloat64 score',
    'BoundingBox2D': 'geometry_msgs/Pose2D center\nfloat64 size_x\nfloat64 size_y',
    'Detection2D': 'ObjectHypothesisWithPose[] results\nBoundingBox2D bbox',
    'Detection2DArray': 'Header header\nDetection2D[] detections',
}


def read_bag_frames(path):
    return list(open_recording(path).read_frames_with_detections())


def truncate_to_70_percent(path):
    data = path.read_bytes()
    path.write_bytes(data[: len(data) * 7 // 10])


def assert_reads_truncated_bag(path, talking_clip, caplog):
    """Assert that about 70% of the clip is read from `path`, with a warning."""
    recorded_frames = read_bag_frames(path)
    assert 65 < len(recorded_frames) < 90
    assert_same_frames(recorded_frames, talking_clip[: len(recorded_frames)])
    assert 'is truncated or damaged' in caplog.text


def create_ros1_messages(types, recorded_frame):
    """Return the ROS 1 image and detection array of a frame of the talking clip."""
    frame = recorded_frame.frame
    stamp = types['builtin_interfaces/msg/Time'](1, frame.stamp)
    header = types['std_msgs/msg/Header'](0, stamp, '')
    image = types['sensor_msgs/msg/Image'](
        header, CLIP_HEIGHT_PX, CLIP_WIDTH_PX, 'bgr8', 0, 3 * CLIP_WIDTH_PX, frame.pixels.ravel()
    )
    face_box = get_face_box(recorded_frame)
    center = types['geometry_msgs/msg/Pose2D'](face_box.x, face_box.y, 0)
    box = types['vision_msgs/msg/BoundingBox2D'](center, face_box.width, face_box.height)
    hypothesis = types['vision_msgs/msg/ObjectHypothesisWithPose'](0, 0.9)
    detection = types['vision_msgs/msg/Detection2D']([hypothesis], box)
    return image, types['vision_msgs/msg/Detection2DArray'](header, [detection])


def read_event_messages(bag_path):
    with rosbag2.Reader(bag_path) as reader:
        return [
            get_known_typestore().deserialize_cdr(data, connection.msgtype)
            for connection, _, data in reader.messages()
            if connection.topic == '/speaking/events'
        ]


def write_person_bag(path, recorded_frames, detection_skew_ns=0):
    """Write a bag whose detections have the class `person` and stamps offset by the skew."""
    with open_bag_writer(path) as writer:
        for recorded_frame in recorded_frames:
            frame = recorded_frame.frame
            detection_array = writer.message_factory.create_detection_array(
                frame.stamp + detection_skew_ns, recorded_frame.detections.people
            )
            writer.write_message('/detections', frame.stamp, detection_array)
            writer.write_image(frame, jpeg=False)
    return path


@pytest.mark.parametrize(
    ('storage', 'compression'),
    [('mcap', 'NONE'), ('mcap', 'STORAGE'), ('mcap', 'MESSAGE'), ('sqlite3', 'FILE')],
)
def test_storage_and_compression_do_not_change_frames(
    talking_bag, talking_clip, tmp_path, storage, compression
):
    path = rewrite_bag(talking_bag, tmp_path / 'converted', storage, compression)
    assert_same_frames(read_bag_frames(path), talking_clip)


def test_split_bag_is_read_in_numeric_file_order(talking_bag, talking_clip, tmp_path):
    split_directory = tmp_path / 'split'
    split_directory.mkdir()
    for part_index in range(12):
        message_slice = slice(20 * part_index, 20 * (part_index + 1))
        part = rewrite_bag(talking_bag, tmp_path / f'part{part_index}', message_slice=message_slice)
        next(part.glob('*.mcap')).rename(split_directory / f'talk_{part_index}.mcap')
    assert_same_frames(read_bag_frames(split_directory), talking_clip)


def test_humble_sqlite_bag_is_read_without_message_definitions(talking_bag, talking_clip):
    with closing(sqlite3.connect(talking_bag / 'talk.db3')) as database:
        database.executescript('DROP TABLE message_definitions; UPDATE schema SET schema_version=3')
    assert_same_frames(read_bag_frames(talking_bag), talking_clip)


@pytest.mark.parametrize('storage', ['mcap', 'sqlite3'])
def test_truncated_ros2_bag_is_read_up_to_the_damage(
    talking_bag, talking_clip, tmp_path, caplog, storage
):
    path = rewrite_bag(talking_bag, tmp_path / 'truncated', storage)
    (path / 'metadata.yaml').unlink()
    (storage_path,) = path.iterdir()
    truncate_to_70_percent(storage_path)
    assert_reads_truncated_bag(path, talking_clip, caplog)


@pytest.mark.parametrize('compression', [None, 'lz4'])
def test_truncated_ros1_bag_is_read_up_to_the_damage(
    talking_bag, talking_clip, tmp_path, caplog, compression
):
    path = convert_to_ros1(talking_bag, tmp_path / 'ros1.bag', compression)
    assert_same_frames(read_bag_frames(path), talking_clip)
    truncate_to_70_percent(path)
    assert_reads_truncated_bag(path, talking_clip, caplog)


def test_ros1_vision_msgs_detections_are_read(talking_clip, tmp_path):
    typestore = get_typestore(Stores.ROS1_NOETIC)
    for name, definition in ROS1_VISION_DEFINITIONS.items():
        typestore.register(get_types_from_msg(definition, f'vision_msgs/msg/{name}'))
    path = tmp_path / 'ros1.bag'
    with rosbag1.Writer(path) as writer:
        connections = (
            writer.add_connection('/image', 'sensor_msgs/msg/Image', typestore=typestore),
            writer.add_connection('/p', 'vision_msgs/msg/Detection2DArray', typestore=typestore),
        )
        for recorded_frame in talking_clip[:5]:
            record_stamp = STAMP_OFFSET_NS + recorded_frame.frame.stamp
            messages = create_ros1_messages(typestore.types, recorded_frame)
            for connection, message in zip(connections, messages, strict=True):
                data = typestore.serialize_ros1(message, connection.msgtype)
                writer.write(connection, record_stamp, data)
    assert_same_frames(read_bag_frames(path), talking_clip[:5])


def test_ros4hri_regions_become_detections(talking_clip, tmp_path):
    path = tmp_path / 'hri'
    with open_bag_writer(path) as writer:
        for recorded_frame in talking_clip[:5]:
            for topic in ('/humans/faces/tracked', '/humans/voices/tracked'):
                writer.write_message(topic, 0, create_message(HRI_IDS_TYPE, ids=['ab']))
            box = get_face_box(recorded_frame).scale(1 / CLIP_WIDTH_PX, 1 / CLIP_HEIGHT_PX)
            region = create_message(
                HRI_REGION_TYPE, xmin=box.x1, ymin=box.y1, xmax=box.x2, ymax=box.y2
            )
            writer.write_message('/humans/faces/ab/roi', recorded_frame.frame.stamp - 1, region)
            writer.write_image(recorded_frame.frame, jpeg=False)
    (detection,) = read_bag_frames(path)[-1].detections.people
    assert detection.id == 'ab'
    assert detection.box == pytest.approx(get_face_box(talking_clip[4]), abs=0.01)


def test_late_detections_are_attached_to_the_same_frame_as_in_the_node(talking_clip, tmp_path):
    path = tmp_path / 'late'
    with open_bag_writer(path) as writer:
        for recorded_frame in talking_clip[:5]:
            writer.write_image(recorded_frame.frame, jpeg=True)
        for recorded_frame in talking_clip[:2]:
            detections = recorded_frame.detections.people
            writer.write_detections(recorded_frame.frame.stamp, detections, 'face')
        for recorded_frame in talking_clip[5:8]:
            writer.write_image(recorded_frame.frame, jpeg=True)
    message_counts = [len(frame.all_detections) for frame in read_bag_frames(path)]
    assert message_counts == [0, 0, 0, 0, 2, 0, 0, 0]


def test_multiple_image_topics_require_a_selection(talking_clip, tmp_path):
    path = tmp_path / 'two_cameras'
    with open_bag_writer(path) as writer:
        for recorded_frame in talking_clip[:3]:
            writer.write_image(recorded_frame.frame, jpeg=True)
            writer.write_image(recorded_frame.frame, jpeg=False)
    with pytest.raises(VadError, match='/image, /image/compressed; choose one with --image-topic'):
        open_recording(path)
    bag = open_recording(path, RecordingOptions(image_topic='image/compressed'))
    assert len(list(bag)) == 3


@pytest.mark.parametrize('bag_name', ['talker_mcap', 'talker_sqlite3', 'ros4hri_no_images'])
def test_error_for_bag_without_images_lists_its_topics(shared_directory, bag_name):
    with pytest.raises(VadError, match=r'has no images\. It has .*std_msgs/msg/String'):
        open_recording(shared_directory / 'formats' / 'bags' / bag_name)


def test_gaps_are_reported_and_invalid_image_keeps_its_index(talking_clip, tmp_path):
    path = tmp_path / 'gaps'
    with open_bag_writer(path) as writer:
        for recorded_frame in (*talking_clip[:50], *talking_clip[57:]):
            frame = recorded_frame.frame
            if recorded_frame.frame_index == 3:
                header = writer.message_factory.create_header(frame.stamp)
                empty_image = create_message(
                    'sensor_msgs/msg/Image', header=header, data=np.zeros(0, np.uint8)
                )
                writer.write_message('/image', frame.stamp, empty_image)
            else:
                writer.write_image(frame, jpeg=False)
    bag = open_recording(path)
    assert [(gap['after_frame'], gap['frames_lost']) for gap in bag.find_gaps()] == [(49, 7)]
    frame_indices = [recorded_frame.frame_index for recorded_frame in bag.read_frames()]
    assert frame_indices[:4] == [0, 1, 2, 4]


def test_frame_times_are_rejected_after_backward_time_jump(talking_clip, tmp_path):
    write_frames_to_bag(tmp_path / 'loop', talking_clip * 2, class_id='face', jpeg=True)
    with pytest.raises(VadError, match='time runs backwards at frame 120'):
        open_recording(tmp_path / 'loop').get_frame_times_s()


def test_bag_gives_same_results_as_its_video_and_writes_ros_output(run_cli, boxes_csv, tmp_path):
    input_bag = tmp_path / 'input'
    output_bag = tmp_path / 'output'
    video_csv = tmp_path / 'video.csv'
    bag_csv = tmp_path / 'bag.csv'
    rttm_path = tmp_path / 'bag.rttm'
    video_arguments = (get_demo_video_path(), '--boxes', boxes_csv, '--box-kind', 'face')
    run_cli('bag', *video_arguments, '--output', input_bag)
    run_cli('run', *video_arguments, '--output', video_csv, '--device', 'cpu')
    output_arguments = ('--output', bag_csv, '--bag', output_bag, '--rttm', rttm_path)
    run_cli('run', input_bag, *output_arguments, '--device', 'cpu')
    assert video_csv.read_text() == bag_csv.read_text()

    events = read_event_messages(output_bag)
    turns = [line.split() for line in rttm_path.read_text().splitlines()]
    assert turns
    assert [event.kind == STARTED_EVENT_KIND for event in events] == [True, False] * len(turns)
    event_duration_s = events[1].duration.sec + events[1].duration.nanosec / SECOND
    rttm_duration_s = float(turns[0][4])
    assert rttm_duration_s == pytest.approx(event_duration_s, abs=1e-3)

    metadata = YAML(typ='safe').load(output_bag / 'metadata.yaml')['rosbag2_bagfile_information']
    # Humble parses this field as a string, and fails on the list that version 9 stores.
    assert metadata['topics_with_message_count'][0]['topic_metadata']['offered_qos_profiles'] == ''
    assert metadata['version'] == 8
    assert metadata['storage_identifier'] == 'sqlite3'

    rerun_arguments = ('--output', tmp_path / 'rerun.csv', '--bag', output_bag)
    assert 'exists' in run_cli('run', input_bag, *rerun_arguments, expected_status=1)


@pytest.mark.parametrize(
    ('detection_skew_ns', 'flags', 'expected_message'),
    [
        (3200 * MILLISECOND, [], '3.2 s apart'),
        (0, ['--min-score', '1', '--person-classes', 'x'], 'No class'),
        (0, ['--detector-width=9', '--detector-height=9'], 'Boxes are'),
    ],
)
def test_run_fails_with_the_diagnostic_for_unusable_detections(
    run_cli, talking_clip, tmp_path, detection_skew_ns, flags, expected_message
):
    path = write_person_bag(tmp_path / 'bag', talking_clip[:40], detection_skew_ns)
    output = run_cli('run', path, '--output', tmp_path / 'out.csv', *flags, expected_status=1)
    assert expected_message in output


def test_run_warns_about_lost_frames(run_cli, talking_clip, tmp_path):
    recorded_frames = [frame for frame in talking_clip[:40] if frame.frame_index % 5 < 3]
    path = write_person_bag(tmp_path / 'bag', recorded_frames)
    assert 'of frames were lost' in run_cli('run', path, '--output', tmp_path / 'out.csv')
