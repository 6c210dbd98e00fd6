"""Run a node in a child process, isolated from any other ROS system."""

import os
import secrets
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from vad_ros.utils.parameter_files import write_parameters

# Domain 0 is the default, and higher ids than these use ports in Linux's ephemeral range.
PRIVATE_DOMAIN_IDS = range(1, 102)

# Each of these can extend DDS discovery beyond the loopback interface.
_DISCOVERY_VARIABLES = (
    'ROS_STATIC_PEERS',
    'ROS_DISCOVERY_SERVER',
    'FASTRTPS_DEFAULT_PROFILES_FILE',
    'FASTDDS_DEFAULT_PROFILES_FILE',
    'CYCLONEDDS_URI',
    'ROS_LOCALHOST_ONLY',
)
_SHUTDOWN_TIMEOUT_S = 15  # A node that is still running this long after SIGINT is killed.


def isolate_dds(domain_ids: Iterable[int] = PRIVATE_DOMAIN_IDS) -> None:
    """Restrict this process and its children to loopback, in a random one of `domain_ids`.

    The current `ROS_DOMAIN_ID` is never chosen. Call this before `rclpy.init`.
    """
    for name in _DISCOVERY_VARIABLES:
        os.environ.pop(name, None)
    os.environ['ROS_AUTOMATIC_DISCOVERY_RANGE'] = 'LOCALHOST'
    if os.environ.get('ROS_DISTRO') == 'humble':
        os.environ['ROS_LOCALHOST_ONLY'] = '1'
    current_id = os.environ.get('ROS_DOMAIN_ID')
    other_ids = [str(domain_id) for domain_id in domain_ids if str(domain_id) != current_id]
    os.environ['ROS_DOMAIN_ID'] = secrets.choice(other_ids)


def create_unique_namespace() -> str:
    """Return a random absolute ROS namespace."""
    return f'/vad_{secrets.token_hex(4)}'


@contextmanager
def run_node_process(
    namespace: str,
    parameters: Mapping[str, Any],
    *,
    module: str = 'vad_ros.nodes.main',
    arguments: Sequence[str] = (),
    output: IO[Any] | None = None,
) -> Iterator[subprocess.Popen[bytes]]:
    """Run `python -m module` as a node for the duration of the block, and end it with SIGINT.

    `arguments` are further ROS arguments. `output` receives both stdout and stderr.
    """
    with tempfile.TemporaryDirectory() as temporary_directory:
        params_file = Path(temporary_directory, 'parameters.yaml')
        write_parameters(params_file, {'use_sim_time': False, **parameters}, '/**')
        command = [sys.executable, '-m', module, '--ros-args', '-r', f'__ns:={namespace}']
        command += ['--params-file', str(params_file), *arguments]
        process = subprocess.Popen(command, stdout=output, stderr=output)
        try:
            yield process
        finally:
            _stop_process(process)


def _stop_process(process: subprocess.Popen[bytes]) -> None:
    process.send_signal(signal.SIGINT)
    try:
        process.wait(_SHUTDOWN_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
