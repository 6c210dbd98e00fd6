"""Publish the node's health on /diagnostics and in the log."""

import time
from collections.abc import Mapping, Sequence

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node

from vad_ros.inputs.diagnostics import Diagnostic

_QUEUE_SIZE = 10
_LOG_INTERVAL_S = 10.0  # A diagnostic that persists is logged again after this long.


class DiagnosticsPublisher:
    """Combines all of the node's diagnostics into one `DiagnosticStatus`."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._publisher = node.create_publisher(DiagnosticArray, '/diagnostics', _QUEUE_SIZE)
        self._last_log_times_s: dict[str, float] = {}

    def publish(self, diagnostics: Sequence[Diagnostic], values: Mapping[str, str]) -> None:
        """Publish one status with the messages of `diagnostics` and the key-value pairs `values`.

        Blocking diagnostics, which prevent detection, must come first: the first sets the level.
        """
        if not diagnostics:
            level = DiagnosticStatus.OK
        elif diagnostics[0].is_blocking:
            level = DiagnosticStatus.ERROR
        else:
            level = DiagnosticStatus.WARN
        status = DiagnosticStatus(
            level=level,
            name=f'{self._node.get_fully_qualified_name()}: speaking',
            message=' '.join(diagnostic.message for diagnostic in diagnostics) or 'OK',
            hardware_id='none',
            values=[KeyValue(key=key, value=value) for key, value in values.items()],
        )
        message = DiagnosticArray(status=[status])
        message.header.stamp = self._node.get_clock().now().to_msg()
        self._publisher.publish(message)

    def log_warnings(self, diagnostics: Sequence[Diagnostic]) -> None:
        """Log each diagnostic, at most once per `_LOG_INTERVAL_S` for each key."""
        now_s = time.monotonic()
        for diagnostic in diagnostics:
            last_log_time_s = self._last_log_times_s.get(diagnostic.key, -_LOG_INTERVAL_S)
            if now_s - last_log_time_s >= _LOG_INTERVAL_S:
                self._last_log_times_s[diagnostic.key] = now_s
                self._node.get_logger().warning(diagnostic.message)
