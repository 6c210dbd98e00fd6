"""Train or fine-tune the mouth cue's networks."""

import copy
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from vad_ros.cues.mouth.network import MouthNetworkConfig
from vad_ros.training.config import TrainingConfig, scale_step_count
from vad_ros.training.cross_validation import FOLD_COUNT, NO_FOLD, UNLABELED
from vad_ros.training.mouth.dataset import MouthDataset, augment_batch
from vad_ros.training.mouth.ensemble import MouthEnsemble
from vad_ros.training.mouth.networks import QualityNetwork, SpeakingNetwork
from vad_ros.utils.parallel import run_in_parallel

_SPEAKING_STEP_COUNT = 1800
_QUALITY_STEP_COUNT = 3000
_LEARNING_RATE = 5e-3
_WEIGHT_DECAY = 0.05
_SINGLE_STEP_LOSS_WEIGHT = 0.3
_OCCLUSION_LOSS_WEIGHT = 0.3

_FINE_TUNING_STEP_COUNT = 300
_FINE_TUNING_LEARNING_RATE = 5e-4
_FINE_TUNING_PENALTY_WEIGHT = 0.02  # Of the squared distance from the base parameters.
# The fraction of fine-tuning's parameter change that is retained. On other scenes, retaining a
# quarter costs up to 0.03 F1, and retaining all of it up to 0.12.
_RETAINED_UPDATE_FRACTION = 0.125


def train_mouth_ensemble(
    dataset: MouthDataset, config: TrainingConfig, job_count: int
) -> MouthEnsemble:
    """Train one speaking network per held-out fold, and one quality network on all folds."""
    tasks: list[Callable[[], Any]] = [
        functools.partial(
            _train_speaking_network, dataset, fold, config.seed + fold, config.step_scale
        )
        for fold in range(FOLD_COUNT)
    ]
    tasks.append(functools.partial(_train_quality_network, dataset, config.seed, config.step_scale))
    *speaking_networks, quality_network = run_in_parallel('Mouth cue', job_count, tasks)
    return MouthEnsemble(speaking_networks, quality_network)


def fine_tune_mouth_ensemble(
    ensemble: MouthEnsemble, dataset: MouthDataset, config: TrainingConfig, job_count: int
) -> MouthEnsemble:
    """Return an ensemble with the same quality network and fine-tuned speaking networks.

    Each speaking network is copied, and trained on all folds of `dataset`.
    """
    tasks = [
        functools.partial(
            _fine_tune_speaking_network, network, dataset, config.seed + index, config.step_scale
        )
        for index, network in enumerate(ensemble.speaking_networks)
    ]
    return MouthEnsemble(run_in_parallel('Mouth cue', job_count, tasks), ensemble.quality_network)


def _train_speaking_network(
    dataset: MouthDataset, excluded_fold: int, seed: int, step_scale: float
) -> SpeakingNetwork:
    """Return a new speaking network that is trained on every fold but `excluded_fold`.

    `step_scale` multiplies the default number of optimizer steps.
    """
    rng = _make_training_deterministic(seed)
    network = SpeakingNetwork(MouthNetworkConfig())
    network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    step_count = scale_step_count(_SPEAKING_STEP_COUNT, step_scale)
    losses = _generate_speaking_losses(
        network, dataset, step_count, rng, excluded_fold=excluded_fold, include_occlusion_loss=True
    )
    _minimize_losses(network, losses, step_count, _LEARNING_RATE)
    return network


def _fine_tune_speaking_network(
    base_network: SpeakingNetwork, dataset: MouthDataset, seed: int, step_scale: float
) -> SpeakingNetwork:
    """Return a fine-tuned copy of `base_network`.

    Three measures limit catastrophic forgetting: frozen batch normalization statistics, a penalty
    on the distance from the base parameters, and a final interpolation towards them. `step_scale`
    multiplies the default number of optimizer steps.
    """
    rng = _make_training_deterministic(seed)
    network = copy.deepcopy(base_network).eval()
    network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    parameter_pairs = list(zip(network.parameters(), base_network.parameters(), strict=True))

    def add_distance_penalty(loss: torch.Tensor) -> torch.Tensor:
        """Return `loss` plus an L2 penalty on the parameters' distance from the base network's."""
        distance = sum(((tuned - base.detach()) ** 2).sum() for tuned, base in parameter_pairs)
        return loss + _FINE_TUNING_PENALTY_WEIGHT * distance

    step_count = scale_step_count(_FINE_TUNING_STEP_COUNT, step_scale)
    losses = _generate_speaking_losses(
        network, dataset, step_count, rng, excluded_fold=NO_FOLD, include_occlusion_loss=False
    )
    penalized_losses = map(add_distance_penalty, losses)
    _minimize_losses(network, penalized_losses, step_count, _FINE_TUNING_LEARNING_RATE)
    with torch.no_grad():
        for tuned, base in parameter_pairs:
            tuned.lerp_(base, 1 - _RETAINED_UPDATE_FRACTION)
    return network


