"""Validation of output paths, atomic writes, and the location of the package's data."""

import json
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from vad_ros.core.errors import InputError


def check_output_file(path: Path, *, overwrite: bool) -> None:
    """Raise `InputError` unless a file may be written at `path`. Call this before slow work."""
    if not path.parent.is_dir():
        raise InputError(f'cannot write {path}: there is no directory {path.parent}')
    if not path.exists():
        return
    if not path.is_file():
        file_type = 'a directory' if path.is_dir() else 'a device, a pipe or a socket'
        raise InputError(f'{path} is {file_type}; specify a regular file')
    if not overwrite:
        raise InputError(f'{path} exists; choose another name, or pass --overwrite')


def prepare_output_directory(path: Path) -> None:
    """Check that `path` is absent or an empty directory, and create its parent directories."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f'{path} exists; specify a new directory')
    path.parent.mkdir(parents=True, exist_ok=True)


def check_no_path_overlap(output_path: Path, other_paths: Iterable[Path]) -> None:
    """Raise `InputError` if `output_path` is one of `other_paths`, or is inside one of them."""
    resolved_path = output_path.resolve()
    hint = 'each output needs a separate path'
    for other_path in other_paths:
        if _is_same_path(resolved_path, other_path):
            raise InputError(f'{output_path} is named twice; {hint}')
        if any(_is_same_path(parent, other_path) for parent in resolved_path.parents):
            raise InputError(f'{output_path} is inside {other_path}; {hint}')


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, and move it to `path` if the block succeeds.

    If `path` is an existing directory, the temporary directory's entries are moved into `path`
    instead, because a mount point or a working directory must not be replaced.
    """
    path = path.resolve()
    is_existing_directory = path.is_dir()
    # A rename is atomic only within one file system.
    staging_parent = path if is_existing_directory else path.parent
    with tempfile.TemporaryDirectory(prefix='.partial-', dir=staging_parent) as staging_directory:
        temporary_path = Path(staging_directory, path.name)
        yield temporary_path
        _sync_files(temporary_path)
        if is_existing_directory:
            for entry in list(temporary_path.iterdir()):
                entry.replace(path / entry.name)
        else:
            temporary_path.replace(path)


def decode_filename(name: str) -> str:
    """Return a file name as valid Unicode, replacing any bytes that are not UTF-8."""
    return os.fsencode(name).decode(errors='replace')


def get_data_directory() -> Path:
    """Return the parent of `models` and `msg`: in the installed package, or a checkout's root."""
    package_directory = Path(__file__).parents[1]
    installed_directory = package_directory / 'data'
    if installed_directory.is_dir():
        return installed_directory
    return package_directory.resolve().parent


def write_json(path: Path, value: object) -> None:
    """Write `value` as standard JSON, with null for NaN and infinite numbers."""
    # `dumps` writes NaN and Infinity as non-standard constants, which `loads` maps to None.
    standard_value = json.loads(json.dumps(value), parse_constant=lambda _: None)
    path.write_text(json.dumps(standard_value, indent=2) + '\n', encoding='utf-8')


def _is_same_path(resolved_path: Path, other_path: Path) -> bool:
    """Return whether two paths, which need not exist, are the same, even through links."""
    if resolved_path.exists() and other_path.exists() and resolved_path.samefile(other_path):
        return True
    return resolved_path == other_path.resolve()


def _sync_files(path: Path) -> None:
    """Flush the files at or under `path`. Some file systems report a full disk only on fsync."""
    for file_path in (path, *path.rglob('*')):
        if file_path.is_file():
            with file_path.open('rb') as file:
                os.fsync(file)
