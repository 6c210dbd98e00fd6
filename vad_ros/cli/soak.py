"""Check that memory stays constant and events stay paired during a long run with faulty input."""

import argparse
from pathlib import Path

from vad_ros.cli.arguments import add_setting_arguments, get_setting_overrides, parse_positive_int
from vad_ros.cli.output import print_table
from vad_ros.core import Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `vad-ros soak`."""
    parser.add_argument(
        'input', type=Path, nargs='?', help='A video of a person speaking. Default: the demo video.'
    )
    parser.add_argument(
        '--frames',
        type=parse_positive_int,
        default=1_000_000,
        help='The number of frames in the detector soak. Default: %(default)s.',
    )
    parser.add_argument(
        '--people',
        type=parse_positive_int,
        default=10_000,
        help='The number of people who appear in the detector soak. Default: %(default)s.',
    )
    parser.add_argument(
        '--seconds',
        type=parse_positive_int,
        default=600,
        help='The duration of the live node soak. Default: %(default)s.',
    )
    parser.add_argument(
        '--only', choices=('detector', 'node'), help='Run only this soak. Default: both.'
    )
    add_setting_arguments(parser, ['model', 'device', 'adapt', 'face_model'])


def run_command(arguments: argparse.Namespace) -> None:
    """Run the selected soak tests, print their results, and raise `VadError` if any has failed."""
    from vad_ros.benchmarks.detector_soak import soak_detector
    from vad_ros.benchmarks.soak_monitor import check_soak_results
    from vad_ros.benchmarks.synthetic_scenes import load_sample_clip
    from vad_ros.recordings.video_reader import get_demo_video_path

    overrides = get_setting_overrides(arguments)
    settings = Settings(**overrides)
    face_frames = load_sample_clip(
        arguments.input or get_demo_video_path(), settings
    ).recorded_frames
    rows = []
    if arguments.only in (None, 'node'):
        from vad_ros.benchmarks.node_soak import soak_node  # Imports ROS.

        rows.append(soak_node(face_frames, arguments.seconds, overrides))
    if arguments.only in (None, 'detector'):
        rows.append(soak_detector(settings, face_frames, arguments.frames, arguments.people))
    print_table(rows)
    check_soak_results(rows)
