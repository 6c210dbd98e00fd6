"""Benchmark the speed of every interface, each against a baseline from the same run."""

import argparse
import importlib.util
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from vad_ros.cli.arguments import add_setting_arguments, get_setting_overrides, parse_positive_int
from vad_ros.cli.output import print_table
from vad_ros.core import InputError, Settings
from vad_ros.utils.filesystem import check_output_file, write_atomically, write_json

PARTS = ('backbone', 'detector', 'node', 'commands', 'train')

_COMMAND_DURATION_FACTOR = 3  # Commands get longer scenes, since their times include startup.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `vad-ros bench`."""
    parser.add_argument(
        'input', type=Path, nargs='?', help='A video of a face. Default: the demo video.'
    )
    parser.add_argument(
        '--parts',
        nargs='+',
        choices=PARTS,
        help='The benchmarks to run. train requires --corpus. Default: backbone, detector, '
        'commands and, if rclpy is installed, node.',
    )
    parser.add_argument(
        '--corpus',
        type=Path,
        help="A corpus directory. Also compare the backends' AUC on its validation split.",
    )
    parser.add_argument(
        '--seconds',
        type=parse_positive_int,
        default=20,
        help=f'The duration of each scene. The commands part uses {_COMMAND_DURATION_FACTOR} times '
        'this. Default: %(default)s.',
    )
    parser.add_argument('--output', type=Path, help='Also write the results to this JSON file.')
    parser.add_argument('--overwrite', action='store_true', help='Replace the output if it exists.')
    add_setting_arguments(parser, ['model', 'device', 'threads', 'backbone_weights', 'face_model'])


def run_command(arguments: argparse.Namespace) -> None:
    """Run the selected benchmarks, and print each table as soon as it is complete."""
    if arguments.output:
        check_output_file(arguments.output, overwrite=arguments.overwrite)
    parts = arguments.parts or _get_default_parts()
    if 'train' in parts and not arguments.corpus:
        raise InputError('--parts train requires --corpus')
    rows_by_table = {}
    for table_name, rows in _run_benchmarks(arguments, parts):
        rows_by_table[table_name] = rows
        print_table(rows)
    if arguments.output:
        with write_atomically(arguments.output) as temporary_path:
            write_json(temporary_path, rows_by_table)


def _get_default_parts() -> list[str]:
    """Return the benchmarks to run without `--parts`. `node` requires ROS."""
    parts = ['backbone', 'detector', 'commands']
    if importlib.util.find_spec('rclpy'):
        parts.append('node')
    return parts


def _run_benchmarks(
    arguments: argparse.Namespace, parts: Sequence[str]
) -> Iterator[tuple[str, list[dict[str, Any]]]]:
    """Run the benchmarks named in `parts`, and yield `(table name, rows)` for each result table.

    A row maps column titles to values. Imports are local, so that a benchmark's dependencies are
    needed only if it runs.
    """
    from vad_ros.benchmarks.synthetic_scenes import load_sample_clip
    from vad_ros.recordings.video_reader import get_demo_video_path

    overrides = get_setting_overrides(arguments)
    settings = Settings(**overrides)
    face_frames, dynamic_images = load_sample_clip(
        arguments.input or get_demo_video_path(), settings
    )
    if 'backbone' in parts:
        from vad_ros.benchmarks.accuracy import group_validation_clips
        from vad_ros.benchmarks.detector_speed import benchmark_backends
        from vad_ros.recordings.corpus import read_corpus

        clips_by_source = {}
        if arguments.corpus:
            clips_by_source = group_validation_clips(read_corpus(arguments.corpus))
        yield from benchmark_backends(settings, dynamic_images, clips_by_source)
    if 'detector' in parts:
        from vad_ros.benchmarks.detector_speed import benchmark_detector

        yield (
            'detector',
            benchmark_detector(face_frames, settings, dynamic_images[0], arguments.seconds),
        )
    if 'node' in parts:
        from vad_ros.benchmarks.node_speed import benchmark_node

        yield 'node', benchmark_node(face_frames, overrides, arguments.seconds)
    if 'commands' in parts:
        from vad_ros.benchmarks.command_speed import benchmark_commands

        setting_flags = [f'--{name.replace("_", "-")}={value}' for name, value in overrides.items()]
        duration_s = _COMMAND_DURATION_FACTOR * arguments.seconds
        yield 'commands', benchmark_commands(face_frames, setting_flags, duration_s)
    if 'train' in parts:
        from vad_ros.benchmarks.command_speed import benchmark_training

        yield 'train', benchmark_training(arguments.corpus)
