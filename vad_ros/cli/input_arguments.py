"""Command-line arguments that select the inputs, for every command that reads recordings."""

import argparse
from pathlib import Path

from vad_ros.cli.arguments import add_setting_arguments
from vad_ros.core import Settings
from vad_ros.core.settings import MessageSettings

TOPIC_HELP = 'Required if the bag has several topics of this type.'

_DETECTOR_SETTING_NAMES = [name for name, _ in Settings.get_specs()]
_AUDIO_DECODING_SETTING_NAMES = ('audio_format',)
_VOICE_CUE_SETTING_NAMES = ('audio_timeout', 'barge_in')
_BOX_SETTING_NAMES = ('box_kind', 'face_model')
_DETECTION_MESSAGE_SETTING_NAMES = [
    name
    for name, _ in MessageSettings.get_specs()
    if name not in _DETECTOR_SETTING_NAMES
    and name not in _AUDIO_DECODING_SETTING_NAMES
    and name not in _VOICE_CUE_SETTING_NAMES
]


def add_detector_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags that configure the detector, apart from the source of its boxes."""
    parser.add_argument(
        '--source-only',
        action='store_true',
        help='With the paper preset: skip the adaptation to each person, as the node does.',
    )
    parser.add_argument(
        '--field-of-view',
        type=float,
        default=0.0,
        help="Horizontal field of view in degrees, for distance. Default: the bag's CameraInfo.",
    )
    parser.add_argument(
        '--depth-topic', default='', help='Topic of aligned depth images, for distance.'
    )
    # `detector` has no flag: `--find-faces` and the available boxes determine it.
    excluded_names = ('detector', *_BOX_SETTING_NAMES)
    add_setting_arguments(
        parser, [name for name in _DETECTOR_SETTING_NAMES if name not in excluded_names]
    )


def add_recording_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags that select the source of boxes and a bag's image and detection topics."""
    source_group = parser.add_argument_group('source of detections').add_mutually_exclusive_group()
    source_group.add_argument(
        '--boxes',
        type=Path,
        help="CSV file of frame,person,x1,y1,x2,y2. Default: the bag's detections, or else the "
        "labels' boxes, or else the built-in face detector.",
    )
    source_group.add_argument(
        '--find-faces',
        action='store_true',
        help='Use the built-in face detector, and ignore any other boxes.',
    )
    add_setting_arguments(parser, _BOX_SETTING_NAMES)

    bag_group = parser.add_argument_group('bags')
    bag_group.add_argument('--image-topic', default='', help=TOPIC_HELP)
    bag_group.add_argument('--detections-topic', default='', help=TOPIC_HELP)
    add_setting_arguments(bag_group, _DETECTION_MESSAGE_SETTING_NAMES)


def add_audio_arguments(parser: argparse.ArgumentParser, *, include_voice_cue: bool = True) -> None:
    """Add the flags that select the audio, and optionally those that configure the voice cue."""
    audio_group = parser.add_argument_group('audio')
    audio_help = 'An audio file that starts at the first frame, or an audio topic.'
    if include_voice_cue:
        audio_help += ' Enables the voice cue.'
    audio_group.add_argument('--audio', default='', help=audio_help)
    audio_group.add_argument(
        '--audio-offset', type=float, default=0.0, help='Seconds by which to delay the audio.'
    )
    audio_group.add_argument(
        '--robot-speaking',
        default='',
        help='A std_msgs/Bool topic, or a CSV file of start,end. '
        'Default: any topic named robot_speaking.',
    )
    if include_voice_cue:
        audio_group.add_argument(
            '--voice-topic',
            default='',
            help='A std_msgs/Bool topic from an external VAD. Default: any topic named voice.',
        )
    add_setting_arguments(audio_group, _AUDIO_DECODING_SETTING_NAMES)
    if include_voice_cue:
        add_setting_arguments(audio_group, _VOICE_CUE_SETTING_NAMES)


def add_labeled_input_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the positional recordings, `--labels`, and the flags of `add_recording_arguments`."""
    parser.add_argument(
        'data', type=Path, nargs='+', help='Labelled bags or videos, or directories of them.'
    )
    parser.add_argument(
        '--labels',
        type=Path,
        help='Labels for a single recording, in any supported format. Default: NAME.csv or '
        'NAME.intervals.csv next to each recording.',
    )
    add_recording_arguments(parser)
