"""Command-line arguments for settings, parallelism and training, which several commands share."""

import argparse
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from vad_ros.core.settings import MessageSettings, SettingSpec

SETTING_SPECS = dict(MessageSettings.get_specs())
_ONE_JOB_PER_CORE = -1


class _StoreModelAction(argparse.Action):
    """Stores `--model`, so that a second, different value never silently replaces the first.

    A command that compares two models declares the default `other_model=None`, which receives the
    second value. For any other command, a second value is an error.
    """

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        value: Any,
        option_string: str | None = None,
    ) -> None:
        """Store the first `--model`, and a different second one as `other_model`.

        Only a command that compares two models declares `other_model`. Any further value is an
        error.
        """
        previous_value = getattr(namespace, self.dest)
        if previous_value is None or previous_value == value:
            setattr(namespace, self.dest, value)
        elif hasattr(namespace, 'other_model') and namespace.other_model is None:
            namespace.other_model = value
        else:
            parser.error(
                f'{option_string} is specified too many times; '
                'only evaluate accepts it twice, to compare two models'
            )


def add_setting_arguments(parser: argparse._ActionsContainer, names: Iterable[str]) -> None:
    """Add a flag for each named setting. Values remain text, which `Settings` parses and checks."""
    for name in names:
        spec = SETTING_SPECS[name]
        options: dict[str, Any] = {}
        if name == 'model':
            options['action'] = _StoreModelAction
        if spec.choices:
            options['metavar'] = '|'.join(spec.choices)
        if isinstance(spec.default, bool):
            # A boolean flag without a value means true.
            options['nargs'] = '?'
            options['const'] = 'true'
        flag = '--' + name.replace('_', '-')
        parser.add_argument(flag, dest=name, help=_format_setting_help(spec), **options)


def _format_setting_help(spec: SettingSpec) -> str:
    """Return the setting's description, and its default in command-line syntax unless empty."""
    if isinstance(spec.default, tuple):
        default_text = ','.join(spec.default)
    else:
        default_text = str(spec.default).lower()
    if not default_text:
        return spec.description
    return f'{spec.description} Default: {default_text}.'


def get_setting_overrides(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the settings that were specified on the command line, by name."""
    return {
        name: value
        for name, value in vars(arguments).items()
        if name in SETTING_SPECS and value is not None
    }


def parse_positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f'must be a positive integer, not {text!r}')
    return int(text)


def add_batch_arguments(parser: argparse.ArgumentParser) -> None:
    """Add `--cache`, `--scheduler` and `--jobs`."""
    parser.add_argument(
        '--cache', type=Path, help='Directory for cached features. Default: ~/.cache/vad_ros.'
    )
    add_job_arguments(parser)


def add_job_arguments(parser: argparse.ArgumentParser) -> None:
    """Add `--scheduler` and `--jobs`."""
    parser.add_argument(
        '--scheduler',
        help='Address of a Dask scheduler. Its workers need the same files at the same paths.',
    )
    parser.add_argument(
        '--jobs',
        type=parse_positive_int,
        default=_ONE_JOB_PER_CORE,
        help='Number of processes. Default: one per core.',
    )


def add_training_arguments(parser: argparse.ArgumentParser) -> None:
    """Add `--seed` and `--effort`."""
    parser.add_argument('--seed', type=int, default=0, help='Random seed. Default: 0.')
    parser.add_argument(
        '--effort',
        type=parse_positive_int,
        default=100,
        help='Number of training steps, as a percentage of the default number. Default: 100.',
    )
