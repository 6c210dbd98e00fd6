"""Read the SQLite files of rosbag2, in any schema version."""

import sqlite3
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from pathlib import Path

from vad_ros.recordings.bags.storage_file import SerializedMessage, StorageFile, Topic

_MESSAGES_QUERY = 'SELECT topic_id, timestamp, data FROM messages'
_COUNTS_QUERY = 'SELECT topic_id, count(*) FROM messages GROUP BY 1'
_TOPICS_QUERY = 'SELECT id, name, type FROM topics'
_DEFINITIONS_QUERY = 'SELECT topic_type, encoded_message_definition FROM message_definitions'


class SqliteFile(StorageFile):
    """A rosbag2 `.db3` file, opened read-only."""

    def _count_messages(self) -> Counter[Topic]:
        """Count the messages of each topic.

        Raises `EOFError` if the recorder left a write-ahead log, so that the base class treats the
        file as damaged.
        """
        counts: Counter[Topic] = Counter()
        with closing(self._open_database()) as database:
            topics_by_id = _read_topics(database)
            for topic_id, message_count in database.execute(_COUNTS_QUERY):
                counts[topics_by_id[topic_id]] += message_count
        if self._has_write_ahead_log():
            raise EOFError('the recorder did not close the database')
        return counts

    def _read_in_time_order(self, topic_names: Collection[str]) -> Iterator[SerializedMessage]:
        with closing(self._open_database()) as database:
            topics_by_id = _read_topics(database)
            id_list = ','.join(
                str(int(topic_id))
                for topic_id, topic in topics_by_id.items()
                if topic.name in topic_names
            )
            query = f'{_MESSAGES_QUERY} WHERE topic_id IN ({id_list}) ORDER BY timestamp'
            for topic_id, record_stamp, data in database.execute(query):
                yield SerializedMessage(topics_by_id[topic_id], record_stamp, data)

    def _read_in_file_order(self) -> Iterator[SerializedMessage]:
        """Yield all messages in insertion order, from a database that may be truncated."""
        with closing(self._open_database()) as database:
            # This pragma lets SQLite open a file that is shorter than its header declares.
            database.execute('PRAGMA writable_schema = ON')
            topics_by_id = _read_topics(database)
            for topic_id, record_stamp, data in database.execute(f'{_MESSAGES_QUERY} ORDER BY id'):
                yield SerializedMessage(topics_by_id[topic_id], record_stamp, data)

    def _has_write_ahead_log(self) -> bool:
        """Return whether the last messages are still in the write-ahead log."""
        log_path = Path(f'{self.path}-wal')
        return log_path.exists() and log_path.stat().st_size > 0

    def _open_database(self) -> sqlite3.Connection:
        # In immutable mode, SQLite takes no locks and creates no sidecar files, but it also
        # ignores the write-ahead log.
        immutable_option = '0' if self._has_write_ahead_log() else '1'
        uri = f'{self.path.resolve().as_uri()}?mode=ro&immutable={immutable_option}'
        return sqlite3.connect(uri, uri=True, check_same_thread=False)


def _read_topics(database: sqlite3.Connection) -> dict[int, Topic]:
    """Return the topics by id, with their message definitions if the schema stores any."""
    definitions_by_type = {}
    with suppress(sqlite3.OperationalError):
        definitions_by_type = dict(database.execute(_DEFINITIONS_QUERY))
    return {
        topic_id: Topic(name, message_type, definitions_by_type.get(message_type, ''))
        for topic_id, name, message_type in database.execute(_TOPICS_QUERY)
    }
