"""Opening ONNX Runtime sessions, and stepping recurrent networks."""

import numpy as np
import pytest

from vad_ros import VadError
from vad_ros.model.bundle import get_default_model_directory
from vad_ros.utils import onnx_session
from vad_ros.utils.onnx_session import RecurrentSession, open_session

MOUTH_MODEL_PATH = get_default_model_directory() / 'mouth.onnx'


@pytest.fixture(scope='module')
def recurrent_session():
    return RecurrentSession(MOUTH_MODEL_PATH)


@pytest.fixture(scope='module')
def reference_session():
    return open_session(MOUTH_MODEL_PATH.read_bytes())


@pytest.fixture(scope='module')
def batch_inputs(reference_session):
    """Random inputs of the mouth network for two sequences, without the hidden state."""
    generator = np.random.default_rng(0)
    shapes = {tensor.name: (2, *tensor.shape[1:]) for tensor in reference_session.get_inputs()}
    return {
        'patch': generator.integers(-20, 20, shapes['patch'], np.int8),
        'head': generator.standard_normal(shapes['head'], np.float32),
    }


def simulate_arm_machine(monkeypatch, directory, online_cores, runtime_version):
    """Simulate an Arm machine with eight cores, keeping its sysfs files in `directory`."""
    (directory / 'online').write_text(f'{online_cores}\n')
    (directory / 'present').write_text('0-7\n')
    monkeypatch.setattr(onnx_session, '_CPU_SYSFS_DIRECTORY', directory)
    monkeypatch.setattr('platform.machine', lambda: 'aarch64')
    monkeypatch.setattr('importlib.metadata.version', lambda _: runtime_version)


def test_model_that_declares_an_unreleased_operator_set_loads():
    # Protobuf appends repeated fields, so this adds ai.onnx.ml version 99 to opset_import.
    model_bytes = MOUTH_MODEL_PATH.read_bytes() + b'B\x0e\n\nai.onnx.ml\x10c'
    assert open_session(model_bytes).get_inputs()


def test_offline_arm_cores_raise_error_with_the_fix(monkeypatch, tmp_path):
    simulate_arm_machine(monkeypatch, tmp_path, online_cores='0-3', runtime_version='1.23.2')
    with pytest.raises(VadError, match=r'0-3 of 0-7 are online.*nvpmodel'):
        open_session(MOUTH_MODEL_PATH.read_bytes())


@pytest.mark.parametrize(
    ('online_cores', 'runtime_version'), [('0-7', '1.23.2'), ('0-3', '1.18.1')]
)
def test_session_opens_on_arm_with_all_cores_or_an_unaffected_runtime(
    monkeypatch, tmp_path, online_cores, runtime_version
):
    simulate_arm_machine(monkeypatch, tmp_path, online_cores, runtime_version)
    assert open_session(MOUTH_MODEL_PATH.read_bytes()).get_inputs()


def test_step_matches_plain_session_with_zeros_for_a_missing_state(
    recurrent_session, reference_session, batch_inputs
):
    _, previous_states = recurrent_session.run_step(batch_inputs, [None, None], [])
    assert previous_states[1].any()

    (visible, speaking), next_states = recurrent_session.run_step(
        batch_inputs, [None, previous_states[1]], ['visible', 'speaking']
    )

    state_batch = np.stack([np.zeros_like(previous_states[0]), previous_states[1]])
    expected_speaking, expected_visible, expected_states = reference_session.run(
        ['speaking', 'visible', 'next_memory'], {**batch_inputs, 'memory': state_batch}
    )
    np.testing.assert_array_equal(speaking, expected_speaking)
    np.testing.assert_array_equal(visible, expected_visible)
    np.testing.assert_array_equal(next_states, expected_states)


def test_sequence_continues_unchanged_when_another_leaves_the_batch(
    recurrent_session, batch_inputs
):
    _, states = recurrent_session.run_step(batch_inputs, [None, None], [])
    (batch_logits,), _ = recurrent_session.run_step(batch_inputs, list(states), ['speaking'])

    single_inputs = {name: tensor[1:] for name, tensor in batch_inputs.items()}
    (single_logits,), _ = recurrent_session.run_step(single_inputs, [states[1]], ['speaking'])

    np.testing.assert_allclose(single_logits, batch_logits[1:], atol=1e-4)