def _generate_speaking_losses(
    network: SpeakingNetwork,
    dataset: MouthDataset,
    batch_count: int,
    rng: np.random.Generator,
    *,
    excluded_fold: int,
    include_occlusion_loss: bool,
) -> Iterator[torch.Tensor]:
    """Lazily yield the loss on each of `batch_count` batches sampled outside `excluded_fold`.

    The loss sums the speech losses of the GRU and of the auxiliary single-step output. With
    `include_occlusion_loss`, the GRU's second output also learns whether the mouth is unoccluded.
    """
    batches = dataset.sample_sequence_batches(rng, batch_count, excluded_fold=excluded_fold)
    for row_indices, is_splice in zip(*batches, strict=True):
        patches = dataset.patches[row_indices, : network.config.speaking_plane_count]
        inputs = augment_batch(patches, dataset.head_features[row_indices], rng)
        gru_logits, single_step_logits = network(*inputs)

        # A splice joins unrelated segments. The first step after it is paired with the other
        # segment's patch, so it is excluded from the speech loss.
        labels = torch.from_numpy(dataset.labels[row_indices]).float()
        is_scored = (labels != UNLABELED) & torch.from_numpy(~is_splice)
        targets = labels[is_scored]
        weights = torch.from_numpy(dataset.loss_weights[row_indices])[is_scored]
        loss = binary_cross_entropy_with_logits(gru_logits[..., 0][is_scored], targets, weights)
        loss += _SINGLE_STEP_LOSS_WEIGHT * binary_cross_entropy_with_logits(
            single_step_logits[is_scored], targets, weights
        )
        if include_occlusion_loss:
            unoccluded_targets = torch.from_numpy(dataset.is_unoccluded[row_indices]).float()
            loss += _OCCLUSION_LOSS_WEIGHT * binary_cross_entropy_with_logits(
                gru_logits[..., 1], unoccluded_targets
            )
        yield loss


def _train_quality_network(dataset: MouthDataset, seed: int, step_scale: float) -> QualityNetwork:
    """Return a new image-quality network that is trained on all folds.

    `step_scale` multiplies the default number of optimizer steps.
    """
    rng = _make_training_deterministic(seed)
    network = QualityNetwork(MouthNetworkConfig())
    step_count = scale_step_count(_QUALITY_STEP_COUNT, step_scale)
    losses = _generate_quality_losses(network, dataset, step_count, rng)
    _minimize_losses(network, losses, step_count, _LEARNING_RATE)
    return network


def _generate_quality_losses(
    network: QualityNetwork, dataset: MouthDataset, batch_count: int, rng: np.random.Generator
) -> Iterator[torch.Tensor]:
    """Yield the loss on each batch of single steps. Targets that are NaN are not scored."""
    for row_indices in dataset.sample_quality_batches(rng, batch_count):
        patches, head_features = augment_batch(
            dataset.patches[row_indices], dataset.head_features[row_indices], rng
        )
        targets = torch.from_numpy(dataset.get_quality_targets(row_indices[:, 0])).float()
        is_scored = ~targets.isnan()
        logits = network(patches[:, 0], head_features[:, 0])
        yield binary_cross_entropy_with_logits(logits[is_scored], targets[is_scored])


def _make_training_deterministic(seed: int) -> np.random.Generator:
    """Make PyTorch single-threaded and seed it, and return a NumPy generator with the same seed."""
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    return np.random.default_rng(seed)


def _minimize_losses(
    network: torch.nn.Module,
    losses: Iterable[torch.Tensor],
    step_count: int,
    peak_learning_rate: float,
) -> None:
    """Take an AdamW step on each of `step_count` lazily computed losses, then set evaluation mode.

    The learning rate rises linearly over the first tenth of the steps, and then falls linearly.
    """
    optimizer = torch.optim.AdamW(
        network.parameters(), peak_learning_rate, weight_decay=_WEIGHT_DECAY
    )
    for step_index, loss in enumerate(losses):
        warm_up_factor = 10 * (step_index + 1) / step_count
        decay_factor = (step_count - step_index) / (0.9 * step_count)
        optimizer.param_groups[0]['lr'] = peak_learning_rate * min(warm_up_factor, decay_factor)
        optimizer.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()
    network.eval()
