"""Train fc1, the only layer of the paper's ResNet50 that is not frozen."""

import math

import numpy as np
import torch

from vad_ros.cues.body.classifier import LinearLayer

UNIT_COUNT = 2048
EPOCH_COUNT = 20
BATCH_SIZE_PER_LABEL = 64
LEARNING_RATE = 1e-5  # The paper writes "10e-5".


def fit_fc1(
    feature_variants: np.ndarray, labels: np.ndarray, sampling_weights: np.ndarray, *, seed: int
) -> tuple[LinearLayer, LinearLayer]:
    """Train a two-layer speech classifier, and return (hidden layer fc1, speech logit layer).

    `feature_variants` has shape (windows, variants, 2048): the backbone features of each original
    and augmented image. Each batch has equally many speaking and silent windows, which are drawn
    in proportion to `sampling_weights`, each in a random variant.
    """
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    window_count, variant_count, feature_count = feature_variants.shape
    fc1 = torch.nn.Linear(feature_count, UNIT_COUNT)
    output_layer = torch.nn.Linear(UNIT_COUNT, 2)
    network = torch.nn.Sequential(fc1, torch.nn.ReLU(), output_layer)
    optimizer = torch.optim.Adam(network.parameters(), LEARNING_RATE, fused=True)

    probabilities_by_label = [
        np.where(labels == label, sampling_weights, 0.0) / sampling_weights[labels == label].sum()
        for label in (0, 1)
    ]
    targets = torch.arange(2).repeat_interleave(BATCH_SIZE_PER_LABEL)
    batches_per_epoch = math.ceil(window_count / len(targets))
    for _ in range(EPOCH_COUNT * batches_per_epoch):
        window_indices = np.concatenate(
            [
                rng.choice(window_count, BATCH_SIZE_PER_LABEL, p=probabilities)
                for probabilities in probabilities_by_label
            ]
        )
        variant_indices = rng.integers(variant_count, size=len(window_indices))
        batch = torch.from_numpy(feature_variants[window_indices, variant_indices]).float()
        loss = torch.nn.functional.cross_entropy(network(batch), targets)
        optimizer.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()

    fc1_layer = LinearLayer(fc1.weight.detach().numpy().T.copy(), fc1.bias.detach().numpy())
    # The logit of a two-class softmax is the difference of its two inputs.
    logit_weight = np.diff(output_layer.weight.detach().numpy().T)
    logit_bias = np.diff(output_layer.bias.detach().numpy())
    return fc1_layer, LinearLayer(logit_weight, logit_bias)
