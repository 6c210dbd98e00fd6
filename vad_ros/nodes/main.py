"""The `vad_node` executable.

Heavy imports are inside the functions, so that signal handlers are installed before they run.
"""

import argparse
import logging
import os
import signal
import sys
import threading
from typing import Any

_DESCRIPTION = """Detect who is speaking, from camera images. Usually started by
  ros2 launch vad_ros vad.launch.py
or directly as
  vad_node --ros-args -r image:=/camera/image_raw -p detector:=builtin"""


class _RosLogHandler(logging.Handler):
    """Forwards Python log records, from the code that imports no ROS, to the node's logger."""

    def __init__(self, ros_logger: Any) -> None:
        super().__init__()
        self._ros_logger = ros_logger

    def emit(self, record: logging.LogRecord) -> None:
        # rclpy allows only one severity for each call site, so each severity has its own line.
        if record.levelno >= logging.WARNING:
            self._ros_logger.warning(record.getMessage())
        else:
            self._ros_logger.info(record.getMessage())


def main() -> int:
    """Run the node until a signal arrives, and return the exit status."""
    # A launched node receives Ctrl-C twice. During the imports there is nothing to clean up, so
    # exit at once. `open_ros_session` replaces these handlers.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: os._exit(0))
    try:
        _parse_arguments()
        from vad_ros.nodes.ros_utils import open_ros_session

        with open_ros_session() as stop_event:
            return _run_node(stop_event)
    except RuntimeError as error:  # rclpy raises this for invalid ROS arguments.
        _log_error(error)
        return 1


def _parse_arguments() -> None:
    """Exit on `--help`, `--version` or an unknown argument outside `--ros-args`."""
    from rclpy.utilities import remove_ros_args

    from vad_ros.core import VERSION
    from vad_ros.nodes.settings import NodeSettings

    parameter_lines = [f'  {name}: {spec.description}' for name, spec in NodeSettings.get_specs()]
    parser = argparse.ArgumentParser(
        prog='vad_node',
        usage='%(prog)s [-h] [--version] [--ros-args ...]',
        description=_DESCRIPTION,
        epilog='\n'.join(['parameters:', *parameter_lines]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument('--version', action='version', version=f'vad_ros {VERSION}')
    parser.parse_args(remove_ros_args()[1:])


def _run_node(stop_event: threading.Event) -> int:
    """Create the node and spin it until `stop_event` is set. Return 1 if it fails to start."""
    from vad_ros.core import VadError
    from vad_ros.nodes.ros_utils import spin_until_stopped
    from vad_ros.nodes.vad_node import VadNode
    from vad_ros.utils.process import tune_process

    tune_process()
    try:
        node = VadNode()
    except VadError as error:
        _log_error(error)
        return 1
    package_logger = logging.getLogger('vad_ros')
    package_logger.setLevel(logging.INFO)
    package_logger.addHandler(_RosLogHandler(node.get_logger()))
    has_started = True
    if node.settings.autostart:
        has_started = _configure_and_activate(node)
    if has_started:
        spin_until_stopped(node, stop_event)
    node.release_resources()
    node.destroy_node()
    return 0 if has_started else 1


def _configure_and_activate(node: Any) -> bool:
    """Trigger both lifecycle transitions, and return whether both succeeded."""
    from rclpy.lifecycle import TransitionCallbackReturn

    for trigger_transition in (node.trigger_configure, node.trigger_activate):
        if trigger_transition() != TransitionCallbackReturn.SUCCESS:
            return False
    return True


def _log_error(error: Exception) -> None:
    from rclpy.logging import get_logger

    get_logger('vad_node').error(str(error))


if __name__ == '__main__':
    sys.exit(main())
