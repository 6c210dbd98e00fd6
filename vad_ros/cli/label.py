"""Generate model-labelled speaker annotations for videos or bags, from their images and audio."""

import argparse
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from vad_ros.cli.arguments import add_job_arguments, add_setting_arguments
from vad_ros.cli.input_arguments import add_audio_arguments, add_recording_arguments
from vad_ros.cli.input_loading import open_detection_source
from vad_ros.cli.output import print_table
from vad_ros.core import InputError
from vad_ros.utils.filesystem import decode_filename, prepare_output_directory, write_atomically

_RESERVED_CLIP_NAME = 'clips'  # Its label file would overwrite the corpus index, clips.csv.
_INDEX_COLUMNS = ('clip', 'recording', 'group', 'labels', 'image_topic', 'original')
_LABEL_SOURCE = 'model_audio'


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `vad-ros label`."""
    parser.add_argument('inputs', type=Path, nargs='+', help='Videos or bags.')
    parser.add_argument(
        '--output',
        type=Path,
        required=True,
        help='The corpus directory to create. It is valid input for evaluate and train.',
    )
    add_setting_arguments(parser, ['model'])
    add_job_arguments(parser)
    add_recording_arguments(parser)
    add_audio_arguments(parser, include_voice_cue=False)


def run_command(arguments: argparse.Namespace) -> None:
    """Pseudo-label each recording's speakers, write them to `--output`, and print a summary."""
    from vad_ros.utils.parallel import run_in_parallel, use_dask_cluster

    recording_paths = [path.resolve() for path in arguments.inputs]
    _check_per_recording_files(arguments)
    paths_by_clip_name = _assign_clip_names(recording_paths)
    prepare_output_directory(arguments.output)
    with (
        write_atomically(arguments.output) as temporary_directory,
        use_dask_cluster(arguments.scheduler),
    ):
        temporary_directory.mkdir()
        tasks = [
            partial(
                _label_recording_file, arguments, recording_path, temporary_directory / clip_name
            )
            for clip_name, recording_path in paths_by_clip_name.items()
        ]
        summaries = run_in_parallel('Recordings', arguments.jobs, tasks)
        _write_corpus_index(temporary_directory, paths_by_clip_name, arguments)
    named_summaries = zip(paths_by_clip_name, summaries, strict=True)
    print_table([{'Recording': clip_name, **summary} for clip_name, summary in named_summaries])
    print(
        f'The labels in {arguments.output} are model-labelled suggestions. Correct them in '
        '*.intervals.csv, where the doubtful stretches come first.'
    )


def _check_per_recording_files(arguments: argparse.Namespace) -> None:
    """Raise `InputError` if a file that describes one recording is passed with several."""
    if len(arguments.inputs) == 1:
        return
    values_by_flag = {
        '--boxes': arguments.boxes,
        '--audio': arguments.audio,
        '--robot-speaking': arguments.robot_speaking,
    }
    for flag, value in values_by_flag.items():
        if value and Path(value).is_file():
            raise InputError(
                f'the file of {flag} applies to one recording, but there are '
                f'{len(arguments.inputs)} inputs; label them separately'
            )


def _assign_clip_names(recording_paths: Sequence[Path]) -> dict[str, Path]:
    """Return the recording paths by clip name: the file stem, which also names the label files.

    Raise `InputError` if a name is repeated, ignoring case, or if its label file would overwrite
    the list of clips, clips.csv.
    """
    from vad_ros.recordings.corpus import get_stem_path

    paths_by_clip_name = {}
    used_names = {_RESERVED_CLIP_NAME}  # In lower case, for case-insensitive file systems.
    for recording_path in recording_paths:
        clip_name = decode_filename(get_stem_path(recording_path).name).replace('\\', '_').strip()
        if clip_name.lower() in used_names:
            raise InputError(
                f'each recording needs a unique name other than "{_RESERVED_CLIP_NAME}"; '
                f'rename {recording_path}'
            )
        used_names.add(clip_name.lower())
        paths_by_clip_name[clip_name] = recording_path
    return paths_by_clip_name


def _label_recording_file(
    arguments: argparse.Namespace, recording_path: Path, output_stem: Path
) -> dict[str, float]:
    """Pseudo-label one recording, and write its label files to `output_stem` plus suffixes.

    Return a summary by column title: the person count, and each label's person-seconds.
    """
    from vad_ros.training.pseudo_labels.recording_labeler import label_recording

    return label_recording(open_detection_source(arguments, recording_path), output_stem)


def _write_corpus_index(
    temporary_directory: Path, paths_by_clip_name: Mapping[str, Path], arguments: argparse.Namespace
) -> None:
    """Write clips.csv, the dataset's list of recordings, into `temporary_directory`.

    Relative paths are relative to `--output`, to which the file is later moved. Each clip is its
    own group (the unit that training never splits).
    """
    from vad_ros.recordings.corpus import INDEX_FILENAME, format_location_cells
    from vad_ros.recordings.tables import escape_formula, write_table

    rows = []
    for clip_name, recording_path in paths_by_clip_name.items():
        name_cell = escape_formula(clip_name)
        relative_cell, absolute_cell = format_location_cells(recording_path, arguments.output)
        rows.append(
            (
                name_cell,
                relative_cell,
                name_cell,  # The `group` column.
                _LABEL_SOURCE,
                arguments.image_topic,
                absolute_cell,
            )
        )
    write_table(temporary_directory / INDEX_FILENAME, _INDEX_COLUMNS, rows)
