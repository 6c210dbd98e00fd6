"""The interface that the storage formats of a bag share."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Topic(NamedTuple):
    """A recorded topic.

    Attributes:
        name: The topic name.
        type: The message type, such as `sensor_msgs/msg/Image`.
        definition: The text that defines the type and its dependencies. It is empty in the SQLite
            bags of Humble.
        is_ros1: Whether messages use the ROS 1 serialization, and not CDR.
    """

    name: str
    type: str
    definition: str = ''
    is_ros1: bool = False


class SerializedMessage(NamedTuple):
    """A message as a bag stores it. `record_stamp` is on the recorder's clock."""

    topic: Topic
    record_stamp: int
    data: bytes


class StorageFile(ABC):
    """One file of a bag. A damaged file is read sequentially, up to the damage.

    Attributes:
        path: The uncompressed file.
        message_counts: The number of readable messages of each topic that has any.
        is_intact: False if the file is truncated, damaged or was never closed.
    """

    def __init__(self, path: Path) -> None:
        """Count the messages of each topic. In a damaged file, count those before the damage."""
        self.path = path
        try:
            # The unary plus removes topics that have no messages.
            self.message_counts = +self._count_messages()
            self.is_intact = True
        except PermissionError:
            raise
        except Exception:
            # Truncated or zero-filled data raises many types of error in parsers and decompressors.
            self.is_intact = False
            self.message_counts = Counter(message.topic for message in self._read_until_error())

    def read_messages(self, topic_names: Collection[str]) -> Iterator[SerializedMessage]:
        """Yield the messages of `topic_names`: by record stamp, or in file order if damaged."""
        if self.is_intact:
            yield from self._read_in_time_order(topic_names)
            return
        for message in self._read_until_error():
            if message.topic.name in topic_names:
                yield message

    def _read_until_error(self) -> Iterator[SerializedMessage]:
        with suppress(Exception):
            yield from self._read_in_file_order()

    @abstractmethod
    def _count_messages(self) -> Counter[Topic]:
        """Count the messages of each topic. A damaged file must raise an exception, of any type."""

    @abstractmethod
    def _read_in_time_order(self, topic_names: Collection[str]) -> Iterator[SerializedMessage]:
        """Yield the messages of `topic_names` from an intact file, sorted by record stamp."""

    @abstractmethod
    def _read_in_file_order(self) -> Iterator[SerializedMessage]:
        """Yield all messages without using an index. Damaged data may raise any exception type."""
