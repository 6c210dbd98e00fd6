"""The entry point of `vad-ros`: parse the arguments, run a subcommand, and report its errors."""

import argparse
import io
import logging
import signal
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Protocol

from vad_ros.cli import accuracy, bag, bench, demo, evaluate, label, run, soak, study, train
from vad_ros.cli.path_validation import check_output_paths
from vad_ros.core import VERSION, VadError
from vad_ros.utils.process import install_signal_handlers, tune_process


class Command(Protocol):
    """A module that implements a subcommand. Its docstring is the subcommand's help text.

    Every such module is imported at startup, so it must import slow or optional libraries only
    when `run_command` is called.
    """

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        """Declare the subcommand's arguments."""

    def run_command(self, arguments: argparse.Namespace) -> None:
        """Run the subcommand. A `VadError` or `OSError` is reported without a traceback."""


COMMANDS: Mapping[str, Command] = {
    'demo': demo,
    'run': run,
    'evaluate': evaluate,
    'bag': bag,
    'label': label,
    'train': train,
    'study': study,
    'accuracy': accuracy,
    'bench': bench,
    'soak': soak,
}
_EXTRA_BY_PACKAGE = {
    'torch': 'train',
    'torchvision': 'train',
    'onnx': 'train',
    'skimage': 'train',
    'rclpy': 'ros',
    'distributed': 'cluster',
}
_EXIT_SUCCESS = 0
_EXIT_FAILURE = 1
_EXIT_INTERRUPTED = 130  # The shell's convention: 128 + SIGINT.


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv`, which defaults to `sys.argv[1:]`, and return the exit status."""
    arguments = _build_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # File names may contain bytes that the terminal's encoding cannot represent.
        sys.stdout.reconfigure(errors='backslashreplace')
    with _log_to_stderr(), _interrupt_on_signals():
        try:
            tune_process()
            check_output_paths(arguments)
            COMMANDS[arguments.command].run_command(arguments)
        except (VadError, OSError) as error:
            error_message = str(error)
        except ModuleNotFoundError as error:
            error_message = _describe_missing_package(str(error.name))
        except KeyboardInterrupt:
            return _EXIT_INTERRUPTED
        else:
            return _EXIT_SUCCESS
    print(f'vad-ros {arguments.command}: error: {error_message}', file=sys.stderr)
    return _EXIT_FAILURE


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog='vad-ros', description='Detect who is speaking, from video alone.'
    )
    parser.add_argument('--version', action='version', version=f'vad_ros {VERSION}')
    subparsers = parser.add_subparsers(dest='command', required=True)
    for name, command in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=command.__doc__, description=command.__doc__)
        command.add_arguments(subparser)
    return parser


@contextmanager
def _log_to_stderr() -> Iterator[None]:
    """Send this package's log records, from INFO level up, to stderr and to no other handler."""
    logger = logging.getLogger('vad_ros')
    logger.setLevel(logging.INFO)
    logger.handlers = [logging.StreamHandler()]
    logger.propagate = False
    try:
        yield
    finally:
        logger.handlers = []
        logger.propagate = True


@contextmanager
def _interrupt_on_signals() -> Iterator[None]:
    """Raise `KeyboardInterrupt` on a termination signal, so that partial outputs are removed."""
    previous_handlers = install_signal_handlers(_raise_keyboard_interrupt)
    try:
        yield
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)


def _raise_keyboard_interrupt() -> None:
    raise KeyboardInterrupt


def _describe_missing_package(package_name: str) -> str:
    """Return an error message that names the optional-dependency extra to install, if known."""
    extra = _EXTRA_BY_PACKAGE.get(package_name)
    fix = f'install the [{extra}] extra of vad_ros' if extra else 'see docs/install.md'
    return f'this command requires the Python package {package_name}; {fix}'


if __name__ == '__main__':
    sys.exit(main())
