"""Start the node, publish a video or a webcam to it over ROS topics, and print who speaks."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from vad_ros.cli.arguments import add_setting_arguments, get_setting_overrides
from vad_ros.core import InputError, Settings
from vad_ros.faces.detectors import load_face_detector
from vad_ros.model.bundle import load_model
from vad_ros.recordings.labels.annotations import read_annotations
from vad_ros.recordings.recording import RecordedFrame, read_annotated_frames
from vad_ros.recordings.video_reader import Video, get_demo_video_path
from vad_ros.recordings.webcam import read_webcam_frames, resolve_webcam_device


def add_arguments(parser: argparse.ArgumentParser) -> None:
    input_group = parser.add_mutually_exclusive_group()
    input_group.add_argument(
        '--camera', help='A webcam, such as 0 or /dev/video0. Press Ctrl-C to stop.'
    )
    input_group.add_argument(
        'input', type=Path, nargs='?', metavar='VIDEO', help='A video file. Default: a sample clip.'
    )
    parser.add_argument(
        '--boxes',
        type=Path,
        help='CSV file of frame,person,x1,y1,x2,y2. Default: the built-in face detector.',
    )
    add_setting_arguments(parser, ['box_kind', 'cues', 'preset', 'model', 'device', 'face_model'])


def run_command(arguments: argparse.Namespace) -> None:
    """Start the node, publish the video or webcam and its boxes to it, and print who speaks."""
    from vad_ros.nodes.harness.demo import add_face_detections, play_recording

    node_parameters = get_setting_overrides(arguments)
    # Report invalid settings and models here, before the node's process starts.
    settings = Settings(**node_parameters)
    load_model(settings.model)

    input_path, recorded_frames = _open_input(arguments)
    if not arguments.boxes:
        face_detector = load_face_detector(settings.face_model)
        recorded_frames = add_face_detections(recorded_frames, face_detector)
        node_parameters['box_kind'] = 'face'
    print(f'Playing {input_path.name} to vad_node', flush=True)
    play_recording(recorded_frames, node_parameters)


def _open_input(arguments: argparse.Namespace) -> tuple[Path, Iterator[RecordedFrame]]:
    """Return the path of the webcam or video, and its frames."""
    if arguments.camera is not None:
        if arguments.boxes:
            raise InputError('--boxes requires a video, and cannot be combined with --camera')
        device_path = resolve_webcam_device(arguments.camera)
        return device_path, read_webcam_frames(device_path)
    annotations = read_annotations(arguments.boxes) if arguments.boxes else None
    video_path = arguments.input or get_demo_video_path()
    return video_path, read_annotated_frames(Video(video_path), annotations)
