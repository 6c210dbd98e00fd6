"""ROS4HRI (REP-155): read each tracked body's or face's region, and publish its `is_speaking`."""

import re
import threading
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from rclpy.node import Node
from rclpy.qos import qos_profile_sensor_data
from std_msgs.msg import Bool

from vad_ros.core import SettingsError, State, Status
from vad_ros.inputs.detection_messages import HRI_IDS_TYPE, HRI_REGION_TYPE
from vad_ros.nodes.adaptive_subscription import AdaptiveSubscription
from vad_ros.nodes.publishers import LATCHED_QOS
from vad_ros.nodes.ros_utils import get_message_type
from vad_ros.nodes.runtime.worker import Worker

# One token of a ROS name, bounded in length. Ids become part of topic names, so they must match.
_NAME_TOKEN_PATTERN = '[A-Za-z][A-Za-z0-9]{0,63}(_[A-Za-z0-9]{1,63}){0,3}'
_NAMESPACE_PATTERN = f'/?{_NAME_TOKEN_PATTERN}(/{_NAME_TOKEN_PATTERN})*'
_MAX_TRACKED_IDS = 64  # Further ids in a message are ignored.
_MAX_QUOTED_ID_LENGTH = 40  # An invalid id is truncated to this length in the diagnostics.


class _PersonEndpoints(NamedTuple):
    region_subscription: Any
    is_speaking_publisher: Any


class Ros4HriBridge:
    """Keeps a `roi` subscription and an `is_speaking` publisher for each tracked id.

    `tracked_ids` is the subscription to the list of ids. The owner adapts and closes it.
    """

    def __init__(self, node: Node, worker: Worker) -> None:
        """Subscribe to the list of tracked ids, such as `/humans/faces/tracked`.

        The `detector` setting, `hri_faces` or `hri_bodies`, selects the topics. Received ids and
        regions are queued for `worker`, which runs the inference.
        """
        settings = worker.settings
        if not re.fullmatch(_NAMESPACE_PATTERN, settings.hri_namespace):
            raise SettingsError(f'hri_namespace {settings.hri_namespace!r} is not a ROS name')
        self._node = node
        self._worker = worker
        self._topic_prefix = f'{settings.hri_namespace}/{settings.detector.removeprefix("hri_")}'
        self._region_type = get_message_type(HRI_REGION_TYPE)
        self._endpoints_by_id: dict[str, _PersonEndpoints] = {}
        # The worker thread publishes while the executor thread adds and removes endpoints.
        self._lock = threading.Lock()
        self.tracked_ids = AdaptiveSubscription(
            node,
            f'{self._topic_prefix}/tracked',
            [get_message_type(HRI_IDS_TYPE)],
            self._on_tracked_ids,
        )

    def publish_is_speaking(self, statuses: Sequence[Status]) -> None:
        """Publish for every tracked id whether it has a SPEAKING status."""
        speaking_ids = {status.person_id for status in statuses if status.state is State.SPEAKING}
        with self._lock:
            for person_id, endpoints in self._endpoints_by_id.items():
                endpoints.is_speaking_publisher.publish(Bool(data=person_id in speaking_ids))

    def close(self) -> None:
        """Publish false for every id, and destroy its endpoints."""
        self._update_endpoints(())

    def _on_tracked_ids(self, message: Any) -> None:
        """Pass the ids to the worker, and create or destroy each id's subscription and publisher.

        Only the first `_MAX_TRACKED_IDS` ids are read. An id that is not valid in a topic name is
        skipped, and counted in the diagnostics.
        """
        valid_ids = []
        for person_id in message.ids[:_MAX_TRACKED_IDS]:
            if re.fullmatch(_NAME_TOKEN_PATTERN, person_id):
                valid_ids.append(person_id)
            else:
                # An empty detail would not be stored, so an empty id is quoted as a space.
                quoted_id = person_id[:_MAX_QUOTED_ID_LENGTH] or ' '
                self._worker.health_monitor.increment_counter('ids_invalid', detail=quoted_id)
        with self._worker.input_queue.lock_messages() as messages:
            messages.set_tracked_ids(valid_ids)
        self._update_endpoints(valid_ids)

    def _update_endpoints(self, person_ids: Sequence[str]) -> None:
        """Keep a `roi` subscription and an `is_speaking` publisher for exactly `person_ids`."""
        with self._lock:
            for person_id in self._endpoints_by_id.keys() - person_ids:
                self._destroy_endpoints(self._endpoints_by_id.pop(person_id))
            for person_id in set(person_ids) - self._endpoints_by_id.keys():
                self._endpoints_by_id[person_id] = self._create_endpoints(person_id)

    def _create_endpoints(self, person_id: str) -> _PersonEndpoints:
        def on_region(region: Any) -> None:
            with self._worker.input_queue.lock_messages() as messages:
                messages.add_region(person_id, region, time.monotonic())

        namespace = f'{self._topic_prefix}/{person_id}'
        subscription = self._node.create_subscription(
            self._region_type, f'{namespace}/roi', on_region, qos_profile_sensor_data
        )
        publisher = self._node.create_publisher(Bool, f'{namespace}/is_speaking', LATCHED_QOS)
        return _PersonEndpoints(subscription, publisher)

    def _destroy_endpoints(self, endpoints: _PersonEndpoints) -> None:
        """Publish a final false on one person's `is_speaking`, and destroy both endpoints."""
        endpoints.is_speaking_publisher.publish(Bool(data=False))
        self._node.destroy_subscription(endpoints.region_subscription)
        self._node.destroy_publisher(endpoints.is_speaking_publisher)
