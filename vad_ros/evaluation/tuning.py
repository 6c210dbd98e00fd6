"""Recommend thresholds from a grid search, validated by leave-one-out cross-validation.

The keys of a tuning result are part of the format of `evaluation.json`.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vad_ros.core import Settings
from vad_ros.evaluation.bootstrap import (
    SECONDS_PER_MINUTE,
    compute_confidence_interval,
    draw_resamples,
)
from vad_ros.evaluation.clip_result import ClipResult
from vad_ros.evaluation.formatting import Table, format_metric
from vad_ros.evaluation.metrics import compute_f1_from_counts, divide_or_nan
from vad_ros.evaluation.threshold_search import (
    TUNED_SETTING_NAMES,
    ConfusionCounts,
    build_candidate_settings,
    get_tuned_values,
)

_MIN_GROUP_COUNT = 3  # With fewer groups of recordings, each person is a fold.
_MIN_FOLD_COUNT = 2
# Within this margin of the best F1, the candidate nearest to the current settings is selected.
_MIN_F1_GAIN = 0.005
_CURRENT_CANDIDATE_INDEX = 0  # `build_candidate_settings` lists the current settings first.

_VERDICT_TOO_FEW_FOLDS = 'Nothing is recommended: checking a choice needs two people or more.'
_VERDICT_RECOMMENDED = 'These settings are recommended.'
_VERDICT_KEEP_CURRENT = 'Keep the present settings: others did no better when checked.'
_VERDICT_LIMIT_EXCEEDED = 'These come nearest, but when checked they did not keep to the limit.'

_TABLE_ROW_TITLES = {
    **{name: name for name in TUNED_SETTING_NAMES},
    'f1': 'F1',
    'false_starts_per_minute': 'False starts per person-minute',
}


def tune_thresholds(
    results: Sequence[ClipResult],
    group_names: Sequence[str],
    settings: Settings,
    max_false_start_rate: float,
) -> dict[str, Any]:
    """Recommend the settings with the best F1 and at most `max_false_start_rate`.

    The rate is in false starts per person-minute. `group_names` has the group of each result;
    recordings in one group may show the same person. Each fold (a group, or a person) is evaluated
    with the candidate settings that are best on the other folds. Current settings within the rate
    limit are kept, unless the held-out result has a higher F1 and is also within the limit.

    Return the `tuning` entry of `evaluation.json`, in which `present` and `recommended` each have
    setting values and metrics. With too few folds, it has only `verdict`.
    """
    use_groups = len(set(group_names)) >= _MIN_GROUP_COUNT
    fold_counts, fold_minutes = _sum_by_fold(results, group_names, use_groups=use_groups)
    fold_count = len(fold_minutes)
    if fold_count < _MIN_FOLD_COUNT:
        return {'verdict': _VERDICT_TOO_FEW_FOLDS}

    total_minutes = fold_minutes.sum()
    current_counts = fold_counts[:, _CURRENT_CANDIDATE_INDEX]
    held_out_counts = _cross_validate_selection(fold_counts, fold_minutes, max_false_start_rate)
    current_metrics = _compute_metrics(current_counts.sum(axis=0), total_minutes)
    held_out_metrics = _compute_metrics(held_out_counts.sum(axis=0), total_minutes)
    verdict = _select_verdict(current_metrics, held_out_metrics, max_false_start_rate)
    if verdict == _VERDICT_KEEP_CURRENT:
        best_index = _CURRENT_CANDIDATE_INDEX
    else:
        best_index = _select_candidate(fold_counts.sum(axis=0), total_minutes, max_false_start_rate)

    if best_index == _CURRENT_CANDIDATE_INDEX:
        recommended_metrics = current_metrics
        f1_gain_interval = []
    else:
        recommended_metrics = held_out_metrics
        f1_gain_interval = _compute_f1_gain_interval(current_counts, held_out_counts)
    recommended_settings = build_candidate_settings(settings)[best_index]
    fold_type = 'groups' if use_groups else 'people'
    return {
        'verdict': verdict,
        'checked_on': f'{fold_count} {fold_type}',
        'present': get_tuned_values(settings) | current_metrics,
        'recommended': get_tuned_values(recommended_settings) | recommended_metrics,
        'f1_gain_interval': f1_gain_interval,
    }


def _sum_by_fold(
    results: Sequence[ClipResult], group_names: Sequence[str], *, use_groups: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Sum the grid search's error counts by cross-validation fold.

    A fold is a group of recordings if `use_groups` is set, or else a person id. `group_names` has
    the group of each result. Return the `ConfusionCounts` as an array of shape (folds, candidate
    settings, 4), and each fold's labeled person-minutes.
    """
    counts_by_fold = defaultdict[str, list[np.ndarray]](list)
    minutes_by_fold = defaultdict[str, float](float)
    for result, group_name in zip(results, group_names, strict=True):
        for person_id, counts in result.grid_search_counts.items():
            fold_name = group_name if use_groups else person_id
            counts_by_fold[fold_name].append(counts)
            minutes_by_fold[fold_name] += result.timings[person_id].duration_s / SECONDS_PER_MINUTE
    fold_counts = np.array([np.sum(arrays, axis=0) for arrays in counts_by_fold.values()])
    return fold_counts, np.array(list(minutes_by_fold.values()))


