"""Build settings, recording options and clips from the arguments of `input_arguments`."""

import argparse
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from vad_ros.cli.arguments import get_setting_overrides
from vad_ros.cli.path_validation import check_output_paths
from vad_ros.core import InputError
from vad_ros.core.settings import MessageSettings
from vad_ros.evaluation.detection_source import DetectionSource
from vad_ros.recordings.corpus import (
    Clip,
    create_clip_from_sidecars,
    get_stem_path,
    is_corpus,
    read_corpus,
)
from vad_ros.recordings.labels.annotations import read_annotations
from vad_ros.recordings.loader import open_recording
from vad_ros.recordings.options import AudioOptions, RecordingOptions
from vad_ros.utils.filesystem import decode_filename

_MAX_AUDIO_OFFSET_S = 4e9  # In nanoseconds, this still fits a 64-bit stamp.


def build_settings(arguments: argparse.Namespace) -> MessageSettings:
    """Return the settings from the command line. `--audio` enables the voice cue."""
    # `vision_msgs` stands for any external boxes. `DetectionSource` selects the actual source.
    detector = 'builtin' if arguments.find_faces else 'vision_msgs'
    settings = MessageSettings(**get_setting_overrides(arguments), detector=detector)
    if getattr(arguments, 'audio', ''):
        return settings.enable_voice_cue()
    return settings


def build_recording_options(arguments: argparse.Namespace) -> RecordingOptions:
    """Return the options for reading recordings, with defaults for flags that the command lacks."""
    settings = build_settings(arguments)
    audio_offset_s = getattr(arguments, 'audio_offset', 0.0)
    if not abs(audio_offset_s) < _MAX_AUDIO_OFFSET_S:  # This also rejects NaN.
        raise InputError(
            f'--audio-offset must be a number of seconds between -{_MAX_AUDIO_OFFSET_S:g} and '
            f'{_MAX_AUDIO_OFFSET_S:g}, not {audio_offset_s}'
        )
    audio_options = AudioOptions(
        source=getattr(arguments, 'audio', ''),
        offset_s=audio_offset_s,
        robot_speaking_source=getattr(arguments, 'robot_speaking', ''),
        voice_topic=getattr(arguments, 'voice_topic', ''),
    )
    return RecordingOptions(
        image_topic=arguments.image_topic,
        detections_topic=arguments.detections_topic,
        settings=settings,
        audio=audio_options,
        depth_topic=getattr(arguments, 'depth_topic', ''),
        field_of_view_deg=getattr(arguments, 'field_of_view', 0.0),
    )


def open_detection_source(arguments: argparse.Namespace, path: Path) -> DetectionSource:
    """Open the recording at `path`, with the source of boxes that the arguments select."""
    options = build_recording_options(arguments)
    recording = open_recording(path, options)
    boxes = None
    if arguments.boxes:
        boxes = read_annotations(arguments.boxes, 'boxes', options.settings.box_kind)
    return DetectionSource(recording, options.settings, boxes, options=options)


def load_labeled_clips(arguments: argparse.Namespace) -> list[Clip]:
    """Return a clip, a recording with its labels, for each video or bag in `arguments.data`.

    A directory of recordings (a corpus) gives several clips. The clips' names are made unique.
    """
    options = build_recording_options(arguments)
    paths = [path.absolute() for path in arguments.data]
    _check_single_recording_flags(arguments, options.audio, paths)
    clips = []
    for path in dict.fromkeys(paths):
        clips += _load_clips_from_path(path, arguments.labels, options)
    # A corpus may refer to recordings outside its directory, which are inputs too.
    check_output_paths(arguments, (clip.recording_path for clip in clips))

    clips = [replace(clip, name=decode_filename(clip.name)) for clip in clips]
    if arguments.boxes:  # With this flag, the check above allows only one recording.
        clips = [replace(clips[0], boxes_path=arguments.boxes.absolute())]
    if arguments.box_kind:
        clips = [replace(clip, box_kind=options.settings.box_kind) for clip in clips]
    return _make_names_unique(clips)


def _check_single_recording_flags(
    arguments: argparse.Namespace, audio_options: AudioOptions, paths: Sequence[Path]
) -> None:
    """Raise `InputError` if a file that describes one recording is passed with several."""
    if (arguments.labels or arguments.boxes) and _has_multiple_recordings(paths):
        raise InputError(
            '--labels and --boxes require a single recording; '
            'for several recordings, put the files next to each one'
        )
    audio_sources = (audio_options.source, audio_options.robot_speaking_source)
    has_audio_file = any(Path(source).is_file() for source in audio_sources)
    if has_audio_file and _has_multiple_recordings(paths):
        raise InputError('a file for --audio or --robot-speaking requires a single recording')


def _has_multiple_recordings(paths: Sequence[Path]) -> bool:
    """Return whether there are several paths, or the only one is a directory of recordings."""
    return len(paths) > 1 or is_corpus(paths[0])


def _load_clips_from_path(
    path: Path, labels_path: Path | None, options: RecordingOptions
) -> list[Clip]:
    """Return the clips of a directory of recordings, or the single clip of a bag or video.

    Without `labels_path`, a single recording's labels are the CSV files with the same stem.
    """
    if not path.exists():
        raise InputError(f'there is no bag, video or directory {path}')
    stem_path = get_stem_path(path)
    name = stem_path.name
    if is_corpus(path):
        return read_corpus(path, options)
    if labels_path:
        return [Clip(name, path, labels_path.absolute(), group=name, options=options)]
    return [create_clip_from_sidecars(name, path, stem_path, options)]


def _make_names_unique(clips: Sequence[Clip]) -> list[Clip]:
    """Append the clip's 1-based position in `clips` to each name that occurs more than once."""
    name_counts = Counter(clip.name for clip in clips)
    return [
        clip if name_counts[clip.name] == 1 else replace(clip, name=f'{clip.name} ({position})')
        for position, clip in enumerate(clips, start=1)
    ]
