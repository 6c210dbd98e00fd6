"""Convert a video and its boxes to a bag of images and detections."""

import argparse
from pathlib import Path

from vad_ros.cli.arguments import add_setting_arguments, get_setting_overrides
from vad_ros.core import InputError, Settings
from vad_ros.utils.filesystem import prepare_output_directory


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('input', type=Path, help='A video file.')
    parser.add_argument('--output', type=Path, required=True, help='The new bag directory.')
    parser.add_argument('--boxes', type=Path, help='CSV file of frame,person,x1,y1,x2,y2.')
    parser.add_argument(
        '--jpeg', action='store_true', help='Store the images as JPEG: smaller, but lossy.'
    )
    add_setting_arguments(parser, ['box_kind'])


def run_command(arguments: argparse.Namespace) -> None:
    """Write a video's frames to a new bag, with any `--boxes` as detection messages."""
    from vad_ros.recordings.bags.writer import write_frames_to_bag
    from vad_ros.recordings.labels.annotations import read_annotations
    from vad_ros.recordings.recording import read_annotated_frames
    from vad_ros.recordings.video_reader import Video

    settings = Settings(**get_setting_overrides(arguments))
    video = Video(arguments.input)
    annotations = None
    if arguments.boxes:
        annotations = read_annotations(arguments.boxes)
        if not any(frame_index < video.frame_count for frame_index in annotations.boxes):
            raise InputError(
                f'{arguments.boxes} has no box for any frame of the video; frame indices start at 0'
            )
    prepare_output_directory(arguments.output)
    write_frames_to_bag(
        arguments.output,
        read_annotated_frames(video, annotations),
        class_id=settings.box_kind,
        jpeg=arguments.jpeg,
    )
    print(f'The bag is in {arguments.output}')
