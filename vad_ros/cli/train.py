"""Train a model from labelled videos or bags, or fine-tune an existing model."""

from __future__ import annotations

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vad_ros.cli.arguments import add_batch_arguments, add_setting_arguments, add_training_arguments
from vad_ros.cli.input_arguments import add_labeled_input_arguments
from vad_ros.cli.input_loading import load_labeled_clips
from vad_ros.cli.output import print_table
from vad_ros.core import InputError
from vad_ros.core.settings import PRIMITIVES
from vad_ros.utils.cache import open_cache
from vad_ros.utils.filesystem import prepare_output_directory

if TYPE_CHECKING:
    from vad_ros.recordings.corpus import Clip

_COMPARISON_TITLES = {'comparison': 'Held back', 'body_comparison': 'Held back, body cue'}
"""The table title for each comparison in the fine-tuning record."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `vad-ros train`."""
    add_labeled_input_arguments(parser)
    parser.add_argument('--output', type=Path, required=True, help='The model directory to create.')
    mode_group = parser.add_mutually_exclusive_group()
    mode_group.add_argument(
        '--from',
        dest='base',
        metavar='MODEL',
        help="Fine-tune this model directory, or the bundled model if it is 'default'.",
    )
    mode_group.add_argument(
        '--primitive',
        choices=PRIMITIVES,
        default=PRIMITIVES[0],
        help="The body cue's input. Of the optical flow methods, only dis runs in real time on "
        'a CPU.',
    )
    parser.add_argument(
        '--refit-fusion',
        action='store_true',
        help="With --from: fit the papers' body classifier to this scene alone, and refit its "
        'fusion weights.',
    )
    parser.add_argument(
        '--hold-out',
        action='append',
        default=[],
        metavar='GROUP',
        help='Exclude a group from training. Can be repeated.',
    )
    parser.add_argument(
        '--busy',
        action='append',
        default=[],
        metavar='SOURCE',
        help='A corpus subdirectory in which hands or objects are at the mouth most of the time. '
        'Can be repeated.',
    )
    add_training_arguments(parser)
    add_batch_arguments(parser)
    add_setting_arguments(parser, ['backbone_weights'])


def run_command(arguments: argparse.Namespace) -> None:
    """Train a model or fine-tune the `--from` model, write it to `--output`, and print metrics."""
    from vad_ros.evaluation.track_matching import ensure_face_annotations
    from vad_ros.model.bundle import load_model
    from vad_ros.training.config import TrainingConfig
    from vad_ros.training.fine_tuning import fine_tune_model
    from vad_ros.training.train import train_model
    from vad_ros.utils.parallel import use_dask_cluster

    prepare_output_directory(arguments.output)
    config = TrainingConfig(
        seed=arguments.seed % 2**32,  # Maps any integer to an unsigned 32-bit seed.
        held_out_groups=tuple(arguments.hold_out),
        step_scale=arguments.effort / 100,  # `--effort` is a percentage of the training steps.
        occluded_mouth_sources=tuple(arguments.busy),
    )
    cache_directory = open_cache(arguments.cache)
    base_model = load_model(arguments.base) if arguments.base else None
    clips = [
        ensure_face_annotations(clip, cache_directory) for clip in load_labeled_clips(arguments)
    ]
    _validate_arguments(arguments, clips)
    with use_dask_cluster(arguments.scheduler):
        if base_model is None:
            validation_metrics = train_model(
                clips,
                arguments.output,
                config,
                arguments.primitive,
                arguments.backbone_weights or '',
                cache_directory=cache_directory,
                job_count=arguments.jobs,
            )
            _print_validation_metrics(validation_metrics)
        else:
            record = fine_tune_model(
                base_model,
                clips,
                arguments.output,
                config,
                refit_fusion=arguments.refit_fusion,
                cache_directory=cache_directory,
                job_count=arguments.jobs,
            )
            _print_fine_tuning_record(record, arguments.output)
    print(f'The model is in {arguments.output}')


def _validate_arguments(arguments: argparse.Namespace, clips: Sequence[Clip]) -> None:
    """Raise `InputError` for a group or source that no clip has, or for conflicting flags.

    A group (`--hold-out`) is a set of clips that may show the same person. A source (`--busy`) is a
    corpus subdirectory. `arguments.base` is the model of `--from`.
    """
    if unknown_groups := set(arguments.hold_out) - {clip.group for clip in clips}:
        raise InputError(f'--hold-out names {min(unknown_groups)!r}, but no clip is in that group')
    if unknown_sources := set(arguments.busy) - {clip.source for clip in clips}:
        raise InputError(
            f'--busy names {min(unknown_sources)!r}, but no clip is in that subdirectory'
        )
    if arguments.busy and arguments.base:
        raise InputError('--busy applies only to training from scratch; remove --busy or --from')
    if arguments.refit_fusion and not arguments.base:
        raise InputError(
            '--refit-fusion requires --from; training from scratch always fits the fusion'
        )


def _print_validation_metrics(metrics_by_source: Mapping[str, Mapping[str, Any]]) -> None:
    """Print a table for each source (corpus subdirectory), with a row per named set of settings.

    `metrics_by_source` is keyed by source, then by the name of the settings, then by metric.
    """
    for source, metrics_by_settings in metrics_by_source.items():
        title = f'Validation: {source}'
        print_table([{title: name, **metrics} for name, metrics in metrics_by_settings.items()])


def _print_fine_tuning_record(record: Mapping[str, Any], model_directory: Path) -> None:
    """Print the held-out metrics before and after fine-tuning, and any refitted fusion weights.

    `record` is the result of `fine_tune_model`. It has `scene_auc` only with `--refit-fusion`,
    which refits the body motion classifier (the papers' chain) and its weight in the cue fusion.
    """
    from vad_ros.evaluation.comparison import build_comparison_table, describe_comparison
    from vad_ros.model.bundle import load_model

    for record_key, title in _COMPARISON_TITLES.items():
        if comparison := record.get(record_key):
            print_table(build_comparison_table(comparison, (title, 'Before', 'After')))
            print(describe_comparison(comparison, 'the new model'), end='\n\n')
    if 'scene_auc' in record:
        weights = load_model(str(model_directory)).fusion_weights
        print(
            f"The papers' chain has an AUC of {record['scene_auc']:.3f} in this scene. It earns a "
            f'weight of {weights["hidden_body"]:.2f} for hidden mouths, and '
            f'{weights["unmeasured_body"]:.2f} with the body cue alone.'
        )
