"""Reading MCAP files with any valid combination of chunks, indexes and summary records."""

import pytest
from bags import assert_same_frames
from mcap.writer import CompressionType, IndexType, Writer
from rosbags import rosbag2

from vad_ros import VadError
from vad_ros.recordings.bags.storage import BagStorage
from vad_ros.recordings.bags.writer import write_frames_to_bag
from vad_ros.recordings.loader import open_recording

FRAME_COUNT = 8
LAYOUT_OPTIONS = [
    {'use_chunking': False},
    {'compression': CompressionType.LZ4},
    {'compression': CompressionType.NONE, 'index_types': IndexType.CHUNK},
    {'index_types': IndexType.NONE, 'use_summary_offsets': False},
]
SUMMARY_OPTIONS = [
    {},
    {'use_statistics': False},
    {'repeat_channels': False},
    {'repeat_schemas': False},
]


@pytest.fixture(scope='module')
def source_bag(talking_clip, tmp_path_factory):
    """The path of a SQLite bag with the first frames of the talking clip."""
    path = tmp_path_factory.mktemp('mcap') / 'source'
    write_frames_to_bag(path, talking_clip[:FRAME_COUNT], class_id='face', jpeg=False)
    return path


def write_non_ros_records(writer):
    """Write an attachment, and channels in encodings that ROS does not use."""
    protobuf_schema_id = writer.register_schema('foxglove.Log', 'protobuf', b'\xff\xfe')
    json_schema_id = writer.register_schema('sensor_msgs/msg/Image', 'jsonschema', b'{}')
    channel_ids = [
        writer.register_channel('/log', 'protobuf', protobuf_schema_id),
        writer.register_channel('/note', 'json', schema_id=0),
        writer.register_channel('/json_image', 'json', json_schema_id),
    ]
    for channel_id in channel_ids:
        writer.add_message(channel_id, log_time=5, data=b'{}', publish_time=5)
    writer.add_attachment(1, 1, 'map', 'image/png', b'12345')


def convert_to_mcap(source_bag, path, **writer_options):
    """Write the topics of `source_bag` one after the other, so not in time order."""
    with rosbag2.Reader(source_bag) as reader, path.open('wb') as file:
        writer = Writer(file, chunk_size=200_000, **writer_options)
        writer.start(profile='')
        write_non_ros_records(writer)
        for connection in reader.connections:
            schema_name = connection.msgtype.replace('/msg', '')
            definition = connection.msgdef.data.encode()
            schema_id = writer.register_schema(schema_name, 'ros2msg', definition)
            channel_id = writer.register_channel(connection.topic, 'cdr', schema_id)
            for _, record_stamp, data in reader.messages([connection]):
                writer.add_message(channel_id, record_stamp, data, record_stamp)
        writer.finish()
    return path


@pytest.mark.parametrize('summary_options', SUMMARY_OPTIONS)
@pytest.mark.parametrize('layout_options', LAYOUT_OPTIONS)
def test_every_valid_layout_is_read_in_time_order(
    source_bag, talking_clip, tmp_path, caplog, layout_options, summary_options
):
    path = convert_to_mcap(source_bag, tmp_path / 'a.mcap', **layout_options, **summary_options)
    bag = open_recording(path)
    assert_same_frames(list(bag.read_frames_with_detections()), talking_clip[:FRAME_COUNT])
    assert bag.frame_count == FRAME_COUNT
    assert caplog.text == ''


@pytest.mark.parametrize('file_stem', ['no_message_index', 'ros1_messages'])
def test_files_from_other_writers_are_read(shared_directory, caplog, file_stem):
    bag = open_recording(shared_directory / 'cases' / f'{file_stem}.mcap')
    assert len(list(bag)) == 50
    assert caplog.text == ''


def test_file_without_messages_is_not_reported_as_damaged(tmp_path, caplog):
    path = tmp_path / 'empty.mcap'
    with path.open('wb') as file:
        writer = Writer(file)
        writer.start()
        writer.finish()
    with pytest.raises(VadError, match='contains no readable messages'):
        BagStorage(path)
    assert caplog.text == ''


def test_corrupt_chunk_is_rejected_and_not_decoded_as_an_image(source_bag, tmp_path):
    path = convert_to_mcap(source_bag, tmp_path / 'a.mcap', compression=CompressionType.NONE)
    data = path.read_bytes()
    path.write_bytes(data[:400_000] + bytes(100) + data[400_100:])
    with pytest.raises(VadError, match='damaged in the middle'):
        list(open_recording(path))
