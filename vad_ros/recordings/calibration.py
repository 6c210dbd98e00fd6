"""Read the camera calibration and the depth images of a recording."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, cast

from vad_ros.core import SECOND, InputError, get_stamp
from vad_ros.core.camera import Camera, Depth, get_camera_info_topic
from vad_ros.inputs.images import decode_depth_image
from vad_ros.recordings.options import RecordingOptions
from vad_ros.recordings.recording import RecordedFrame, Recording
from vad_ros.recordings.video_reader import Video

if TYPE_CHECKING:  # A robot installation does not include the bag libraries.
    from vad_ros.recordings.bags.reader import Bag


def read_camera(recording: Recording, options: RecordingOptions) -> Camera | None:
    """Return the camera intrinsics, or None if the recording has no calibration.

    A non-zero `options.field_of_view_deg` takes precedence over the first `CameraInfo` of the image
    topic.
    """
    if options.field_of_view_deg:
        return Camera.pinhole(recording.width, recording.height, options.field_of_view_deg)
    if isinstance(recording, Video):
        return None
    bag = cast('Bag', recording)
    info_topic = get_camera_info_topic(bag.image_topic)
    has_info_topic = any(
        topic.name == info_topic and topic.type.endswith('/CameraInfo')
        for topic in bag.storage.message_counts
    )
    if not has_info_topic:
        return None
    camera_info = bag.storage.read_first_message([info_topic])
    return None if camera_info is None else Camera.from_info(camera_info)


def attach_depth(
    recorded_frames: Iterable[RecordedFrame], recording: Recording
) -> Iterator[RecordedFrame]:
    """Yield each frame with the depth images that were recorded since the previous frame.

    A depth message that cannot be deserialized is skipped.
    """
    if isinstance(recording, Video):
        raise InputError(f'--depth-topic requires a bag, but {recording.path} is a video')
    bag = cast('Bag', recording)
    depth_messages = bag.storage.read_messages([bag.depth_topic])
    next_depth = next(depth_messages, None)
    for recorded_frame in recorded_frames:
        receive_time_s = recorded_frame.receive_time_s or 0.0
        depths = []
        while next_depth is not None:
            if (next_depth.record_stamp - bag.origin_stamp) / SECOND > receive_time_s:
                break
            if next_depth.message is not None:
                frame_stamp = recorded_frame.frame.stamp
                depths.append(_decode_depth(next_depth.message, frame_stamp, bag.depth_topic))
            next_depth = next(depth_messages, None)
        yield recorded_frame._replace(depths=depths)


def _decode_depth(message: Any, default_stamp: int, topic_name: str) -> Depth:
    """Decode a depth image message. `default_stamp` is used if its header has no stamp."""
    try:
        return decode_depth_image(get_stamp(message) or default_stamp, message)
    except InputError as error:
        raise InputError(f'cannot read {topic_name}: {error}') from error
