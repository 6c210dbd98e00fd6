"""A disk cache for slow computations, keyed by their inputs and their source code."""

import functools
import hashlib
import os
import pickle
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np

from vad_ros.utils.filesystem import write_atomically
from vad_ros.utils.pretrained_weights import compute_sha256

_MAX_HASHED_FILE_BYTES = 64 << 20  # Larger files are identified by their metadata.
_KEY_LENGTH = 32  # Hexadecimal digits.
_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# Captures the module and the imported names, which may span several lines in parentheses.
_IMPORT_PATTERN = re.compile(r'from vad_ros\.([\w.]+) import (\([^)]*|.*)')

_ResultT = TypeVar('_ResultT')


def open_cache(directory: Path | None = None) -> Path:
    """Return the absolute path of the cache directory, creating it with owner-only permissions.

    The default is `vad_ros` under `$XDG_CACHE_HOME`, or else under `~/.cache`.
    """
    if directory is None:
        cache_home = os.environ.get('XDG_CACHE_HOME') or Path.home() / '.cache'
        directory = Path(cache_home) / 'vad_ros'
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    return directory.absolute()


def compute_cache_key(*parts: object) -> str:
    """Return a hexadecimal key that changes when any of `parts` does.

    A `Path` contributes the name and fingerprint of its file, or of every file under its
    directory. Any other part contributes its `repr`.
    """
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, Path):
            for path in _list_files(part):
                digest.update(os.fsencode(path.name))
                digest.update(_compute_file_fingerprint(path).encode())
        else:
            digest.update(repr(part).encode())
    return digest.hexdigest()[:_KEY_LENGTH]


@functools.cache
def compute_code_fingerprint(module_name: str) -> tuple[str, ...]:
    """Return cache key parts for a module's source, its imports, and the OpenCV and NumPy versions.

    Imports within this package are followed transitively, but only those of the form
    `from MODULE import NAME`. The re-exports of an `__init__.py` are not followed.
    """
    pending_names = [module_name.removeprefix('vad_ros.')]
    source_paths: set[Path] = set()
    while pending_names:
        relative_path = pending_names.pop().replace('.', '/')
        source_path = _PACKAGE_DIRECTORY / f'{relative_path}.py'
        if source_path.is_file() and source_path not in source_paths:
            source_paths.add(source_path)
            pending_names.extend(_find_imported_names(source_path))
    return compute_cache_key(*sorted(source_paths)), cv2.__version__, np.__version__


def load_or_compute(cache_directory: Path, key: str, compute: Callable[[], _ResultT]) -> _ResultT:
    """Return the result that is cached under `key`, first storing `compute()` if there is none."""
    entry_path = cache_directory / f'{key}.pickle'
    if not entry_path.exists():
        with write_atomically(entry_path) as temporary_path:
            temporary_path.write_bytes(pickle.dumps(compute()))
    result: _ResultT = pickle.loads(entry_path.read_bytes())
    return result


def _list_files(path: Path) -> list[Path]:
    """Return the regular files at or under `path`, sorted."""
    candidates = sorted(path.rglob('*')) if path.is_dir() else [path]
    return [candidate for candidate in candidates if candidate.is_file()]


def _compute_file_fingerprint(path: Path) -> str:
    """Return the file's SHA-256, or its path, size and mtime if over `_MAX_HASHED_FILE_BYTES`."""
    metadata = path.stat()
    if metadata.st_size > _MAX_HASHED_FILE_BYTES:
        return repr((path.resolve(), metadata.st_size, metadata.st_mtime_ns))
    return compute_sha256(path)


def _find_imported_names(source_path: Path) -> Iterator[str]:
    """Yield the candidate module names in the imports of `source_path`, relative to `vad_ros`.

    `from vad_ros.a import b` yields both `a` and `a.b`, since `b` may be a submodule.
    """
    source = source_path.read_text(encoding='utf-8')
    for module_name, import_list in _IMPORT_PATTERN.findall(source):
        yield module_name
        for imported_name in re.findall(r'\w+', import_list):
            yield f'{module_name}.{imported_name}'
