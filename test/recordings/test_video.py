"""Reading and writing video files."""

import subprocess
import sys

import av
import cv2
import numpy as np
import pytest

from vad_ros import VadError
from vad_ros.core import SECOND
from vad_ros.recordings.audio_reader import read_audio, resample_to_mono_chunks
from vad_ros.recordings.video_reader import Video, get_demo_video_path
from vad_ros.recordings.video_writer import AUDIO_SAMPLE_RATE_HZ, open_video_writer

CLIP_SIZE_PX = (176, 144)
CLIP_FRAME_RATE_HZ = 29.97
# Opens the video in its first argument, and prints the process status on exit, even after an error.
OPEN_VIDEO_SCRIPT = """
import atexit
import sys
from pathlib import Path

from vad_ros.recordings.video_reader import Video

atexit.register(lambda: print(Path('/proc/self/status').read_text()))
Video(Path(sys.argv[1]))
"""


def compute_mean_pixel_error(actual_pixels, expected_pixels):
    return np.abs(actual_pixels - expected_pixels.astype(int)).mean()


def write_clip_video(path, recorded_frames, audio_chunks=()):
    with open_video_writer(path, CLIP_FRAME_RATE_HZ, CLIP_SIZE_PX, audio_chunks) as write_frame:
        for recorded_frame in recorded_frames:
            write_frame(recorded_frame.frame.stamp, recorded_frame.frame.pixels)


def find_loud_sample_times_s(video):
    """Return the time of each audio sample whose amplitude exceeds 0.5."""
    chunks = resample_to_mono_chunks(video, read_audio(video), AUDIO_SAMPLE_RATE_HZ)
    times_s = []
    for start_s, samples in chunks:
        loud_indices = np.flatnonzero(abs(samples) > 0.5)
        times_s.append(start_s + loud_indices / AUDIO_SAMPLE_RATE_HZ)
    return np.concatenate(times_s)


def test_decoded_frames_match_opencv():
    capture = cv2.VideoCapture(str(get_demo_video_path()))
    video = Video(get_demo_video_path())
    for frame, stamp in zip(video, video.stamps, strict=True):
        _, expected_pixels = capture.read()
        assert compute_mean_pixel_error(frame.pixels, expected_pixels) < 1
        assert abs(frame.stamp - stamp) < 1000
    assert video.frame_count == 120
    assert video.frame_rate == pytest.approx(CLIP_FRAME_RATE_HZ, abs=0.01)


def test_rotation_metadata_is_applied(shared_directory, talking_clip):
    video = Video(shared_directory / 'cases' / 'portrait.mp4')
    first_frame = next(iter(video))
    assert (video.width, video.height) == CLIP_SIZE_PX
    assert compute_mean_pixel_error(first_frame.pixels, talking_clip[0].frame.pixels) < 8


def test_annotated_browser_recording_keeps_its_frame_times(run_cli, shared_directory, tmp_path):
    input_path = shared_directory / 'cases' / 'browser.webm'
    output_path = tmp_path / 'out.mp4'
    run_cli('run', input_path, '--output', tmp_path / 'out.csv', '--video', output_path)
    input_video = Video(input_path)
    assert input_video.frame_rate == pytest.approx(25, abs=1)
    assert input_video.find_gaps() == []
    expected_times_s = input_video.get_frame_times_s()
    assert Video(output_path).get_frame_times_s() == pytest.approx(expected_times_s, abs=0.001)


@pytest.mark.parametrize(
    ('suffix', 'expected_codecs'), [('.mp4', ['h264', 'aac']), ('.webm', ['vp9', 'opus'])]
)
def test_written_video_has_browser_codecs_and_keeps_frame_and_audio_times(
    talking_clip, tmp_path, suffix, expected_codecs
):
    path = tmp_path / f'out{suffix}'
    recorded_frames = [*talking_clip[:20], *talking_clip[35:60]]
    tone = np.sin(np.arange(AUDIO_SAMPLE_RATE_HZ // 4) / 8, dtype=np.float32)
    write_clip_video(path, recorded_frames, [(-0.2, np.zeros_like(tone)), (1.0, tone)])

    with av.open(str(path)) as container:
        assert [stream.codec_context.name for stream in container.streams] == expected_codecs
        assert container.streams.video[0].codec_context.pix_fmt == 'yuv420p'
    video = Video(path)
    expected_times_s = [recorded_frame.frame.stamp / SECOND for recorded_frame in recorded_frames]
    assert video.get_frame_times_s() == pytest.approx(expected_times_s, abs=0.002)
    loud_times_s = find_loud_sample_times_s(video)
    assert loud_times_s[0] == pytest.approx(1, abs=0.03)
    assert loud_times_s[-1] == pytest.approx(1.25, abs=0.03)


def test_writer_removes_backward_and_forward_time_jumps(talking_clip, tmp_path):
    path = tmp_path / 'out.mp4'
    with open_video_writer(path, 25, CLIP_SIZE_PX) as write_frame:
        for time_s in (0, 0.04, -9, -8.96, 1e9, 1e9 + 0.04):
            write_frame(round(time_s * SECOND), talking_clip[0].frame.pixels)
    assert Video(path).get_frame_times_s() == pytest.approx(np.arange(6) / 25, abs=0.001)


def test_truncated_video_is_read_up_to_the_damage(talking_clip, tmp_path, caplog):
    path = tmp_path / 'truncated.mp4'
    write_clip_video(path, talking_clip)
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2])
    assert 20 < len(list(Video(path))) < 90
    assert 'of its 4.0 s' in caplog.text


def test_oversized_frame_is_rejected_before_decoding(shared_directory):
    path = shared_directory / 'cases' / 'huge.mov'
    with pytest.raises(VadError, match='16000x16000 image is past the limit'):
        Video(path)
    process = subprocess.run([sys.executable, '-c', OPEN_VIDEO_SCRIPT, path], capture_output=True)
    _, _, peak_memory_text = process.stdout.partition(b'VmHWM:')
    peak_memory_kb = int(peak_memory_text.split()[0])
    assert peak_memory_kb < 200_000
