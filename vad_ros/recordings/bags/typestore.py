"""Message type definitions, and the deserialization of bag messages without ROS."""

import functools
from typing import Any

from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_types_from_idl, get_types_from_msg, get_typestore
from rosbags.typesys.base import TypesysError
from rosbags.typesys.store import Typestore

from vad_ros.core import InputError
from vad_ros.recordings.bags.storage_file import Topic
from vad_ros.utils.filesystem import get_data_directory

_IDL_SECTION_PREFIX = '=' * 80 + '\nIDL: '  # Followed by a type name, a newline and the IDL text.
# How many fields our messages have in release 0.1.0. Later releases only append fields.
_LEGACY_FIELD_COUNTS = {
    'vad_ros/msg/SpeakingStatus': 9,
    'vad_ros/msg/SpeakingStatusArray': 2,
}


@functools.cache
def get_known_typestore() -> Typestore:
    """Return the common ROS 2 types, ours, and those of the supported detectors and microphones."""
    typestore = get_typestore(Stores.ROS2_HUMBLE)
    data_directory = get_data_directory()
    for path in data_directory.glob('resource/*/*/msg/*.msg'):
        package_name = path.parents[1].name
        typestore.register(get_types_from_msg(path.read_text(), f'{package_name}/msg/{path.stem}'))
    for path in data_directory.glob('msg/*.msg'):
        typestore.register(get_types_from_msg(path.read_text(), f'vad_ros/msg/{path.stem}'))
    return typestore


def deserialize_message(topic: Topic, data: bytes) -> Any:
    """Deserialize a message, using the bag's own definition of its type if there is one.

    Array fields are views of `data`.

    Raises:
        InputError: The type has no usable definition.
        SerdeError: `data` is corrupt.
    """
    try:
        typestore = _load_typestore(topic.type, topic.definition)
    except TypesysError as error:
        raise InputError(f'the definition of {topic.type} in the bag is damaged') from error
    if topic.type not in typestore.types:
        raise InputError(
            f'the bag does not define {topic.type}; record it as MCAP, which stores definitions'
        )
    try:
        if topic.is_ros1:
            return typestore.deserialize_ros1(data, topic.type)
        return typestore.deserialize_cdr(data, topic.type)
    except SerdeError:
        if topic.definition or topic.type not in _LEGACY_FIELD_COUNTS:
            raise
        # With no stored definition, this may be a vad_ros 0.1.0 message, which has fewer fields.
        return _get_legacy_typestore().deserialize_cdr(data, topic.type)


@functools.cache
def _get_legacy_typestore() -> Typestore:
    """Return our message types as release 0.1.0 defines them, for bags without definitions."""
    current_types = get_known_typestore().fielddefs
    legacy_types = {}
    for message_type, field_count in _LEGACY_FIELD_COUNTS.items():
        constants, fields = current_types[message_type]
        legacy_types[message_type] = (constants, fields[:field_count])
    typestore = get_typestore(Stores.ROS2_HUMBLE)
    typestore.register(legacy_types)
    return typestore


@functools.lru_cache(maxsize=64)
def _load_typestore(message_type: str, definition: str) -> Typestore:
    """Return the types of a `.msg` or IDL `definition`, or the known types if it is empty."""
    if not definition:
        return get_known_typestore()
    types: dict[str, Any] = {}
    if definition.startswith(_IDL_SECTION_PREFIX):
        for section in definition.split(_IDL_SECTION_PREFIX)[1:]:
            _, _, idl_text = section.partition('\n')
            types |= get_types_from_idl(idl_text)
    else:
        types = get_types_from_msg(definition, message_type)
    typestore = get_typestore(Stores.EMPTY)
    typestore.register(types)
    return typestore
