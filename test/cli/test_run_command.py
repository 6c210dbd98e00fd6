"""`vad-ros run` on videos: its results, its diagnostics and its errors."""

import csv
import os
import subprocess
import sys

import numpy as np
import pytest
from clips import run_detector

from vad_ros.cli.main import main
from vad_ros.recordings.video_reader import Video, get_demo_video_path
from vad_ros.recordings.video_writer import open_video_writer

DEMO_VIDEO_PATH = str(get_demo_video_path())
DEMO_FRAME_RATE_HZ = 29.97
SPEAKING_COLOR_RGB = (80.0, 210.0, 40.0)


def run_on_demo_video(output_path, *flags):
    """Run the command, and return the rows of its CSV output."""
    arguments = ['run', DEMO_VIDEO_PATH, '--output', output_path, '--device', 'cpu', *flags]
    assert main([str(argument) for argument in arguments]) == 0
    with output_path.open() as file:
        return list(csv.DictReader(file))


def count_speaking_color_pixels(frame):
    color_distances = np.abs(frame.pixels - SPEAKING_COLOR_RGB).max(axis=2)
    return np.count_nonzero(color_distances < 30)


def test_csv_contains_the_detector_decisions(talking_clip, boxes_csv, tmp_path):
    rows = run_on_demo_video(tmp_path / 'out.csv', '--boxes', boxes_csv, '--box-kind', 'face')
    actual_decisions = [
        (row['person'], int(row['end_frame']), row['state'], row['probability']) for row in rows
    ]
    expected_decisions = [
        ('driver', frame_index, status.state.name.lower(), f'{status.probability:.4f}')
        for frame_index, status in run_detector(talking_clip)
    ]
    assert actual_decisions == expected_decisions
    expected_end_time_s = int(rows[-1]['end_frame']) / DEMO_FRAME_RATE_HZ
    assert float(rows[-1]['end_time']) == pytest.approx(expected_end_time_s, abs=0.002)


def test_annotated_video_has_every_frame_and_marks_the_detected_speaker(tmp_path):
    video_path = tmp_path / 'annotated.mp4'
    rows = run_on_demo_video(tmp_path / 'out.csv', '--video', video_path)
    frames = list(Video(video_path))
    assert len(frames) == 120
    speaking_index = next(int(row['end_frame']) for row in rows if row['state'] == 'speaking')
    initial_pixel_count = count_speaking_color_pixels(frames[0])
    assert count_speaking_color_pixels(frames[speaking_index]) > initial_pixel_count + 2000


def test_paper_preset_adapts_unless_source_only(boxes_csv, tmp_path):
    flags = ('--boxes', boxes_csv, '--box-kind', 'face', '--preset', 'paper')
    adapted_rows = run_on_demo_video(tmp_path / 'adapted.csv', *flags)
    source_only_rows = run_on_demo_video(tmp_path / 'source_only.csv', *flags, '--source-only')
    assert [int(row['end_frame']) for row in adapted_rows] == list(range(9, 120, 10))
    adapted_probabilities = [row['probability'] for row in adapted_rows]
    assert adapted_probabilities != [row['probability'] for row in source_only_rows]


@pytest.mark.parametrize(
    ('arguments', 'expected_message'),
    [
        (['missing.mp4'], 'no video file'),
        (['text.mp4'], 'cannot read text.mp4 as a video'),
        ([DEMO_VIDEO_PATH, '--model', 'missing'], 'no model directory'),
        ([DEMO_VIDEO_PATH, '--cues', 'ears'], 'cues must be one of body, mouth'),
        ([DEMO_VIDEO_PATH, '--start-threshold', '7'], 'from 0 to 1'),
        ([DEMO_VIDEO_PATH, '--boxes', 'past_end.csv'], 'no box for any frame'),
        ([DEMO_VIDEO_PATH, '--boxes', 'normalized.csv'], 'fits the 176x144 image'),
        ([DEMO_VIDEO_PATH, '--video', 'text.mp4'], 'exists'),
        ([DEMO_VIDEO_PATH, '--video', DEMO_VIDEO_PATH, '--overwrite'], 'named twice'),
    ],
)
def test_invalid_input_prints_one_error_and_writes_no_file(
    tmp_path, monkeypatch, capfd, arguments, expected_message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / 'text.mp4').write_text('not a video')
    (tmp_path / 'past_end.csv').write_text('frame,person,x1,y1,x2,y2\n999,a,1,1,50,50\n')
    (tmp_path / 'normalized.csv').write_text('frame,person,x1,y1,x2,y2\n0,a,0.1,0.1,0.5,0.5\n')
    assert main(['run', *arguments, '--output', 'out.csv']) == 1
    error_output = capfd.readouterr().err
    assert error_output.count('error:') == 1
    assert expected_message in error_output.splitlines()[-1]
    assert len(list(tmp_path.iterdir())) == 3


def test_run_imports_neither_torch_nor_ros_and_starts_no_telemetry(tmp_path):
    script = '\n'.join(
        [
            'import sys',
            'from vad_ros.cli.main import main',
            'assert main(sys.argv[1:]) == 0',
            'assert not {"torch", "rclpy", "sklearn", "huggingface_hub"} & set(sys.modules)',
        ]
    )
    arguments = ['run', DEMO_VIDEO_PATH, '--device', 'cpu', '--output', tmp_path / 'out.csv']
    home_directory = tmp_path / 'home'
    home_directory.mkdir()
    environment = {'HOME': str(home_directory)}
    for name in ('PATH', 'PYTHONPATH', 'LD_LIBRARY_PATH'):
        environment[name] = os.environ.get(name, '')

    process = subprocess.run([sys.executable, '-c', script, *arguments], env=environment)

    assert process.returncode == 0
    # ONNX Runtime's telemetry would store a device id under the home directory.
    assert not list(home_directory.iterdir())


def test_dark_video_without_detections_gives_lighting_hint(run_cli, talking_clip, tmp_path):
    video_path = tmp_path / 'dark.mp4'
    with open_video_writer(video_path, 30, (176, 144)) as write_frame:
        for recorded_frame in talking_clip[:20]:
            write_frame(recorded_frame.frame.stamp, recorded_frame.frame.pixels // 100)
    assert 'add light' in run_cli('run', video_path, '--output', tmp_path / 'out.csv')


def test_sparse_boxes_give_detection_rate_hint(run_cli, boxes_csv, tmp_path):
    header, *rows = boxes_csv.read_text().splitlines()
    boxes_csv.write_text('\n'.join([header, *rows[::60]]))
    flags = ('--boxes', boxes_csv, '--box-kind', 'face', '--output', tmp_path / 'out.csv')
    output = run_cli('run', DEMO_VIDEO_PATH, *flags)
    assert '(mostly not_detected)' in output
    assert 'three times a second' in output


def test_frame_with_too_many_boxes_is_rejected_at_the_limit(run_cli, tmp_path):
    rows = [f'0,p{x},{x},1,{x + 9},9' for x in range(20_000)]
    boxes_path = tmp_path / 'boxes.csv'
    boxes_path.write_text('\n'.join(['frame,person,x1,y1,x2,y2', *rows]))
    flags = ('--boxes', boxes_path, '--output', tmp_path / 'out.csv')
    output = run_cli('run', DEMO_VIDEO_PATH, *flags, expected_status=1)
    assert 'line 258: frame 0 is past the limit' in output
