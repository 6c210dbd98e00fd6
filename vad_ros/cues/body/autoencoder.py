"""The paper's stacked sparse autoencoder. It uses only NumPy, so that adaptation needs no torch."""

from typing import NamedTuple

import numpy as np

from vad_ros.core.math import compute_sigmoid
from vad_ros.cues.body.classifier import LinearLayer, apply_encoders

EPOCH_COUNT = 300

_WEIGHT_DECAY = 0.002  # lambda in the loss.
_SPARSITY_WEIGHT = 4.0  # beta in the loss.
_MIN_MEAN_ACTIVATION = 1e-6  # Keeps the KL divergence finite, at this distance from 0 and from 1.

_LEARNING_RATE = 2e-3
_WARM_UP_EPOCHS = 20
_DECAY_SLOPE = 4  # The learning rate falls linearly over the last 1 / _DECAY_SLOPE of the epochs.

# Adam's parameters. Each update rate is 1 minus the decay, without that subtraction's rounding.
_FIRST_MOMENT_DECAY = 0.9
_FIRST_MOMENT_UPDATE_RATE = 0.1
_SECOND_MOMENT_DECAY = 0.99
_SECOND_MOMENT_UPDATE_RATE = 0.01
_ADAM_EPSILON = 1e-8

# The weights of inactive inputs decay into denormal numbers, on which arithmetic is very slow.
_FLUSH_INTERVAL_EPOCHS = 10
_FLUSH_THRESHOLD = 1e-15


class _LayerConfig(NamedTuple):
    unit_count: int
    target_activation: float  # rho in the loss: the mean activation that sparsity aims for.


_LAYER_CONFIGS = (
    _LayerConfig(unit_count=512, target_activation=0.15),
    _LayerConfig(unit_count=128, target_activation=0.40),
)


class AutoencoderParameters(NamedTuple):
    """The parameters of one autoencoder, or the gradient of the loss with respect to them."""

    encoder_weight: np.ndarray  # inputs x units
    encoder_bias: np.ndarray
    decoder_weight: np.ndarray  # units x inputs
    decoder_bias: np.ndarray


class _AdamOptimizer:
    """Updates one parameter array in place."""

    def __init__(self, parameter: np.ndarray) -> None:
        self._parameter = parameter
        self._first_moment = np.zeros_like(parameter)
        self._second_moment = np.zeros_like(parameter)

    def apply_gradient(self, gradient: np.ndarray, step_size: float) -> None:
        """Take one step. `step_size` must include Adam's bias correction."""
        squared_gradient = gradient * gradient
        self._first_moment += _FIRST_MOMENT_UPDATE_RATE * (gradient - self._first_moment)
        self._second_moment += _SECOND_MOMENT_UPDATE_RATE * (squared_gradient - self._second_moment)
        denominator = np.sqrt(self._second_moment) + _ADAM_EPSILON
        self._parameter -= step_size * self._first_moment / denominator

    def flush_tiny_values(self) -> None:
        """Zero the magnitudes below `_FLUSH_THRESHOLD`, before they become slow denormals."""
        for array in (self._parameter, self._first_moment, self._second_moment):
            array[np.abs(array) < _FLUSH_THRESHOLD] = 0


def fit_encoders(
    features: np.ndarray, *, seed: int, epoch_count: int = EPOCH_COUNT
) -> tuple[LinearLayer, ...]:
    """Train the autoencoders greedily on N x D `features`, and return their encoders in order."""
    random_generator = np.random.default_rng(seed)
    encoders: list[LinearLayer] = []
    for layer_config in _LAYER_CONFIGS:
        inputs = apply_encoders(encoders, features.astype(np.float32))
        encoders.append(_fit_encoder(inputs, layer_config, epoch_count, random_generator))
    return tuple(encoders)


