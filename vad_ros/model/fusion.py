"""The logistic regression that fuses the visual cues' outputs into one speech logit."""

from collections.abc import Mapping, Sequence
from typing import Any

from vad_ros.core import Reason
from vad_ros.cues.base import AUDIO_VISUAL, CONDITIONS, FUSED_LOGIT, PROFILE, Cue, CueOutput
from vad_ros.cues.registry import CUE_TYPES

FusionFeatures = Mapping[str, float]
"""The regression's inputs for one track, by weight name. A missing feature is zero."""

FusionWeights = Mapping[str, float]

OVERRIDING_CONDITION_MIN_PROBABILITY = 0.5


def _collect_weight_signs() -> dict[str, int]:
    """Return the required sign of each fusion weight by name: 1, -1, or 0 for either sign.

    Each observation condition (clear mouth, occluded mouth and so on) has an intercept. Each term
    (a cue's output value) has one weight, or one named `<condition>_<term>` for each of its
    conditions.
    """
    signs = dict.fromkeys(CONDITIONS, 0)
    for cue_type in CUE_TYPES:
        for term in cue_type.fusion_terms:
            if not term.conditions:
                signs[term.name] = term.sign
            for condition in term.conditions:
                signs[f'{condition}_{term.name}'] = term.sign
    return signs


WEIGHT_SIGNS = _collect_weight_signs()
"""The sign that each named weight must have. Each condition's intercept has 0, for either sign."""


def compute_fusion_features(
    cues: Sequence[Cue[Any]], outputs: Sequence[CueOutput]
) -> FusionFeatures:
    """Return one track's logistic regression inputs by weight name, from each cue's output.

    The first output gives the probability of each observation condition (clear mouth, occluded
    mouth and so on), and those are features themselves. A term (a cue's output value) with
    per-condition weights gives one feature for each condition, scaled by its probability.
    """
    condition_probabilities = outputs[0].conditions
    features = dict(condition_probabilities)
    for cue, output in zip(cues, outputs, strict=True):
        for term in cue.fusion_terms:
            value = output.values.get(term.name, 0.0)
            if not term.conditions:
                features[term.name] = value
            for condition in term.conditions:
                probability = condition_probabilities.get(condition, 0.0)
                features[f'{condition}_{term.name}'] = probability * value
    return features


def compute_fused_logit(weights: FusionWeights, features: FusionFeatures) -> float:
    """Return the speech logit: the weighted sum of `features`."""
    return sum(weight * features.get(name, 0.0) for name, weight in weights.items())


def create_fused_output(outputs: Sequence[CueOutput], fused_logit: float) -> CueOutput:
    """Return a copy of the first of one track's cue `outputs`, with `fused_logit` in its values.

    The copy's reason is `Reason.NONE` (usable) if any of `outputs` is usable.
    """
    primary_output = outputs[0]
    is_usable = any(output.reason is Reason.NONE for output in outputs)
    return primary_output._replace(
        values={**primary_output.values, FUSED_LOGIT: fused_logit},
        reason=Reason.NONE if is_usable else primary_output.reason,
    )


def select_condition(condition_probabilities: Mapping[str, float]) -> str:
    """Return the observation condition whose decision thresholds apply to a track.

    The first of `AUDIO_VISUAL` (the voice cue gave the logit) and `PROFILE` (a side view) to exceed
    `OVERRIDING_CONDITION_MIN_PROBABILITY` is selected. Otherwise the result is the most probable of
    `CONDITIONS`, which say how well the mouth is visible.
    """
    for condition in (AUDIO_VISUAL, PROFILE):
        if condition_probabilities.get(condition, 0.0) > OVERRIDING_CONDITION_MIN_PROBABILITY:
            return condition
    return max(CONDITIONS, key=lambda condition: condition_probabilities.get(condition, 0.0))
