"""Read the messages of an MCAP, SQLite or ROS 1 bag that may be split, compressed or truncated."""

import logging
import re
import shutil
import tempfile
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import zstandard
from rosbags.serde import SerdeError

from vad_ros.core import InputError
from vad_ros.recordings.bags.mcap import McapFile
from vad_ros.recordings.bags.paths import get_storage_suffix, list_bag_files
from vad_ros.recordings.bags.ros1 import Ros1File
from vad_ros.recordings.bags.sqlite import SqliteFile
from vad_ros.recordings.bags.storage_file import SerializedMessage, StorageFile, Topic
from vad_ros.recordings.bags.typestore import deserialize_message

_FILE_TYPES_BY_SUFFIX: dict[str, Callable[[Path], StorageFile]] = {
    '.mcap': McapFile,
    '.db3': SqliteFile,
    '.bag': Ros1File,
}
_ZSTD_MAGIC = b'\x28\xb5\x2f\xfd'
_SORT_KEY_DIGIT_COUNT = 20

_logger = logging.getLogger(__name__)


class BagMessage(NamedTuple):
    """A deserialized message, which is None if corrupt, and its stamp on the recorder's clock."""

    topic_name: str
    record_stamp: int
    message: Any


class BagStorage:
    """The topics and messages of all storage files of one bag.

    Attributes:
        path: The bag file or directory.
        message_counts: The number of messages of each topic that has any. Deleting a topic
            excludes it from `select_topic`.
    """

    def __init__(self, path: Path) -> None:
        """Open every storage file of the bag at `path`, and count the messages of each topic."""
        self.path = path
        file_paths = sorted(list_bag_files(path), key=_get_natural_sort_key)
        if not file_paths or not path.exists():
            raise InputError(f'there is no bag at {path}')
        self._files = [self._open_file(file_path) for file_path in file_paths]
        self.message_counts: Counter[Topic] = Counter()
        for file in self._files:
            self.message_counts += file.message_counts
        if not self.message_counts:
            raise InputError(f'{path} contains no readable messages')

    def select_topic(
        self, message_types: Collection[str], topic_name: str, flag: str
    ) -> Topic | None:
        """Return the topic `topic_name` or, if that is empty, the only topic of `message_types`.

        Returns None if `topic_name` is empty and no topic has one of the types. If several topics
        match, raises an `InputError` that suggests the command-line `flag`.
        """
        if topic_name:
            return self.require_topic(message_types, topic_name, flag)
        candidates = [topic for topic in self.message_counts if topic.type in message_types]
        if not candidates:
            return None
        self._check_unambiguous(candidates, flag)
        return candidates[0]

    def require_topic(self, message_types: Collection[str], topic_name: str, flag: str) -> Topic:
        """Return the topic `topic_name` with one of `message_types`, or raise `InputError`.

        The leading slash is optional. If the name is ambiguous, the error refers the user to the
        command-line `flag`.
        """
        relative_name = topic_name.lstrip('/')
        candidates = [
            topic
            for topic in self.message_counts
            if topic.type in message_types and topic.name.lstrip('/') == relative_name
        ]
        if not candidates:
            raise self.create_missing_error(f'{topic_name} of type {" or ".join(message_types)}')
        self._check_unambiguous(candidates, flag)
        return candidates[0]

    def create_missing_error(self, description: str) -> InputError:
        """Return an error that says that the bag has no `description`, and lists its topics."""
        topics = sorted({f'{topic.name} ({topic.type})' for topic in self.message_counts})
        return InputError(f'{self.path} has no {description}. It has {", ".join(topics)}')

    def read_messages(self, topic_names: Collection[str]) -> Iterator[BagMessage]:
        """Yield (topic name, record stamp, message) for `topic_names`, in recording order.

        The message is deserialized, and is None if it is corrupt.
        """
        for file in self._files:
            for topic, record_stamp, data in _read_serialized_messages(file, topic_names):
                yield BagMessage(topic.name, record_stamp, _decode_message(topic, data))

    def read_first_message(self, topic_names: Collection[str]) -> Any:
        """Return the first message of `topic_names` that is not corrupt, or None."""
        for _, _, message in self.read_messages(topic_names):
            if message is not None:
                return message
        return None

    def _check_unambiguous(self, candidates: Collection[Topic], flag: str) -> None:
        """Raise `InputError`, suggesting the command-line `flag`, if the topic names differ."""
        topic_names = sorted({topic.name for topic in candidates})
        if len(topic_names) > 1:
            raise InputError(f'{self.path} has {", ".join(topic_names)}; choose one with {flag}')

    def _open_file(self, path: Path) -> StorageFile:
        """Open one storage file, and log a warning if only part of it is readable."""
        file_type = _FILE_TYPES_BY_SUFFIX[get_storage_suffix(path)]
        uncompressed_path = self._decompress_file(path) if path.suffix == '.zstd' else path
        file = file_type(uncompressed_path)
        if not file.is_intact:
            _logger.warning(
                '%s is truncated or damaged; its first %d messages are used',
                path,
                file.message_counts.total(),
            )
        return file

    def _decompress_file(self, path: Path) -> Path:
        """Decompress `path`, up to any damage, to a temporary file that lives as long as self."""
        temporary_directory = tempfile.mkdtemp()
        weakref.finalize(self, shutil.rmtree, temporary_directory, ignore_errors=True)
        output_path = Path(temporary_directory, path.stem)
        with (
            path.open('rb') as source,
            output_path.open('wb') as target,
            suppress(zstandard.ZstdError),
        ):
            zstandard.ZstdDecompressor().copy_stream(source, target)
        return output_path


def _read_serialized_messages(
    file: StorageFile, topic_names: Collection[str]
) -> Iterator[SerializedMessage]:
    """Yield the messages of `topic_names`, and convert any read error to `InputError`."""
    try:
        yield from file.read_messages(topic_names)
    except Exception as error:  # Each storage library and decompressor has its own error types.
        raise InputError(f'{file.path} is damaged in the middle: {error}') from error


def _decode_message(topic: Topic, data: bytes) -> Any:
    """Decompress a message if necessary, and deserialize it. Returns None if it is corrupt."""
    try:
        if not topic.is_ros1 and data[: len(_ZSTD_MAGIC)] == _ZSTD_MAGIC:
            data = zstandard.ZstdDecompressor().decompressobj().decompress(data)
        return deserialize_message(topic, data)
    except (SerdeError, zstandard.ZstdError):
        return None


def _get_natural_sort_key(path: Path) -> list[str]:
    """Return a key that sorts `talk_2.mcap` before `talk_10.mcap`."""
    return [part.zfill(_SORT_KEY_DIGIT_COUNT) for part in re.split(r'(\d+)', path.name)]
