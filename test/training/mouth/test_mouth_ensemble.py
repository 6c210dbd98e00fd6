"""Loading and exporting the mouth networks."""

import numpy as np
import pytest
import torch

from vad_ros.cues.mouth.features import MouthFeatures
from vad_ros.cues.mouth.network import (
    MOUTH_NETWORK_FILENAME,
    MOUTH_WEIGHTS_FILENAME,
    MouthNetwork,
    MouthNetworkConfig,
)
from vad_ros.model.bundle import load_model
from vad_ros.training.mouth.ensemble import MouthEnsemble
from vad_ros.training.mouth.networks import QualityNetwork, SpeakingNetwork

CONFIG = MouthNetworkConfig()
PERSON_COUNT = 3
STEP_COUNT = 6
CHECKED_PERSON_INDEX = 2


def run_torch_networks(speaking_networks, quality_network, patches, head_features):
    """Return the checked person's speech logit and quality probabilities, one row per step."""
    patches = torch.from_numpy(patches).float()
    head_features = torch.from_numpy(head_features)
    with torch.no_grad():
        gru_logits = [network(patches, head_features)[0] for network in speaking_networks]
        speech_logits, unoccluded_logits = torch.stack(gru_logits).mean(0)[CHECKED_PERSON_INDEX].T
        quality_logits = quality_network(
            patches[CHECKED_PERSON_INDEX], head_features[CHECKED_PERSON_INDEX]
        )
    return np.column_stack([speech_logits, quality_logits.sigmoid(), unoccluded_logits.sigmoid()])


def run_onnx_network(path, patches, head_features):
    """Return the same as `run_torch_networks`, computed one step at a time."""
    network = MouthNetwork(path, CONFIG)
    hidden_states = [None] * PERSON_COUNT
    rows = []
    for step in range(STEP_COUNT):
        features = list(map(MouthFeatures, patches[:, step], head_features[:, step]))
        outputs = network.run_step(features, hidden_states)
        hidden_states = [output.hidden_state for output in outputs]
        output = outputs[CHECKED_PERSON_INDEX]
        rows.append([output.logit, *output.quality_probabilities.values()])
    return np.array(rows)


@pytest.mark.parametrize(('fold', 'network_indices'), [(None, [0, 1]), (1, [1])])
def test_streaming_onnx_export_matches_torch_on_whole_sequence(tmp_path, fold, network_indices):
    torch.manual_seed(0)
    speaking_networks = [SpeakingNetwork(CONFIG).eval() for _ in range(2)]
    quality_network = QualityNetwork(CONFIG).eval()
    rng = np.random.default_rng(0)
    patches = rng.integers(-127, 127, (PERSON_COUNT, STEP_COUNT, 6, 24, 32), np.int8)
    head_features = rng.random((PERSON_COUNT, STEP_COUNT, 7), np.float32)

    files = MouthEnsemble(speaking_networks, quality_network).export_files(fold)
    onnx_path = tmp_path / MOUTH_NETWORK_FILENAME
    onnx_path.write_bytes(files[MOUTH_NETWORK_FILENAME])

    exported_networks = [speaking_networks[index] for index in network_indices]
    expected = run_torch_networks(exported_networks, quality_network, patches, head_features)
    actual = run_onnx_network(onnx_path, patches, head_features)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_default_weights_are_saved_again_with_same_keys_and_values():
    model = load_model()
    config = MouthNetworkConfig.from_manifest(model.manifest)
    files = MouthEnsemble.from_directory(model.directory, config).export_files()
    assert files[MOUTH_WEIGHTS_FILENAME] == (model.directory / MOUTH_WEIGHTS_FILENAME).read_bytes()
