"""The papers' tables: F1 for each fold, with each paper's standard deviation and paired tests."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from vad_ros.evaluation.metrics import compute_f1
from vad_ros.studies.methods import PRIMITIVE_TITLES
from vad_ros.studies.published import ABLATION_F1_SCORES, COLUMBIA_SPEAKERS, PRIMITIVE_F1_SCORES

_SIGNIFICANCE_LEVEL = 0.01  # For McNemar's test.
_MIN_DIFFERENCE_STD = 1e-9  # Below this, the t statistic is undefined.


@dataclass(frozen=True)
class StudyTable:
    """The definition of one paper's table.

    Each row is tested against `reference_row`. `ddof` is 0 for the population standard deviation,
    and 1 for the sample standard deviation.
    """

    title: str
    row_names: Sequence[str]
    reference_row: str
    ddof: int
    published_scores: Mapping[str, Sequence[float]]

    def compute_statistics(
        self,
        fold_scores: Sequence[Mapping[str, np.ndarray]],
        labels_by_fold: Mapping[str, np.ndarray],
    ) -> dict[str, dict[str, Any]]:
        """Return the F1 statistics of each evaluated method, by row name, as stored in study.json.

        `fold_scores` holds each cross-validation fold's per-sample classifier outputs by row name,
        in the order of `labels_by_fold`. A positive output predicts speech, and a label is True for
        speech. Each method is tested for significance against `reference_row`.
        """
        reference_predictions = [scores[self.reference_row] > 0 for scores in fold_scores]
        return {
            row_name: self._compute_row_statistics(
                labels_by_fold,
                [scores[row_name] > 0 for scores in fold_scores],
                reference_predictions,
            )
            for row_name in self.row_names
            if row_name in fold_scores[0]
        }

    def _compute_row_statistics(
        self,
        labels_by_fold: Mapping[str, np.ndarray],
        fold_predictions: Sequence[np.ndarray],
        reference_predictions: Sequence[np.ndarray],
    ) -> dict[str, Any]:
        """Return one method's F1 in percent by fold, and p-values against the reference method.

        The labels and predictions are boolean arrays, one per cross-validation fold, in the same
        order. The paired t-test compares F1 across folds, and McNemar's test compares samples
        within a fold.
        """
        f1_by_fold = {}
        f1_differences = []
        mcnemar_p_by_fold = {}
        for fold_index, (fold_name, labels) in enumerate(labels_by_fold.items()):
            predictions = fold_predictions[fold_index]
            reference = reference_predictions[fold_index]
            f1_percent = 100 * compute_f1(labels, predictions)
            f1_by_fold[fold_name] = f1_percent
            f1_differences.append(f1_percent - 100 * compute_f1(labels, reference))
            mcnemar_p = _compute_mcnemar_p(predictions == labels, reference == labels)
            mcnemar_p_by_fold[fold_name] = mcnemar_p
        f1_percents = np.array(list(f1_by_fold.values()))
        return {
            'f1': f1_by_fold,
            'mean': float(f1_percents.mean()),
            'std': float(f1_percents.std(ddof=self.ddof)),
            'paired_t_p': _compute_paired_t_p(np.array(f1_differences)),
            'mcnemar_p': mcnemar_p_by_fold,
        }

    def format_rows(
        self, statistics_by_row: Mapping[str, Any], fold_titles: Sequence[str]
    ) -> list[dict[str, str]]:
        """Return one row per method, as formatted cells by column title.

        `statistics_by_row` is the result of `compute_statistics`. If the folds are the speakers of
        the Columbia dataset, each value is followed by the published one in parentheses, where
        there is one.
        """
        is_columbia = _is_columbia(fold_titles)
        column_titles = ('Method', *fold_titles, 'Mean', 'SD', 'p')
        rows = []
        for row_name, statistics in statistics_by_row.items():
            cells = _format_f1_cells(statistics)
            if is_columbia and row_name in self.published_scores:
                published_pairs = zip(cells, self.published_scores[row_name], strict=True)
                cells = [f'{cell} ({published:.1f})' for cell, published in published_pairs]
            p_value = statistics['paired_t_p']
            p_cell = '-' if math.isnan(p_value) else f'{p_value:.3f}'
            rows.append(dict(zip(column_titles, (row_name, *cells, p_cell), strict=True)))
        return rows

    def format_caption(self, fold_titles: Sequence[str]) -> str:
        """Return the text that explains the table's columns and marks."""
        deviation_type = 'sample' if self.ddof == 1 else 'population'
        caption = (
            f'F1 in percent. SD is the {deviation_type} standard deviation. Against '
            f'"{self.reference_row}": p is a paired t-test over people, and * marks '
            f"p < {_SIGNIFICANCE_LEVEL} in McNemar's exact test on that person's windows. Neither "
            'is corrected for the number of rows.'
        )
        if _is_columbia(fold_titles):
            caption += " The paper's figures are in brackets."
        return caption


