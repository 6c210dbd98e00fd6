"""Open a path as a video or as a bag."""

from pathlib import Path

from vad_ros.recordings.bags.paths import list_bag_files
from vad_ros.recordings.options import RecordingOptions
from vad_ros.recordings.recording import Recording
from vad_ros.recordings.video_reader import Video

VIDEO_SUFFIXES = ('.mp4', '.mkv', '.avi', '.mov', '.webm')


def open_recording(path: Path, options: RecordingOptions | None = None) -> Recording:
    """Open `path` as a bag if it is a bag file or contains one, and otherwise as a video."""
    if not list_bag_files(path):
        return Video(path)
    # Imported here because a robot installation does not include the bag libraries.
    from vad_ros.recordings.bags.reader import Bag

    return Bag(path, options or RecordingOptions())
