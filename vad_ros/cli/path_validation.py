"""Reject output paths that overlap a command's inputs or its other outputs."""

import argparse
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from vad_ros.recordings.bags.paths import resolve_bag_path
from vad_ros.utils.filesystem import check_no_path_overlap

# Both tuples list argparse destinations.
_OUTPUT_ARGUMENT_NAMES = ('output', 'video', 'rttm', 'bag', 'cache')
# These strings may be a path, or something else such as a topic name or 'default'.
_PATH_OR_TEXT_ARGUMENT_NAMES = (
    'model',
    'other_model',
    'compare',
    'base',
    'face_model',
    'backbone_weights',
    'audio',
    'robot_speaking',
)


def check_output_paths(
    arguments: argparse.Namespace, extra_input_paths: Iterable[Path] = ()
) -> None:
    """Raise an error if an output overlaps an input or another output.

    Every path in `arguments` that is not an output counts as an input. An input file that is part
    of a bag protects the bag's entire directory.
    """
    input_paths = list(extra_input_paths)
    output_paths = []
    for name, value in _flatten_arguments(arguments):
        if _is_text_naming_existing_path(name, value):
            input_paths.append(Path(value).expanduser())
        elif isinstance(value, Path) and name in _OUTPUT_ARGUMENT_NAMES:
            output_paths.append(value)
        elif isinstance(value, Path):
            input_paths.append(value)

    for index, output_path in enumerate(output_paths):
        protected_paths = [resolve_bag_path(path) for path in input_paths]
        other_output_paths = output_paths[:index] + output_paths[index + 1 :]
        check_no_path_overlap(output_path, protected_paths + other_output_paths)


def _flatten_arguments(arguments: argparse.Namespace) -> Iterator[tuple[str, Any]]:
    """Yield (name, value) for each argument, and for each element of a list argument."""
    for name, value in vars(arguments).items():
        if isinstance(value, list):
            for element in value:
                yield name, element
        else:
            yield name, value


def _is_text_naming_existing_path(name: str, value: Any) -> bool:
    """Return whether argument `name` accepts a path or other text, and `value` exists on disk."""
    if name not in _PATH_OR_TEXT_ARGUMENT_NAMES or not value:
        return False
    return Path(value).expanduser().exists()
