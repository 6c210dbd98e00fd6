"""The sparse autoencoder's gradient, and the sparsity of the default model's encoders."""

import numpy as np
import pytest
import torch
from torch.distributions import Bernoulli, kl_divergence

from vad_ros.cues.body.autoencoder import AutoencoderParameters, compute_gradients
from vad_ros.cues.body.classifier import BodyClassifier, apply_encoders, compute_fc1_features
from vad_ros.model.bundle import get_default_model_directory

# The values of the paper.
WEIGHT_DECAY = 0.002
SPARSITY_WEIGHT = 4
FIRST_TARGET_ACTIVATION = 0.15
SECOND_TARGET_ACTIVATION = 0.40


def compute_reference_loss(parameter_tensors, inputs):
    """Return the paper's loss for the first layer, as a tensor that torch can differentiate."""
    encoder_weight, encoder_bias, decoder_weight, decoder_bias = parameter_tensors
    activations = torch.sigmoid(inputs @ encoder_weight + encoder_bias)
    outputs = torch.sigmoid(activations @ decoder_weight + decoder_bias)
    reconstruction_error = (outputs - inputs).square().sum(1).mean()
    weight_norm = encoder_weight.square().sum() + decoder_weight.square().sum()
    target_distribution = Bernoulli(torch.tensor(FIRST_TARGET_ACTIVATION, dtype=torch.float64))
    divergence = kl_divergence(target_distribution, Bernoulli(activations.mean(0))).sum()
    return reconstruction_error + WEIGHT_DECAY / 2 * weight_norm + SPARSITY_WEIGHT * divergence


def test_gradients_match_autograd_of_paper_loss():
    random_generator = np.random.default_rng(0)
    inputs = random_generator.random((7, 6))
    parameters = AutoencoderParameters(
        encoder_weight=random_generator.normal(size=(6, 4)),
        encoder_bias=random_generator.normal(size=4),
        decoder_weight=random_generator.normal(size=(4, 6)),
        decoder_bias=random_generator.normal(size=6),
    )
    parameter_tensors = [torch.tensor(parameter, requires_grad=True) for parameter in parameters]
    compute_reference_loss(parameter_tensors, torch.tensor(inputs)).backward()

    gradients = compute_gradients(parameters, inputs, FIRST_TARGET_ACTIVATION)

    for gradient, tensor in zip(gradients, parameter_tensors, strict=True):
        np.testing.assert_allclose(gradient, tensor.grad, atol=1e-8)


def test_default_model_encoders_reach_target_sparsity():
    classifier = BodyClassifier.from_directory(get_default_model_directory())
    fc1_features = compute_fc1_features(classifier.fc1, classifier.source_features)
    first_activations = apply_encoders(classifier.encoders[:1], fc1_features)
    second_activations = classifier.source_latent_features

    assert first_activations.shape[1] == 512
    assert first_activations.mean() == pytest.approx(FIRST_TARGET_ACTIVATION, abs=0.03)
    assert second_activations.mean() == pytest.approx(SECOND_TARGET_ACTIVATION, abs=0.03)
