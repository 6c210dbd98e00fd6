"""The `speaking/who_spoke` service."""

from collections.abc import Callable
from typing import Any

from rclpy.node import Node

from vad_ros.core import SECOND, InputError
from vad_ros.msg import Speaker
from vad_ros.srv import WhoSpoke
from vad_ros.turns.history import WhoSpokeResult


def create_who_spoke_service(
    node: Node, query_history: Callable[[int, int], WhoSpokeResult]
) -> Any:
    """Create the service that reports who spoke in a time interval.

    `query_history(start_stamp, end_stamp)` must be thread-safe. In the response, each `share` is a
    fraction from 0 to 1; a rejected request reports its whole interval as unknown.
    """

    def handle_request(request: WhoSpoke.Request, response: WhoSpoke.Response) -> WhoSpoke.Response:
        try:
            result = query_history(_to_nanoseconds(request.start), _to_nanoseconds(request.end))
        except InputError as error:
            response.message = str(error)
            response.unknown_share = 1.0
            return response
        response.success = True
        response.unknown_share = result.unknown_share
        response.speakers = [
            Speaker(
                person_id=speaker.person_id, share=speaker.share, facing_share=speaker.facing_share
            )
            for speaker in result.speakers
        ]
        return response

    return node.create_service(WhoSpoke, 'speaking/who_spoke', handle_request)


def _to_nanoseconds(time_message: Any) -> int:
    return int(time_message.sec * SECOND + time_message.nanosec)
