"""The subscriptions to a microphone's audio and format topics."""

import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from rclpy.node import Node

from vad_ros.core import SettingsError
from vad_ros.inputs.audio_messages import AUDIO_INFO_TYPE, AUDIO_TYPES
from vad_ros.inputs.audio_synchronizer import AudioSynchronizer
from vad_ros.nodes.adaptive_subscription import AdaptiveSubscription
from vad_ros.nodes.ros_utils import get_message_type

_AUDIO_QUEUE_SIZE = 100  # One second of 10 ms messages.


class MicrophoneSubscriptions:
    """Subscribes to `audio`, in any installed audio_common_msgs type, and its `audio_info`."""

    def __init__(self, node: Node, synchronizer: AudioSynchronizer) -> None:
        """Subscribe to `audio`, and to the sibling `audio_info` topic that gives its format.

        Both are passed to `synchronizer`, which aligns the audio with the images.
        """
        audio_types = _get_installed_types(AUDIO_TYPES)
        if not audio_types:
            raise SettingsError(
                "the voice cue requires the microphone driver's audio_common_msgs package, "
                'which is not installed'
            )
        self._synchronizer = synchronizer
        self.audio = AdaptiveSubscription(
            node, 'audio', audio_types, self._on_audio, queue_size=_AUDIO_QUEUE_SIZE
        )
        self._subscriptions = [self.audio]
        if info_types := _get_installed_types([AUDIO_INFO_TYPE]):
            audio_namespace = self.audio.topic_status.topic.rpartition('/')[0]
            info_subscription = AdaptiveSubscription(
                node,
                f'{audio_namespace}/audio_info',
                info_types,
                synchronizer.parser.set_audio_info,
                latched=True,
            )
            self._subscriptions.append(info_subscription)

    def match_publishers(self) -> None:
        """Adapt each subscription to its current publishers."""
        for subscription in self._subscriptions:
            subscription.match_publishers()

    def close(self) -> None:
        """Unsubscribe."""
        for subscription in self._subscriptions:
            subscription.close()

    def _on_audio(self, message: Any) -> None:
        self._synchronizer.add_audio(message, time.monotonic())


def _get_installed_types(type_names: Iterable[str]) -> list[Any]:
    """Return the message classes for those of `type_names` that can be imported."""
    message_types = []
    for type_name in type_names:
        with suppress(SettingsError):
            message_types.append(get_message_type(type_name))
    return message_types
