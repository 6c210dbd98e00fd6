"""Formatting of the rows of the accuracy tables."""

import math
from collections.abc import Sequence

from vad_ros.evaluation.blocks import Block, compute_block_metrics

Table = list[dict[str, str]]
"""Rows, each of which maps the column titles to formatted cells."""

_DECIMAL_METRICS = ('auc', 'f1')  # Shown with three decimals. The others are shown as percentages.


def build_metrics_row(table_title: str, row_name: str, blocks: Sequence[Block]) -> dict[str, str]:
    """Return the formatted metrics of `blocks` (AUC, F1 and error rates), by column title.

    A block is one person's label and prediction over 10 frames. The first column has the title
    `table_title` and the value `row_name`.
    """
    row = {table_title: row_name, 'Blocks': str(len(blocks))}
    for metric_name, value in compute_block_metrics(blocks).items():
        if metric_name in _DECIMAL_METRICS:
            row[metric_name.upper()] = _format_metric(value, '.3f')
        else:
            row[metric_name.title()] = _format_metric(value, '.1%')
    return row


def _format_metric(value: float, format_spec: str) -> str:
    return '-' if math.isnan(value) else format(value, format_spec)
