"""Options that select the streams of a recording and control how they are read."""

from dataclasses import dataclass, field

from vad_ros.core.settings import MessageSettings


@dataclass(frozen=True)
class AudioOptions:
    """The audio inputs of a recording. An empty string selects the recording's default.

    Attributes:
        source: An audio file or an audio topic.
        offset_s: Added to the audio stamps. Positive if the audio was recorded ahead of the video.
        robot_speaking_source: A `start,end` CSV file or a `std_msgs/Bool` topic that gives the
            times at which the robot spoke.
        voice_topic: The `std_msgs/Bool` topic of an external voice activity detector.
    """

    source: str = ''
    offset_s: float = 0.0
    robot_speaking_source: str = ''
    voice_topic: str = ''


@dataclass(frozen=True)
class RecordingOptions:
    """Which streams of a recording to read, and how.

    Attributes:
        image_topic: Required only if a bag has several image topics.
        detections_topic: Required only if a bag has several detection topics.
        settings: How to parse and synchronize the recorded messages.
        audio: The audio inputs.
        depth_topic: The topic of the depth images, or empty to read none.
        field_of_view_deg: The horizontal field of view, or 0 to use the recorded calibration.
    """

    image_topic: str = ''
    detections_topic: str = ''
    settings: MessageSettings = field(default_factory=MessageSettings)
    audio: AudioOptions = field(default_factory=AudioOptions)
    depth_topic: str = ''
    field_of_view_deg: float = 0.0
