"""Read live frames from a Linux webcam through V4L2."""

import time
from collections.abc import Iterator
from pathlib import Path

import av

from vad_ros.core import Frame, InputError
from vad_ros.recordings.recording import RecordedFrame

_CAPTURE_OPTIONS = {'video_size': '640x480'}  # The driver selects its nearest supported size.


def resolve_webcam_device(name: str) -> Path:
    """Return the existing device file for `name`, which is a camera index or a path."""
    device_path = Path(f'/dev/video{name}' if name.isdecimal() else name)
    if not device_path.exists():
        available_devices = sorted(str(path) for path in Path('/dev').glob('video*'))
        device_list = ', '.join(available_devices) if available_devices else 'none'
        raise InputError(f'there is no camera {device_path}; available cameras: {device_list}')
    return device_path


def read_webcam_frames(device_path: Path) -> Iterator[RecordedFrame]:
    """Yield BGR frames indefinitely, stamped with their arrival time relative to the first."""
    try:
        with av.open(str(device_path.resolve()), format='v4l2', options=_CAPTURE_OPTIONS) as camera:
            first_arrival_ns = None
            for frame_index, image in enumerate(camera.decode(video=0)):
                arrival_ns = time.monotonic_ns()
                if first_arrival_ns is None:
                    first_arrival_ns = arrival_ns
                frame = Frame(arrival_ns - first_arrival_ns, image.to_ndarray(format='bgr24'))
                yield RecordedFrame(frame_index, frame)
    except av.FFmpegError as error:
        raise InputError(f'cannot read the camera {device_path}: {error.strerror}') from error
