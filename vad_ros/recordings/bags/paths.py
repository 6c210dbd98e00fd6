"""Identify the files of a bag by their names."""

from pathlib import Path

METADATA_FILENAME = 'metadata.yaml'

_STORAGE_SUFFIXES = ('.mcap', '.db3', '.bag')


def get_storage_suffix(path: Path) -> str:
    """Return `.mcap`, `.db3` or `.bag`, or '' if `path` does not name a bag file.

    The additional suffixes of a compressed file and of an unfinished file are ignored.
    """
    filename = path.name.removesuffix('.zstd').removesuffix('.active')
    suffix = Path(filename).suffix.lower()
    return suffix if suffix in _STORAGE_SUFFIXES else ''


def list_bag_files(path: Path) -> list[Path]:
    """Return the storage files of the bag at `path`, or an empty list if it is not a bag."""
    candidates = [child for child in path.iterdir() if child.is_file()] if path.is_dir() else [path]
    bag_files = []
    for candidate in candidates:
        # Skip NAME.mcap.zstd if NAME.mcap exists too: a power loss during compression leaves the
        # original file and a partial compressed copy.
        if get_storage_suffix(candidate) and candidate.with_suffix('') not in candidates:
            bag_files.append(candidate)
    return bag_files


def resolve_bag_path(path: Path) -> Path:
    """Return the directory of a storage file that is beside `METADATA_FILENAME`, or else `path`."""
    directory = path.resolve().parent
    if get_storage_suffix(path) and (directory / METADATA_FILENAME).exists():
        return directory
    return path
