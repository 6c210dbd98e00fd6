"""Convert statuses to markers for RViz and Foxglove."""

import math
from collections.abc import Sequence
from typing import Any

from geometry_msgs.msg import Point
from visualization_msgs.msg import Marker, MarkerArray

from vad_ros.core import Status
from vad_ros.drawing.overlay import STATE_COLORS, format_caption

_HEAD_DIAMETER_M = 0.22
_TEXT_HEIGHT_M = 0.1
_ARROW_WIDTH_M = 0.02
_FALLBACK_DISTANCE_M = 1.5  # A person at an unknown distance is drawn here, translucently.
_UNKNOWN_DISTANCE_ALPHA = 0.35
_LIFETIME_S = 1


def create_marker_array(statuses: Sequence[Status], header: Any) -> MarkerArray:
    """Return a sphere and a label for each person, and an arrow to the active speaker.

    People whose direction is unknown (all zeros) are omitted. The array starts by deleting the
    previous markers.
    """
    markers = [Marker(action=Marker.DELETEALL)]
    for status in statuses:
        has_direction = any(status.direction)
        if not has_direction:
            continue
        markers.append(_create_head_marker(status))
        markers.append(_create_label_marker(status))
        if status.has_floor:
            markers.append(_create_floor_marker(status))
    for marker_id, marker in enumerate(markers):
        marker.header = header
        marker.id = marker_id
    return MarkerArray(markers=markers)


def _create_head_marker(status: Status) -> Marker:
    marker = _create_marker(status, 'heads', Marker.SPHERE, _HEAD_DIAMETER_M)
    marker.pose.position = _compute_head_position(status)
    return marker


def _create_label_marker(status: Status) -> Marker:
    marker = _create_marker(status, 'labels', Marker.TEXT_VIEW_FACING, _TEXT_HEIGHT_M)
    marker.pose.position = _compute_head_position(status)
    marker.pose.position.y -= _HEAD_DIAMETER_M  # Above the head: y points down.
    marker.text = format_caption(status)
    return marker


def _create_floor_marker(status: Status) -> Marker:
    """Return an arrow from the camera to the head of the conversational floor's holder."""
    marker = _create_marker(status, 'floor', Marker.ARROW, _ARROW_WIDTH_M)
    marker.points = [Point(), _compute_head_position(status)]
    return marker


def _create_marker(status: Status, namespace: str, marker_type: int, size_m: float) -> Marker:
    """Return a marker at the origin, colored by state, and translucent at an unknown distance."""
    marker = Marker(ns=namespace, type=marker_type)
    blue, green, red = STATE_COLORS[status.state]
    marker.color.r = red / 255
    marker.color.g = green / 255
    marker.color.b = blue / 255
    marker.color.a = _UNKNOWN_DISTANCE_ALPHA if math.isnan(status.distance) else 1.0
    marker.lifetime.sec = _LIFETIME_S
    marker.scale.z = size_m
    if marker_type != Marker.TEXT_VIEW_FACING:  # Text uses only scale.z.
        marker.scale.x = size_m
        marker.scale.y = size_m
    return marker


def _compute_head_position(status: Status) -> Point:
    """Return the head's position in the camera's optical frame, in meters.

    An unknown distance is replaced by `_FALLBACK_DISTANCE_M`.
    """
    distance_m = _FALLBACK_DISTANCE_M if math.isnan(status.distance) else status.distance
    x, y, z = status.direction
    return Point(x=distance_m * x, y=distance_m * y, z=distance_m * z)
