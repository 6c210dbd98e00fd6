"""Write a video with the detector's statuses drawn on each frame."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from vad_ros.core import Frame, Status
from vad_ros.detector import SpeakingDetector
from vad_ros.drawing.overlay import Overlay, compute_canvas_size
from vad_ros.evaluation.detection_source import DetectionSource
from vad_ros.evaluation.replay import FrameCallback
from vad_ros.recordings.audio_reader import read_available_audio
from vad_ros.recordings.video_writer import AUDIO_SAMPLE_RATE_HZ, open_video_writer


@contextmanager
def open_annotated_video(
    path: Path, source: DetectionSource, detector: SpeakingDetector
) -> Iterator[FrameCallback]:
    """Yield a callback that draws one frame and appends it to the video at `path`.

    The video includes the recording's audio, if there is any.
    """
    recording = source.recording
    audio_chunks = read_available_audio(recording, source.options, AUDIO_SAMPLE_RATE_HZ)
    canvas_size = compute_canvas_size(recording.width, recording.height)
    overlay = Overlay()
    with open_video_writer(path, recording.frame_rate, canvas_size, audio_chunks) as write_frame:

        def write_annotated_frame(frame: Frame, statuses: Sequence[Status]) -> None:
            render_image = overlay.prepare_render(frame, statuses, detector.get_debug_images)
            write_frame(frame.stamp - recording.origin_stamp, render_image())

        yield write_annotated_frame