def compute_gradients(
    parameters: AutoencoderParameters, inputs: np.ndarray, target_activation: float
) -> AutoencoderParameters:
    """Return the gradient of the sparse autoencoder's loss,

        mean over samples of |x - x_r|^2 + lambda/2 (|W|^2 + |W'|^2) + beta sum KL(rho || mean y)

    where x is a row of `inputs`, y = sigmoid(Wx + b), x_r = sigmoid(W'y + b'), and rho is
    `target_activation`. The error is summed over features. If it were averaged, the other terms
    would outweigh it 2048-fold, and all inputs would get the same latent features.
    """
    encoder_weight, encoder_bias, decoder_weight, decoder_bias = parameters
    sample_count = len(inputs)
    activations = compute_sigmoid(inputs @ encoder_weight + encoder_bias)
    outputs = compute_sigmoid(activations @ decoder_weight + decoder_bias)

    mean_activations = activations.mean(axis=0).clip(_MIN_MEAN_ACTIVATION, 1 - _MIN_MEAN_ACTIVATION)
    divergence_gradient = (1 - target_activation) / (1 - mean_activations)
    divergence_gradient -= target_activation / mean_activations
    sparsity_gradient = _SPARSITY_WEIGHT * divergence_gradient / sample_count

    # Each delta is the gradient with respect to a layer's values before its sigmoid.
    decoder_delta = (outputs - inputs) * outputs * (1 - outputs) * (2 / sample_count)
    activation_gradient = decoder_delta @ decoder_weight.T + sparsity_gradient
    encoder_delta = activation_gradient * activations * (1 - activations)
    return AutoencoderParameters(
        encoder_weight=inputs.T @ encoder_delta + _WEIGHT_DECAY * encoder_weight,
        encoder_bias=encoder_delta.sum(axis=0),
        decoder_weight=activations.T @ decoder_delta + _WEIGHT_DECAY * decoder_weight,
        decoder_bias=decoder_delta.sum(axis=0),
    )


def _fit_encoder(
    inputs: np.ndarray,
    layer_config: _LayerConfig,
    epoch_count: int,
    random_generator: np.random.Generator,
) -> LinearLayer:
    """Train one autoencoder with full-batch Adam, and return its encoder."""
    parameters = _initialize_parameters(inputs, layer_config, random_generator)
    optimizers = [_AdamOptimizer(parameter) for parameter in parameters]
    for epoch in range(1, epoch_count + 1):
        step_size = _compute_step_size(epoch, epoch_count)
        gradients = compute_gradients(parameters, inputs, layer_config.target_activation)
        for optimizer, gradient in zip(optimizers, gradients, strict=True):
            optimizer.apply_gradient(gradient, step_size)
            if epoch % _FLUSH_INTERVAL_EPOCHS == 0:
                optimizer.flush_tiny_values()
    return LinearLayer(parameters.encoder_weight, parameters.encoder_bias)


def _initialize_parameters(
    inputs: np.ndarray, layer_config: _LayerConfig, random_generator: np.random.Generator
) -> AutoencoderParameters:
    """Return an autoencoder's initial parameters: random weights, and biases fitted to `inputs`.

    The mean input then gives every hidden unit the target activation, and is decoded to itself.
    """
    unit_count, target_activation = layer_config
    input_size = inputs.shape[1]
    weight_scale = (input_size + unit_count) ** -0.5
    weight = random_generator.normal(0, weight_scale, (input_size, unit_count)).astype(np.float32)
    mean_input = inputs.mean(axis=0)
    activation_logits = _compute_logits(np.full(unit_count, target_activation, np.float32))
    output_logits = _compute_logits(mean_input.clip(0.01, 0.99))  # Keeps the logits finite.
    return AutoencoderParameters(
        encoder_weight=weight,
        encoder_bias=activation_logits - mean_input @ weight,
        decoder_weight=weight.T.copy(),
        decoder_bias=output_logits - target_activation * weight.sum(axis=1),
    )


def _compute_step_size(epoch: int, epoch_count: int) -> float:
    """Return the learning rate of `epoch`, which starts at 1, times Adam's bias correction.

    The rate rises linearly for `_WARM_UP_EPOCHS`, stays constant, and finally falls linearly.
    """
    warm_up_factor = epoch / _WARM_UP_EPOCHS
    decay_factor = _DECAY_SLOPE * (epoch_count + 1 - epoch) / epoch_count
    learning_rate = _LEARNING_RATE * min(warm_up_factor, 1.0, decay_factor)
    bias_correction = (1 - _SECOND_MOMENT_DECAY**epoch) ** 0.5 / (1 - _FIRST_MOMENT_DECAY**epoch)
    return float(learning_rate * bias_correction)


def _compute_logits(probabilities: np.ndarray) -> np.ndarray:
    odds: np.ndarray = probabilities / (1 - probabilities)
    logits: np.ndarray = np.log(odds)
    return logits
