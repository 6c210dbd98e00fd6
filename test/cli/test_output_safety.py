"""No command overwrites an input, or leaves partial output that may contain faces."""

import os
import resource
import shutil
import signal
import stat
import subprocess
import sys
import time

import pytest

from vad_ros.model.bundle import get_default_model_directory
from vad_ros.recordings.video_reader import Video, get_demo_video_path

CLI_COMMAND = [sys.executable, '-m', 'vad_ros.cli.main']
DEMO_VIDEO_PATH = get_demo_video_path()
MAX_FILE_SIZE_BYTES = 100_000
POLL_INTERVAL_S = 0.002


def read_directory_tree(directory):
    """Return the bytes of each file under `directory`, and `None` for each other entry, by path."""
    return {path: path.read_bytes() if path.is_file() else None for path in directory.rglob('*')}


def limit_file_size():
    """Simulate a full disk, by making this process's writes fail beyond a file size."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (MAX_FILE_SIZE_BYTES, MAX_FILE_SIZE_BYTES))


@pytest.mark.parametrize('name', ['take#2 50%41?x=1', os.fsdecode(b'caf\xe9')])
def test_every_reader_and_writer_accepts_special_file_names(run_cli, labels_csv, tmp_path, name):
    pytest.importorskip('rosbags')
    directory = tmp_path / name
    directory.mkdir()
    video_path = shutil.copy(DEMO_VIDEO_PATH, directory / f'{name}.mp4')
    model_directory = shutil.copytree(get_default_model_directory(), directory / 'model')
    bag_path = directory / name
    annotated_video_path = directory / f'{name}2.mp4'
    report_directory = directory / f'{name}3'

    run_cli('bag', video_path, '--boxes', labels_csv, '--box-kind', 'face', '--output', bag_path)
    output = run_cli(
        'run',
        bag_path,
        *('--output', directory / f'{name}2.csv'),
        *('--video', annotated_video_path),
        *('--rttm', directory / f'{name}.rttm'),
        *('--bag', directory / f'{name}2'),
        *('--model', model_directory),
    )
    run_cli('evaluate', bag_path, '--labels', labels_csv, '--output', report_directory)

    assert 'driver: ' in output
    assert Video(annotated_video_path).frame_count == 120
    assert (report_directory / 'report.html').stat().st_size > 0
    assert {path.name for path in tmp_path.iterdir()} == {name, 'labels.csv', 'boxes.csv'}


@pytest.mark.parametrize(
    'command_line',
    [
        'run bag --output bag/bag.db3 --overwrite',
        'run bag/bag.db3 --output bag/metadata.yaml --overwrite',
        'run bag --output out.csv --bag bag/new',
        'run bag --output symlink/bag.db3 --overwrite',
        'run video.mp4 --output hardlink.csv --overwrite',
        'run video.mp4 --model model --output model/manifest.json --overwrite',
        'run video.mp4 --output new/out.csv --bag new',
        'bag video.mp4 --output video.mp4',
        'evaluate bag --labels video.mp4 --output bag/report',
        'label bag --output bag/labels',
        'bench video.mp4 --output video.mp4 --overwrite',
    ],
)
def test_output_that_overlaps_another_path_is_rejected(
    run_cli, tmp_path, monkeypatch, command_line
):
    monkeypatch.chdir(tmp_path)
    for name in ('bag/bag.db3', 'bag/metadata.yaml', 'video.mp4', 'model/manifest.json'):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    (tmp_path / 'symlink').symlink_to('bag')
    (tmp_path / 'hardlink.csv').hardlink_to('video.mp4')
    original_tree = read_directory_tree(tmp_path)
    assert 'needs a separate path' in run_cli(*command_line.split(), expected_status=1)
    assert read_directory_tree(tmp_path) == original_tree


def test_named_pipe_is_not_replaced(run_cli, tmp_path):
    pipe_path = tmp_path / 'pipe'
    os.mkfifo(pipe_path)
    csv_flags = ('--output', pipe_path, '--overwrite')
    assert 'a pipe' in run_cli('run', DEMO_VIDEO_PATH, *csv_flags, expected_status=1)
    bag_flags = ('--output', tmp_path / 'out.csv', '--bag', pipe_path)
    assert 'new directory' in run_cli('run', DEMO_VIDEO_PATH, *bag_flags, expected_status=1)
    assert stat.S_ISFIFO(pipe_path.stat().st_mode)


def test_empty_output_directory_is_filled_in_place(run_cli, tmp_path, monkeypatch):
    pytest.importorskip('rosbags')
    monkeypatch.chdir(tmp_path)
    run_cli('bag', DEMO_VIDEO_PATH, '--output', '.')
    # This lists the working directory's inode, which would be empty had it been replaced.
    assert 'metadata.yaml' in os.listdir()  # noqa: PTH208


@pytest.mark.parametrize(
    'command_line',
    ['run --output old.csv --rttm old.rttm --video old.mp4 --overwrite', 'bag --output new'],
)
def test_full_disk_is_an_error_and_replaces_no_file(tmp_path, command_line):
    if command_line.startswith('bag'):
        pytest.importorskip('rosbags')
    for suffix in ('csv', 'rttm', 'mp4'):
        (tmp_path / f'old.{suffix}').write_text('original content')
    original_tree = read_directory_tree(tmp_path)

    process = subprocess.run(
        [*CLI_COMMAND, *command_line.split(), DEMO_VIDEO_PATH],
        cwd=tmp_path,
        env={**os.environ, 'PYTHONPATH': os.pathsep.join(sys.path)},
        preexec_fn=limit_file_size,
        capture_output=True,
        text=True,
    )

    assert process.returncode == 1, process.stderr
    assert process.stderr.count('error:') == 1, process.stderr
    assert 'Traceback' not in process.stderr
    assert read_directory_tree(tmp_path) == original_tree


@pytest.mark.parametrize('signal_number', [signal.SIGHUP, signal.SIGTERM])
@pytest.mark.usefixtures('default_sighup_handler')
def test_terminated_command_removes_partial_output(tmp_path, signal_number):
    output_flags = ['--output', tmp_path / 'out.csv', '--video', tmp_path / 'out.mp4']
    with subprocess.Popen([*CLI_COMMAND, 'run', DEMO_VIDEO_PATH, *output_flags]) as process:
        while not any(tmp_path.glob('.partial-*/out.csv')):
            assert process.poll() is None, 'the command exited before it could be signaled'
            time.sleep(POLL_INTERVAL_S)
        while process.poll() is None:  # Repeated signals must not interrupt the cleanup.
            process.send_signal(signal_number)
            time.sleep(POLL_INTERVAL_S)
    assert process.returncode != 0
    assert read_directory_tree(tmp_path) == {}
