"""Print the accuracy tables for each source in a corpus's validation split."""

import argparse
from pathlib import Path

from vad_ros.cli.arguments import add_batch_arguments, add_setting_arguments, get_setting_overrides
from vad_ros.cli.output import print_table
from vad_ros.core import Settings
from vad_ros.utils.cache import open_cache


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `vad-ros accuracy`."""
    parser.add_argument('data', type=Path, help='A corpus directory that contains clips.csv.')
    parser.add_argument(
        '--only',
        choices=('sight', 'voice', 'people'),
        help='Print only the tables of the visual cues, the voice cue or re-identification. '
        'Default: all tables.',
    )
    add_setting_arguments(parser, ['model', 'cues'])
    add_batch_arguments(parser)


def run_command(arguments: argparse.Namespace) -> None:
    """Compute the selected tables on the CPU, and print each as soon as it is complete."""
    from vad_ros.benchmarks.accuracy import generate_visual_tables
    from vad_ros.benchmarks.reid import generate_reid_tables
    from vad_ros.benchmarks.voice_accuracy import generate_voice_tables
    from vad_ros.recordings.corpus import read_corpus
    from vad_ros.utils.parallel import use_dask_cluster

    corpus = read_corpus(arguments.data)  # The labeled clips in that directory.
    cache_directory = open_cache(arguments.cache)
    settings = Settings(device='cpu', **get_setting_overrides(arguments))
    # The keys are the choices of `--only`. A generator computes nothing until it is iterated.
    tables_by_part = {
        'sight': generate_visual_tables(
            corpus, settings, cache_directory=cache_directory, job_count=arguments.jobs
        ),
        'voice': generate_voice_tables(corpus, settings, job_count=arguments.jobs),
        'people': generate_reid_tables(corpus, settings, job_count=arguments.jobs),
    }
    selected_parts = [arguments.only] if arguments.only else list(tables_by_part)
    with use_dask_cluster(arguments.scheduler):
        for part in selected_parts:
            for table in tables_by_part[part]:
                if table:
                    print_table(table)
