"""Evaluate the detector or a bag's recorded statuses against labels; tune or compare settings."""

import argparse
import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vad_ros.cli.arguments import add_job_arguments
from vad_ros.cli.input_arguments import (
    TOPIC_HELP,
    add_audio_arguments,
    add_detector_arguments,
    add_labeled_input_arguments,
)
from vad_ros.cli.input_loading import build_settings, load_labeled_clips
from vad_ros.cli.output import print_table
from vad_ros.cli.tuning_arguments import (
    add_tuning_arguments,
    build_comparison_settings,
    build_recommended_parameters,
)
from vad_ros.core import InputError
from vad_ros.core.settings import MessageSettings
from vad_ros.recordings.corpus import Clip
from vad_ros.recordings.labels.datasets import list_dynamic_images
from vad_ros.utils.filesystem import prepare_output_directory, write_atomically, write_json

if TYPE_CHECKING:
    from vad_ros.evaluation.clip_result import ClipResult

_SUMMARY_FILENAME = 'evaluation.json'
_REPORT_FILENAME = 'report.html'
_PARAMETERS_FILENAME = 'params.yaml'


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_labeled_input_arguments(parser)
    parser.add_argument(
        '--output', type=Path, help='New directory for the JSON results and the HTML report.'
    )
    parser.add_argument(
        '--no-pictures', action='store_true', help='Omit the face images from the report.'
    )
    parser.add_argument(
        '--split',
        choices=('train', 'validation', 'all'),
        help='The corpus split to evaluate. Default: validation if there is one, or else all.',
    )
    parser.add_argument(
        '--recorded',
        action='store_true',
        help="Evaluate the bag's recorded statuses instead of running the detector.",
    )
    parser.add_argument('--status-topic', default='', help=TOPIC_HELP)
    add_tuning_arguments(parser)
    add_job_arguments(parser)
    add_detector_arguments(parser)
    add_audio_arguments(parser)


def run_command(arguments: argparse.Namespace) -> None:
    """Evaluate the inputs against their labels, print the metrics, and write any `--output`.

    If requested, also evaluate a second set of settings for comparison, or tune the thresholds.
    """
    from vad_ros.evaluation.comparison import compare_results
    from vad_ros.evaluation.summary import summarize_results
    from vad_ros.evaluation.tuning import tune_thresholds
    from vad_ros.utils.parallel import use_dask_cluster

    settings = build_settings(arguments)
    comparison_settings = build_comparison_settings(arguments)
    if arguments.output:
        prepare_output_directory(arguments.output)
    is_image_dataset = _is_dynamic_image_dataset(arguments.data)
    should_tune = arguments.tune or arguments.max_false_starts < math.inf
    should_compare = comparison_settings is not None
    if should_tune and (is_image_dataset or settings.preset == 'paper'):
        raise InputError("there is nothing to tune: the papers' method has no thresholds")
    if (should_tune or should_compare) and _get_status_topic(arguments) is not None:
        raise InputError('tuning and comparing run the detector, so omit --recorded')

    clips = []
    if not is_image_dataset:
        clips = _select_split(load_labeled_clips(arguments), arguments.split)
    comparison_results = []
    with use_dask_cluster(arguments.scheduler):
        results = _evaluate_inputs(arguments, clips, settings, search_thresholds=should_tune)
        if comparison_settings is not None:
            comparison_results = _evaluate_inputs(arguments, clips, comparison_settings)

    summary = summarize_results(results)
    summary['model_labelled'] = any(clip.is_model_labelled for clip in clips)
    summary['settings'] = {**vars(settings), 'source_only': arguments.source_only}
    if comparison_settings is not None:
        summary['comparison'] = compare_results(results, comparison_results)
        summary['comparison']['settings'] = vars(comparison_settings)
    if should_tune:
        group_names = [clip.group for clip in clips]
        summary['tuning'] = tune_thresholds(
            results, group_names, settings, arguments.max_false_starts
        )

    _print_summary(summary, results)
    if arguments.output:
        thumbnail_clips = [] if arguments.no_pictures else clips
        _write_outputs(arguments.output, summary, results, thumbnail_clips)


def _is_dynamic_image_dataset(paths: Sequence[Path]) -> bool:
    """Return whether `paths` is one directory of precomputed dynamic images (motion summaries)."""
    return len(paths) == 1 and bool(list_dynamic_images(paths[0]))


