"""Conversions between probabilities and logits."""

import math
from typing import TypeVar

import numpy as np

_SATURATED_LOGIT = 99  # Replaces the infinite logit of a probability of 0 or 1.

_FloatOrArray = TypeVar('_FloatOrArray', float, np.ndarray)


def compute_sigmoid(logit: _FloatOrArray) -> _FloatOrArray:
    """Return the probability for a logit, elementwise. The tanh form cannot overflow."""
    return 0.5 + 0.5 * np.tanh(0.5 * logit)  # type: ignore[no-any-return]


def compute_logit(probability: float) -> float:
    """Return the logit of `probability`: -99 at 0 or below, and 99 at 1 or above."""
    if 0 < probability < 1:
        return math.log(probability / (1 - probability))
    return math.copysign(_SATURATED_LOGIT, probability - 0.5)
