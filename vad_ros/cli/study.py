"""Run both papers' experiments with leave-one-person-out cross-validation."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from vad_ros.cli.arguments import add_batch_arguments, add_setting_arguments, add_training_arguments
from vad_ros.cli.input_arguments import add_labeled_input_arguments
from vad_ros.cli.input_loading import load_labeled_clips
from vad_ros.core import InputError
from vad_ros.utils.cache import open_cache
from vad_ros.utils.filesystem import prepare_output_directory

if TYPE_CHECKING:
    from vad_ros.recordings.corpus import Clip
    from vad_ros.studies.dataset import FeatureConfig, StudyDataset


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `vad-ros study`."""
    add_labeled_input_arguments(parser)
    parser.add_argument(
        '--output', type=Path, required=True, help='The directory to create for the results.'
    )
    parser.add_argument(
        '--flows',
        nargs='*',
        choices=('brox', 'tvl1', 'dis'),
        default=['brox', 'tvl1'],
        help='The optical flow methods to compare. Default: brox and tvl1, as in the paper.',
    )
    parser.add_argument(
        '--alexnet-weights',
        type=Path,
        help="The weights of torchvision's AlexNet, as a .pth or .safetensors file.",
    )
    parser.add_argument(
        '--grad-cam',
        action='store_true',
        help='Also write grad_cam.png, which shows images of people from the input.',
    )
    add_training_arguments(parser)
    add_batch_arguments(parser)
    add_setting_arguments(parser, ['model', 'backbone_weights'])


def run_command(arguments: argparse.Namespace) -> None:
    """Run the published experiments, write the results to `--output`, and print the tables."""
    from vad_ros.studies.dataset import RGB_METHOD
    from vad_ros.studies.experiments import StudyConfig, run_study
    from vad_ros.utils.parallel import use_dask_cluster
    from vad_ros.utils.pretrained_weights import RESNET50

    prepare_output_directory(arguments.output)
    config = StudyConfig(
        seed=arguments.seed % 2**32,  # Maps any integer to an unsigned 32-bit seed.
        step_scale=arguments.effort / 100,  # `--effort` is a percentage of the training steps.
        renders_grad_cam=arguments.grad_cam,
        backbone_weights=arguments.backbone_weights or '',
    )
    feature_config = _create_feature_config(arguments, config.seed)
    # Reject missing or invalid weights before the slow feature extraction.
    feature_config.create_backends(RGB_METHOD)
    if config.renders_grad_cam:
        RESNET50.locate_file(config.backbone_weights)
    with use_dask_cluster(arguments.scheduler):
        dataset, clips = _build_dataset(arguments, feature_config)
        print(run_study(dataset, clips, config, arguments.output, arguments.jobs), end='')


def _create_feature_config(arguments: argparse.Namespace, seed: int) -> FeatureConfig:
    """Return the feature extractors' weight paths and the augmentation seed.

    The paths are absolute, so that workers with another working directory can open them.
    """
    from vad_ros.cues.body.backends import BACKBONE_FILENAME
    from vad_ros.model.bundle import load_model
    from vad_ros.studies.dataset import FeatureConfig

    backbone_path = load_model(arguments.model or '').directory.absolute() / BACKBONE_FILENAME
    alexnet_path = arguments.alexnet_weights.absolute() if arguments.alexnet_weights else None
    return FeatureConfig(backbone_path, alexnet_path, seed)


def _build_dataset(
    arguments: argparse.Namespace, feature_config: FeatureConfig
) -> tuple[StudyDataset, list[Clip]]:
    """Extract features from the input paths, `arguments.data`, and return `(dataset, clips)`.

    The input is either labeled recordings (clips), or one directory of precomputed dynamic images
    (motion summaries), for which `clips` is empty.
    """
    from vad_ros.recordings.labels.datasets import list_dynamic_images
    from vad_ros.studies.dataset import (
        RGB_METHOD,
        build_dataset_from_clips,
        build_dataset_from_dynamic_images,
    )
    from vad_ros.studies.experiments import select_study_clips

    images_by_person = list_dynamic_images(arguments.data[0]) if len(arguments.data) == 1 else None
    if images_by_person:
        if arguments.grad_cam:
            raise InputError(
                f'--grad-cam requires video frames, but {arguments.data[0]} contains only '
                'dynamic images'
            )
        return build_dataset_from_dynamic_images(images_by_person, feature_config), []

    cache_directory = open_cache(arguments.cache)
    unique_flow_methods = dict.fromkeys(arguments.flows)
    methods = [*unique_flow_methods, RGB_METHOD]
    clips = select_study_clips(load_labeled_clips(arguments), cache_directory)
    dataset = build_dataset_from_clips(
        clips, methods, feature_config, cache_directory, arguments.jobs
    )
    return dataset, clips