def _cross_validate_selection(
    fold_counts: np.ndarray, fold_minutes: np.ndarray, max_false_start_rate: float
) -> np.ndarray:
    """Return each fold's counts under the candidate settings that are best on the other folds.

    `fold_counts` has shape (folds, candidates, 4), and the result (folds, 4). The last axis has the
    fields of `ConfusionCounts`. `fold_minutes` has each fold's labeled person-minutes.
    """
    total_counts = fold_counts.sum(axis=0)
    total_minutes = fold_minutes.sum()
    held_out_counts = []
    for counts, minutes in zip(fold_counts, fold_minutes, strict=True):
        candidate_index = _select_candidate(
            total_counts - counts, total_minutes - minutes, max_false_start_rate
        )
        held_out_counts.append(counts[candidate_index])
    return np.array(held_out_counts)


def _select_candidate(
    candidate_counts: np.ndarray, person_minutes: float, max_false_start_rate: float
) -> int:
    """Return the index of the first candidate within `_MIN_F1_GAIN` of the best eligible F1.

    `candidate_counts` has a row of `ConfusionCounts` for each candidate, sorted by distance from
    the current settings. A candidate is eligible with at most `max_false_start_rate` false starts
    per person-minute. If no candidate meets that limit, the lowest rate becomes the limit.
    """
    false_start_counts = np.array([ConfusionCounts(*row).false_starts for row in candidate_counts])
    false_start_rates = false_start_counts / person_minutes
    rate_limit = max(max_false_start_rate, false_start_rates.min())
    f1_scores = np.nan_to_num([_compute_array_f1(row) for row in candidate_counts])
    f1_scores[false_start_rates > rate_limit] = -math.inf
    return int(np.argmax(f1_scores >= f1_scores.max() - _MIN_F1_GAIN))


def _select_verdict(
    current_metrics: Mapping[str, float],
    held_out_metrics: Mapping[str, float],
    max_false_start_rate: float,
) -> str:
    """Return the sentence that says whether to replace the current settings with the tuned ones.

    `held_out_metrics` is the cross-validated result of tuning. The rates are in false starts per
    person-minute.
    """
    current_rate = current_metrics['false_starts_per_minute']
    held_out_rate = held_out_metrics['false_starts_per_minute']
    has_higher_f1 = held_out_metrics['f1'] > current_metrics['f1']
    is_improvement = has_higher_f1 and held_out_rate <= max_false_start_rate
    if current_rate <= max_false_start_rate and not is_improvement:
        return _VERDICT_KEEP_CURRENT
    if held_out_rate > max_false_start_rate:
        return _VERDICT_LIMIT_EXCEEDED
    return _VERDICT_RECOMMENDED


def _compute_f1_gain_interval(
    current_counts: np.ndarray, held_out_counts: np.ndarray
) -> list[float]:
    """Return the 95% bootstrap interval [low, high] of the tuned F1 minus the current F1.

    Both arrays have a row of `ConfusionCounts` for each cross-validation fold, and the folds are
    resampled. `held_out_counts` is for the tuned settings. The result is [] if F1 is undefined.
    """
    f1_gains = []
    for draw_counts in draw_resamples(len(current_counts)):
        current_f1 = _compute_array_f1(draw_counts @ current_counts)
        held_out_f1 = _compute_array_f1(draw_counts @ held_out_counts)
        f1_gains.append(held_out_f1 - current_f1)
    return compute_confidence_interval(f1_gains)


def _compute_array_f1(confusion_counts: np.ndarray) -> float:
    """Return the F1 of an array with the fields of `ConfusionCounts`."""
    counts = ConfusionCounts(*confusion_counts)
    return compute_f1_from_counts(
        counts.true_positives, counts.false_positives, counts.false_negatives
    )


def _compute_metrics(confusion_counts: np.ndarray, person_minutes: float) -> dict[str, float]:
    """Return the F1 and the false-start rate of an array with the fields of `ConfusionCounts`."""
    return {
        'f1': _compute_array_f1(confusion_counts),
        'false_starts_per_minute': divide_or_nan(
            ConfusionCounts(*confusion_counts).false_starts, person_minutes
        ),
    }


def build_tuning_table(tuning: Mapping[str, Any]) -> Table:
    """Format a result of `tune_thresholds` as a row for each tuned setting and each metric.

    The columns have the current and the recommended values. Return [] if `tuning` has only a
    verdict.
    """
    if 'present' not in tuning:
        return []
    return [
        {
            'Tuning': title,
            'Present': format_metric(tuning['present'][name]),
            'Recommended': format_metric(tuning['recommended'][name]),
        }
        for name, title in _TABLE_ROW_TITLES.items()
    ]


def describe_tuning(tuning: Mapping[str, Any]) -> str:
    """Return the verdict of a `tune_thresholds` result, with the cross-validated F1 gain if any.

    `tuning['checked_on']` describes the folds, such as '4 people'.
    """
    verdict: str = tuning['verdict']
    f1_gain_interval = tuning.get('f1_gain_interval')
    if not f1_gain_interval:
        return verdict
    low, high = f1_gain_interval
    return (
        f'{verdict} Their figures are of {tuning["checked_on"]}, each under what the '
        f'others chose. F1 changes by {low:+.3f} to {high:+.3f} (95%).'
    )
