"""AUC and F1 of binary classifiers, with optional sample weights. An undefined metric is NaN."""

import math

import numpy as np
from numpy.typing import ArrayLike


def divide_or_nan(numerator: float, denominator: float) -> float:
    """Return the quotient, or NaN if `denominator` is zero."""
    if not denominator:
        return math.nan
    return float(numerator / denominator)


def compute_dense_ranks(scores: ArrayLike) -> np.ndarray:
    """Return each score's rank from 0, in ascending order. Equal scores have the same rank."""
    _, ranks = np.unique(scores, return_inverse=True)
    return ranks


def compute_auc(
    labels: ArrayLike, scores: ArrayLike, sample_weights: ArrayLike | None = None
) -> float:
    """Return the area under the ROC curve, or NaN if `labels` has only one class.

    This is the probability that a positive sample outscores a negative one. A tie counts half.
    """
    is_positive = np.asarray(labels, bool)
    weights = np.ones(len(is_positive)) if sample_weights is None else np.asarray(sample_weights)
    return compute_auc_from_ranks(is_positive, compute_dense_ranks(scores), weights)


def compute_auc_from_ranks(
    labels: np.ndarray, ranks: np.ndarray, sample_weights: np.ndarray
) -> float:
    """Return the AUC from boolean `labels` and the result of `compute_dense_ranks`.

    A bootstrap calls this to sort the scores once and evaluate many sets of `sample_weights`.
    """
    positive_weight_by_rank = np.bincount(ranks, np.where(labels, sample_weights, 0.0))
    negative_weight_by_rank = np.bincount(ranks, np.where(labels, 0.0, sample_weights))
    # A positive outranks all negatives of a lower rank, and half of those that tie with it.
    outranked_weight_by_rank = negative_weight_by_rank.cumsum() - negative_weight_by_rank / 2
    return divide_or_nan(
        positive_weight_by_rank @ outranked_weight_by_rank,
        positive_weight_by_rank.sum() * negative_weight_by_rank.sum(),
    )


def compute_f1(
    labels: ArrayLike, predictions: ArrayLike, sample_weights: np.ndarray | float = 1.0
) -> float:
    """Return the F1 of boolean `predictions`, or NaN if they and `labels` are all negative."""
    is_positive = np.asarray(labels, bool)
    is_predicted_positive = np.asarray(predictions, bool)
    positive_weight = np.sum(np.where(is_positive, sample_weights, 0.0))
    predicted_weight = np.sum(np.where(is_predicted_positive, sample_weights, 0.0))
    true_positive_weight = np.sum(
        np.where(is_positive & is_predicted_positive, sample_weights, 0.0)
    )
    return divide_or_nan(2 * true_positive_weight, positive_weight + predicted_weight)


def compute_f1_from_counts(
    true_positives: float, false_positives: float, false_negatives: float
) -> float:
    """Return the F1 of a confusion matrix, or NaN if all three counts are zero."""
    return divide_or_nan(2 * true_positives, 2 * true_positives + false_positives + false_negatives)