def _get_status_topic(arguments: argparse.Namespace) -> str | None:
    """Return the bag topic whose recorded statuses to evaluate, or `None` to run the detector.

    An empty string selects the topic by its message type.
    """
    if arguments.recorded or arguments.status_topic:
        return str(arguments.status_topic)
    return None


def _select_split(clips: Sequence[Clip], split: str | None) -> list[Clip]:
    """Return the labeled clips of `split`: 'train', 'validation' or 'all'.

    `None` means 'validation', with a printed notice, if any clip has that split, or else 'all'.
    """
    if split is None and any(clip.split == 'validation' for clip in clips):
        split = 'validation'
        print('Scoring the validation split; --split chooses another.')
    selected_clips = [clip for clip in clips if clip.label_source != 'none']
    if split not in (None, 'all'):
        selected_clips = [clip for clip in selected_clips if clip.split == split]
    if not selected_clips:
        raise InputError(f'no labelled clip has the split {split}')
    return selected_clips


def _evaluate_inputs(
    arguments: argparse.Namespace,
    clips: Sequence[Clip],
    settings: MessageSettings,
    *,
    search_thresholds: bool = False,
) -> 'list[ClipResult]':
    """Return a result for each of `clips`, evaluated in parallel.

    If `clips` is empty, the input is a directory of precomputed dynamic images (motion summaries),
    which gives one result. `search_thresholds` adds the error counts that tuning needs.
    """
    from vad_ros.evaluation.clip_evaluation import evaluate_clip
    from vad_ros.evaluation.dynamic_image_evaluation import evaluate_dynamic_images
    from vad_ros.utils.parallel import run_in_parallel

    if not clips:
        directory = arguments.data[0]
        return [evaluate_dynamic_images(directory.name, list_dynamic_images(directory), settings)]
    tasks = []
    for clip in clips:
        # The options have their own copy of the settings, which controls how a bag is parsed.
        options = replace(clip.options, settings=settings)
        task = functools.partial(
            evaluate_clip,
            replace(clip, options=options),
            settings,
            _get_status_topic(arguments),
            source_only=arguments.source_only,
            search_thresholds=search_thresholds,
        )
        tasks.append(task)
    return run_in_parallel('Recordings', arguments.jobs, tasks)


def _print_summary(summary: dict[str, Any], results: 'Sequence[ClipResult]') -> None:
    """Print the tables of `summary`, the content of `evaluation.json`, and any input problems."""
    from vad_ros.evaluation.formatting import build_overall_table, build_person_table, describe_gaps
    from vad_ros.evaluation.report_sections import build_report_sections

    print_table(build_person_table(summary))
    print_table(build_overall_table(summary))
    for result in results:
        if result.gaps:
            print(f'{result.name}: {describe_gaps(result.gaps)}')
        for hint in result.remediation_hints:
            print(f'{result.name}: {hint}')
    for section in build_report_sections(summary):
        if section.table:
            print_table(section.table)
        print(section.conclusion, end='\n\n')
    if summary['model_labelled']:
        print('Some labels are model-labelled, so the figures show agreement with that model.')


def _write_outputs(
    output_directory: Path,
    summary: dict[str, Any],
    results: 'Sequence[ClipResult]',
    thumbnail_clips: Sequence[Clip],
) -> None:
    """Atomically write the JSON summary, the HTML report and any recommended parameters.

    `thumbnail_clips` has the clip of each result, or is empty for a report without face images.
    """
    from vad_ros.evaluation.report import write_report
    from vad_ros.utils.parameter_files import write_parameters

    parameters = build_recommended_parameters(summary)
    with write_atomically(output_directory) as temporary_directory:
        temporary_directory.mkdir()
        write_json(temporary_directory / _SUMMARY_FILENAME, summary)
        write_report(temporary_directory / _REPORT_FILENAME, summary, results, thumbnail_clips)
        if parameters:
            write_parameters(temporary_directory / _PARAMETERS_FILENAME, parameters)
    print(f'The report is {output_directory / _REPORT_FILENAME}')
    if parameters:
        parameters_path = output_directory / _PARAMETERS_FILENAME
        print(f'To use the recommended settings, launch with params_file:={parameters_path}')
