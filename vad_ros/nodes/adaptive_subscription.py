"""A subscription that adopts the message type and QoS of the topic's publishers."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from vad_ros.nodes.runtime.health_monitor import TopicStatus

try:
    from rclpy.event_handler import SubscriptionEventCallbacks
except ImportError:  # Humble
    from rclpy.qos_event import SubscriptionEventCallbacks


class _SubscriptionConfig(NamedTuple):
    message_type: Any
    is_reliable: bool
    is_transient_local: bool


class AdaptiveSubscription:
    """Resubscribes as publishers come and go. The owner calls `match_publishers` periodically.

    With `reliability='auto'` it is reliable while every publisher is, because best effort loses
    most large images. Otherwise it is best effort, because a reliable subscription receives
    nothing from a best-effort publisher.

    With `latched`, it also receives the last earlier message of transient-local publishers.
    """

    def __init__(
        self,
        node: Node,
        topic: str,
        message_types: Sequence[Any],
        callback: Callable[[Any], None],
        *,
        queue_size: int = 10,
        reliability: str = 'auto',
        latched: bool = False,
    ) -> None:
        """Subscribe with a provisional type and QoS, and then adapt them to any publishers.

        Args:
            node: The node that owns the subscription.
            topic: The topic name, before remapping.
            message_types: The accepted message classes. The first is used until a publisher
                offers another.
            callback: Receives each message.
            queue_size: The QoS history depth.
            reliability: 'reliable', 'best_effort', or 'auto' to follow the publishers.
            latched: Whether to use transient-local durability when every publisher does.
        """
        self._node = node
        self._topic = topic
        self._types_by_name = {
            _get_type_name(message_type): message_type for message_type in message_types
        }
        self._callback = callback
        self._queue_size = queue_size
        self._reliability = reliability
        self._is_latched = latched
        # Subscribing resolves the topic name, which `match_publishers` needs. That call then
        # replaces the provisional `_config` and `topic_status`.
        self._config = _SubscriptionConfig(
            message_types[0], is_reliable=reliability != 'best_effort', is_transient_local=False
        )
        self._subscription = self._create_subscription()
        self.topic_status = TopicStatus(self._subscription.topic_name, publisher_count=0)
        self.match_publishers()

    def match_publishers(self) -> None:
        """Resubscribe if the current publishers require another message type or QoS.

        This also updates `topic_status`, including the description of any unresolvable mismatch.
        """
        resolved_topic = self.topic_status.topic
        publishers = self._node.get_publishers_info_by_topic(resolved_topic)
        supported_publishers = [
            publisher for publisher in publishers if publisher.topic_type in self._types_by_name
        ]
        config = self._config
        mismatch = ''
        if supported_publishers:
            config = self._select_config(supported_publishers)
            if config.is_reliable and not _are_all_reliable(supported_publishers):
                mismatch = (
                    f'Incompatible QoS: {resolved_topic} is best effort. Set reliability to auto.'
                )
        elif publishers:
            mismatch = self._describe_type_mismatch(publishers[0].topic_type)
        if config != self._config:
            self.close()
            self._config = config
            self._subscription = self._create_subscription()
        self.topic_status = TopicStatus(
            resolved_topic, len(publishers), config.is_reliable, mismatch
        )

    def close(self) -> None:
        """Unsubscribe."""
        self._node.destroy_subscription(self._subscription)

    def _select_config(self, publishers: Sequence[Any]) -> _SubscriptionConfig:
        """Return the type and QoS for `publishers`, keeping the current type if it is offered.

        Reliable and transient-local QoS are chosen automatically only if every publisher offers
        them, because such a subscription receives nothing from the other publishers.
        """
        offered_types = [self._types_by_name[publisher.topic_type] for publisher in publishers]
        message_type = self._config.message_type
        if message_type not in offered_types:
            message_type = offered_types[0]
        is_reliable = self._config.is_reliable
        if self._reliability == 'auto':
            is_reliable = _are_all_reliable(publishers)
        is_transient_local = self._is_latched and _are_all_transient_local(publishers)
        return _SubscriptionConfig(message_type, is_reliable, is_transient_local)

    def _describe_type_mismatch(self, published_type: str) -> str:
        """Return the diagnostic for a publisher of an unsupported type.

        On `detections`, the `detector` parameter selects the expected type, so the hint names it.
        """
        supported_types = ' or '.join(self._types_by_name)
        hint = 'check the topic name'
        if self._topic == 'detections':
            hint += ', and the detector parameter'
        return (
            f'{self.topic_status.topic} has type {published_type}, not {supported_types}: {hint}.'
        )

    def _create_subscription(self) -> Any:
        message_type, is_reliable, is_transient_local = self._config
        reliability = ReliabilityPolicy.RELIABLE if is_reliable else ReliabilityPolicy.BEST_EFFORT
        durability = (
            DurabilityPolicy.TRANSIENT_LOCAL if is_transient_local else DurabilityPolicy.VOLATILE
        )
        return self._node.create_subscription(
            message_type,
            self._topic,
            self._callback,
            QoSProfile(depth=self._queue_size, reliability=reliability, durability=durability),
            # The default callbacks would warn of a QoS mismatch that `match_publishers` resolves.
            event_callbacks=SubscriptionEventCallbacks(use_default_callbacks=False),
        )


def _get_type_name(message_type: Any) -> str:
    """Return a message class's name in the ROS graph, such as `sensor_msgs/msg/Image`."""
    package_name = message_type.__module__.split('.')[0]
    return f'{package_name}/msg/{message_type.__name__}'


def _are_all_reliable(publishers: Sequence[Any]) -> bool:
    return all(
        publisher.qos_profile.reliability == ReliabilityPolicy.RELIABLE for publisher in publishers
    )


def _are_all_transient_local(publishers: Sequence[Any]) -> bool:
    return all(
        publisher.qos_profile.durability == DurabilityPolicy.TRANSIENT_LOCAL
        for publisher in publishers
    )
