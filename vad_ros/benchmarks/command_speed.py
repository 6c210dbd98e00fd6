"""Measure the wall time of complete `vad-ros` commands, including process startup."""

import itertools
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vad_ros.benchmarks.synthetic_scenes import IMAGE_SIZES_PX, generate_crowd_scene
from vad_ros.benchmarks.video_perturbations import get_detections
from vad_ros.core import VadError
from vad_ros.recordings.bags.writer import write_frames_to_bag
from vad_ros.recordings.labels.annotations import Annotations, write_annotations
from vad_ros.recordings.loader import open_recording
from vad_ros.recordings.recording import RecordedFrame
from vad_ros.recordings.video_writer import open_video_writer

_FRAME_RATE_HZ = 25
_PERSON_COUNT = 3
_RESOLUTION = '720p'
_LABEL_SEGMENT_FRAMES = 100

# These file names are also the values of the table's `input` column.
_VIDEO_FILENAME = 'video.mp4'
_JPEG_BAG_FILENAME = 'JPEG bag'
_RAW_BAG_FILENAME = 'raw bag'


def benchmark_commands(
    face_frames: Sequence[RecordedFrame], setting_flags: Sequence[str], duration_s: int
) -> list[dict[str, Any]]:
    """Time `vad-ros run` and `evaluate` on a video and two bags, and return a table row for each.

    The recordings last `duration_s`, and show tiled copies of `face_frames`, a short video of one
    face. `setting_flags` are passed to every command.
    """
    scene = generate_crowd_scene(
        face_frames, _RESOLUTION, _PERSON_COUNT, frame_rate_hz=_FRAME_RATE_HZ
    )
    recorded_frames = list(itertools.islice(scene, duration_s * _FRAME_RATE_HZ))
    rows = []
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        input_paths = _write_recordings(directory, recorded_frames)
        annotations_path = directory / 'boxes.csv'
        write_annotations(annotations_path, _create_annotations(recorded_frames))
        for input_path in input_paths:
            rows += _time_commands_on_recording(
                input_path, annotations_path, setting_flags, duration_s
            )
    return rows


def benchmark_training(corpus_directory: Path) -> list[dict[str, Any]]:
    """Time `vad-ros train` with an empty and then a full feature cache, as two table rows."""
    rows = []
    with tempfile.TemporaryDirectory() as cache_directory:
        for cache_state in ('cold', 'cached'):
            output_directory = Path(cache_directory, cache_state)
            elapsed_s = _time_command(
                [
                    'train',
                    corpus_directory,
                    '--cache',
                    cache_directory,
                    '--output',
                    output_directory,
                ]
            )
            rows.append({'train': cache_state, 'minutes': elapsed_s / 60})
    return rows


def _write_recordings(directory: Path, recorded_frames: Sequence[RecordedFrame]) -> list[Path]:
    """Write the frames as a video, a JPEG bag and a raw bag, and return the three paths."""
    video_path = directory / _VIDEO_FILENAME
    with open_video_writer(video_path, _FRAME_RATE_HZ, IMAGE_SIZES_PX[_RESOLUTION]) as write_frame:
        for recorded_frame in recorded_frames:
            write_frame(recorded_frame.frame.stamp, recorded_frame.frame.pixels)
    jpeg_bag_path = directory / _JPEG_BAG_FILENAME
    write_frames_to_bag(jpeg_bag_path, recorded_frames, class_id='person', jpeg=True)
    raw_bag_path = directory / _RAW_BAG_FILENAME
    write_frames_to_bag(raw_bag_path, recorded_frames, class_id='person', jpeg=False)
    return [video_path, jpeg_bag_path, raw_bag_path]


def _create_annotations(recorded_frames: Sequence[RecordedFrame]) -> Annotations:
    """Return the frames' boxes, with dummy labels that alternate between speaking and silent.

    `vad-ros evaluate` requires labels, but the benchmark measures only its run time.
    """
    annotations = Annotations()
    for recorded_frame in recorded_frames:
        frame_index = recorded_frame.frame_index
        is_speaking = frame_index // _LABEL_SEGMENT_FRAMES % 2 == 0
        annotations.boxes[frame_index] = get_detections(recorded_frame)
        for detection in annotations.boxes[frame_index]:
            annotations.labels[detection.id][frame_index] = is_speaking
    return annotations


def _time_commands_on_recording(
    input_path: Path, annotations_path: Path, setting_flags: Sequence[str], duration_s: int
) -> list[dict[str, Any]]:
    """Time `vad-ros run` and `evaluate` on one recording, and return a table row for each.

    `times_real_time` is the recording's `duration_s` divided by the run time. `times_decoding` is
    the run time divided by the time to only decode the recording.
    """
    decoding_s = _time_decoding(input_path)
    run_flags = ['--output', f'{input_path}.csv']
    if input_path.name == _VIDEO_FILENAME:  # Only the bags contain detections.
        run_flags += ['--boxes', str(annotations_path)]
    evaluate_flags = ['--labels', str(annotations_path), '--box-kind', 'person']
    rows = []
    for command, command_flags in (('run', run_flags), ('evaluate', evaluate_flags)):
        elapsed_s = _time_command([command, input_path, *command_flags, *setting_flags])
        rows.append(
            {
                'command': command,
                'input': input_path.name,
                'seconds': elapsed_s,
                'times_real_time': duration_s / elapsed_s,
                'times_decoding': elapsed_s / decoding_s,
            }
        )
    return rows


def _time_decoding(input_path: Path) -> float:
    """Return the seconds that it takes to open a recording and decode all of its frames."""
    start_time_s = time.perf_counter()
    for _ in open_recording(input_path):
        pass
    return time.perf_counter() - start_time_s


def _time_command(arguments: Sequence[object]) -> float:
    """Run `vad-ros` in a subprocess, and return its wall time in seconds.

    If it fails, raise `VadError` with the last line of its standard error.
    """
    command_line = [sys.executable, '-m', 'vad_ros.cli.main', *map(str, arguments)]
    start_time_s = time.perf_counter()
    completed = subprocess.run(command_line, capture_output=True, text=True)
    if completed.returncode != 0:
        last_error_line = completed.stderr.strip().rpartition('\n')[2]
        raise VadError(last_error_line)
    return time.perf_counter() - start_time_s