PRIMITIVES_TABLE = StudyTable(
    title='Visual activity primitives (ICIAP 2019)',
    row_names=[
        f'{primitive_title}, {classifier_name}'
        for primitive_title in PRIMITIVE_TITLES.values()
        for classifier_name in ('softmax', 'SVM')
    ],
    reference_row='RGB dynamic image, softmax',
    ddof=0,
    published_scores=PRIMITIVE_F1_SCORES,
)
ABLATION_TABLE = StudyTable(
    title='Domain adaptation (ICCV Workshops 2019)',
    row_names=list(ABLATION_F1_SCORES),
    reference_row='SVM',
    ddof=1,
    published_scores=ABLATION_F1_SCORES,
)


def create_fold_titles(fold_names: Sequence[str]) -> list[str]:
    """Return a column title for each cross-validation fold: P1, P2 and so on.

    If the folds are the five speakers of the Columbia dataset, return the speakers' names instead.
    """
    if list(fold_names) == list(COLUMBIA_SPEAKERS):
        return list(COLUMBIA_SPEAKERS.values())
    return [f'P{fold_index + 1}' for fold_index in range(len(fold_names))]


def _is_columbia(fold_titles: Sequence[str]) -> bool:
    """Return whether the folds are the Columbia dataset's speakers, who have published results."""
    return list(fold_titles) == list(COLUMBIA_SPEAKERS.values())


def _format_f1_cells(statistics: Mapping[str, Any]) -> list[str]:
    """Return each fold's F1 as text, followed by the mean and the standard deviation.

    `*` marks a fold in which McNemar's test finds a significant difference from the reference
    method.
    """
    cells = []
    for fold_name, f1_percent in statistics['f1'].items():
        mark = '*' if statistics['mcnemar_p'][fold_name] < _SIGNIFICANCE_LEVEL else ''
        cells.append(f'{f1_percent:.1f}{mark}')
    return [*cells, f'{statistics["mean"]:.1f}', f'{statistics["std"]:.1f}']


def _compute_paired_t_p(differences: np.ndarray) -> float:
    """Return the two-sided p-value of a paired t-test, or NaN if `differences` are constant."""
    if differences.std() > _MIN_DIFFERENCE_STD:
        return float(stats.ttest_1samp(differences, 0).pvalue)
    return math.nan


def _compute_mcnemar_p(is_correct: np.ndarray, is_reference_correct: np.ndarray) -> float:
    """Return the two-sided p-value of McNemar's exact test, from two methods' outcomes.

    Each array is True for the samples that its method classifies correctly.
    """
    is_discordant = is_correct != is_reference_correct
    discordant_count = int(np.count_nonzero(is_discordant))
    if discordant_count == 0:
        return 1.0
    win_count = int(np.count_nonzero(is_correct & is_discordant))
    return float(stats.binomtest(win_count, discordant_count).pvalue)
