"""Format the content of `evaluation.json` as text, for the terminal and the HTML report."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

Table = list[dict[str, str]]
"""Rows that map each column title to the cell's text."""

METRIC_TITLES = {
    'mean_f1': 'F1, mean of people',
    'f1': 'F1, all blocks',
    'auc': 'AUC',
    'precision': 'Precision',
    'recall': 'Recall',
    'unknown': 'Share of UNKNOWN',
    'false_starts_per_minute': 'False starts per person-minute',
    'floor_right': 'Floor held by a lone speaker',
    'floor_wrong': 'Floor held by a listener while another speaks',
    'onset_delay': 'Median onset delay, s',
    'offset_delay': 'Median offset delay, s',
}
_PERSON_COLUMN_TITLES = {
    'f1': 'F1',
    'auc': 'AUC',
    'precision': 'Precision',
    'recall': 'Recall',
    'unknown': 'UNKNOWN',
    'false_starts_per_minute': 'False starts/min',
}
UNDEFINED_CELL = '-'


def format_metric(value: float) -> str:
    """Format `value` with three decimals. NaN gives a dash; an infinite delay gives 'never'."""
    if math.isnan(value):
        return UNDEFINED_CELL
    if math.isinf(value):
        return 'never'
    return f'{value:.3f}'


def build_person_table(summary: Mapping[str, Any]) -> Table:
    """Format `summary`, the content of `evaluation.json`, as a row per person and recording.

    Each row maps column titles to text. A block is 10 frames.
    """
    rows = []
    for entry in summary['people']:
        row = {
            'Recording': entry['recording'],
            'Person': entry['person'],
            'Speaking blocks': f'{entry["speaking_blocks"]} of {entry["blocks"]}',
        }
        for name, title in _PERSON_COLUMN_TITLES.items():
            row[title] = format_metric(entry[name])
        rows.append(row)
    return rows


def build_overall_table(summary: Mapping[str, Any]) -> Table:
    """Format `summary`, the content of `evaluation.json`, as a row per metric over all people.

    Each row maps column titles to text. `summary['changes']` counts the labeled starts (onsets) and
    ends (offsets) of speech.
    """
    value_suffixes = {
        'mean_f1': f' (standard deviation {format_metric(summary["f1_std"])})',
        'onset_delay': _format_missed_suffix(summary['changes']['onsets']),
        'offset_delay': _format_missed_suffix(summary['changes']['offsets']),
    }
    rows = []
    for name, title in METRIC_TITLES.items():
        interval_text = ' to '.join(format_metric(bound) for bound in summary['intervals'][name])
        row = {
            'Figure': title,
            'Value': format_metric(summary['overall'][name]) + value_suffixes.get(name, ''),
            '95% interval over people': interval_text or UNDEFINED_CELL,
        }
        rows.append(row)
    return rows


def _format_missed_suffix(transition_counts: Mapping[str, int]) -> str:
    """Return text that says how many of the labeled starts, or ends, of speech were undetected."""
    return f' ({transition_counts["missed"]} of {transition_counts["measured"]} missed)'


def describe_gaps(gaps: Sequence[Mapping[str, Any]]) -> str:
    """Summarize the gaps in a recording's stamps, a non-empty result of `Timeline.find_gaps`.

    A gap starts at `time` and lasts `seconds`, which is negative for a backward jump.
    """
    lost_frame_count = sum(gap['frames_lost'] for gap in gaps)
    longest_gap = max(gaps, key=lambda gap: abs(gap['seconds']))
    return (
        f'{len(gaps)} gaps, about {lost_frame_count} frames lost; '
        f'the longest is {longest_gap["seconds"]} s, at {longest_gap["time"]} s'
    )
