"""Reading live frames, with an FFmpeg test source in place of a camera."""

import itertools

import av
import pytest

from vad_ros import VadError
from vad_ros.recordings.webcam import read_webcam_frames


def test_missing_camera_is_reported(run_cli):
    output = run_cli('demo', '--camera', '917', expected_status=1)
    assert 'there is no camera /dev/video917' in output


def test_regular_file_is_rejected_as_camera(tmp_path):
    path = tmp_path / 'text'
    path.write_text('not a camera')
    with pytest.raises(VadError, match='cannot read the camera'):
        next(read_webcam_frames(path))


def test_frames_are_stamped_with_their_arrival_time(monkeypatch, tmp_path):
    red_source = av.open('color=red:size=64x48:rate=25,format=yuyv422,realtime', format='lavfi')
    monkeypatch.setattr(av, 'open', lambda *_, **__: red_source)
    recorded_frames = itertools.islice(read_webcam_frames(tmp_path), 4)
    frames = [recorded_frame.frame for recorded_frame in recorded_frames]
    assert 0 == frames[0].stamp < frames[1].stamp < frames[3].stamp
    assert frames[3].pixels[9, 9] == pytest.approx([0, 0, 255], abs=4)
