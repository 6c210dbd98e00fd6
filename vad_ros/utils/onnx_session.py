"""Creation of all ONNX Runtime sessions, and step-by-step inference of recurrent networks."""

import importlib.metadata
import platform
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from vad_ros.core.errors import DeviceError, ModelError
from vad_ros.utils.process import disable_telemetry

# The tensor names of a recurrent network's hidden state, as stored in its ONNX file.
HIDDEN_STATE_INPUT = 'memory'
HIDDEN_STATE_OUTPUT = 'next_memory'

_LOG_SEVERITY_ERROR = 3
_CPU_SYSFS_DIRECTORY = Path('/sys/devices/system/cpu')
# On Arm, PyPI's builds of these ONNX Runtime versions abort on import if any core is offline.
_FIRST_ABORTING_VERSION = (1, 19)
_LAST_ABORTING_VERSION = (1, 23)


# A model exported with a newer runtime may declare newer operator sets without using them.
@disable_telemetry(ALLOW_RELEASED_ONNX_OPSET_ONLY='0')
def open_session(model_bytes: bytes, thread_count: int = 1) -> Any:
    """Return a CPU `InferenceSession` with no telemetry, whose idle threads do not spin."""
    _check_offline_cores()
    try:
        import onnxruntime
    except ImportError as error:
        raise ModelError(f'cannot import onnxruntime ({error}); see docs/install.md') from error

    onnxruntime.disable_telemetry_events()
    onnxruntime.set_default_logger_severity(_LOG_SEVERITY_ERROR)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    options.inter_op_num_threads = 1
    options.log_severity_level = _LOG_SEVERITY_ERROR
    options.add_session_config_entry('session.intra_op.allow_spinning', '0')
    return onnxruntime.InferenceSession(model_bytes, options, providers=['CPUExecutionProvider'])


class RecurrentSession:
    """Runs a recurrent ONNX network one time step at a time, on a batch of independent sequences.

    The caller keeps each sequence's hidden state, so the batch may change from step to step.
    """

    def __init__(self, path: Path) -> None:
        self._session = open_session(path.read_bytes())
        # The hidden state is the network's last input, and its first axis is the batch.
        hidden_state_shape = self._session.get_inputs()[-1].shape[1:]
        self._zero_state = np.zeros(hidden_state_shape, np.float32)

    def run_step(
        self,
        inputs: Mapping[str, np.ndarray],
        hidden_states: Sequence[np.ndarray | None],
        output_names: Sequence[str],
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """Advance each sequence of a non-empty batch by one step.

        Args:
            inputs: The input tensors by name, batch first, without the hidden state.
            hidden_states: One state per sequence. None starts a sequence from the zero state.
            output_names: The output tensors to return, without the hidden state.

        Returns:
            The outputs in the order of `output_names`, and the next hidden states, batch first.
        """
        state_batch = np.array(
            [self._zero_state if state is None else state for state in hidden_states]
        )
        *outputs, next_hidden_states = self._session.run(
            [*output_names, HIDDEN_STATE_OUTPUT], {**inputs, HIDDEN_STATE_INPUT: state_batch}
        )
        return outputs, next_hidden_states


def _check_offline_cores() -> None:
    """Raise `DeviceError` if importing ONNX Runtime would abort because CPU cores are offline."""
    if platform.machine() != 'aarch64':
        return
    try:
        online_cores = (_CPU_SYSFS_DIRECTORY / 'online').read_text().strip()
        present_cores = (_CPU_SYSFS_DIRECTORY / 'present').read_text().strip()
        version = importlib.metadata.version('onnxruntime')
    except (OSError, ImportError):
        return
    if online_cores == present_cores:
        return
    major_minor = tuple(int(number) for number in version.split('.')[:2])
    if _FIRST_ABORTING_VERSION <= major_minor <= _LAST_ABORTING_VERSION:
        raise DeviceError(
            f'ONNX Runtime {version} aborts while cores are offline ({online_cores} of '
            f'{present_cores} are online): choose a power mode that uses them all '
            '(sudo nvpmodel -m 0), or run '
            'python3 -m pip install --user --no-deps onnxruntime==1.18.1'
        )
