"""Convert bags to the storage formats that recorders write, and compare their frames."""

import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.convert import convert

from vad_ros.recordings.bags.typestore import get_known_typestore

ALL_MESSAGES = slice(None)


def rewrite_bag(source, target, storage='mcap', compression='NONE', message_slice=ALL_MESSAGES):
    """Copy the messages in `message_slice` to a new rosbag2 directory, and return `target`.

    `storage` names a `rosbag2.StoragePlugin`, and `compression` a `rosbag2.CompressionMode`.
    """
    plugin = rosbag2.StoragePlugin[storage.upper()]
    writer = rosbag2.Writer(target, version=9, storage_plugin=plugin)
    writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
    with rosbag2.Reader(source) as reader, writer:
        output_connections = {}
        for connection in reader.connections:
            output_connections[connection.topic] = writer.add_connection(
                connection.topic, connection.msgtype, typestore=get_known_typestore()
            )
        for connection, record_stamp, data in list(reader.messages())[message_slice]:
            writer.write(output_connections[connection.topic], record_stamp, data)
    return target


def convert_to_ros1(source, target, compression=None):
    """Convert the rosbag2 directory `source` to the ROS 1 file `target`, and return `target`."""
    convert([source], target, 'sqlite3', None, compression, 'file', None, None, (), (), (), ())
    with rosbag1.Reader(target) as reader:
        assert reader.message_count > 0
    return target


def assert_same_frames(actual_frames, expected_frames):
    """Assert that two lists of `RecordedFrame` have the same pixels and the same first boxes."""
    assert len(actual_frames) == len(expected_frames)
    for actual, expected in zip(actual_frames, expected_frames, strict=True):
        assert np.array_equal(actual.frame.pixels, expected.frame.pixels)
        assert actual.detections.people[0].box == expected.detections.people[0].box
