"""The paired comparison of two evaluations."""

import math

import pytest

from vad_ros import State
from vad_ros.evaluation.blocks import Block
from vad_ros.evaluation.clip_result import ClipResult
from vad_ros.evaluation.comparison import (
    build_comparison_table,
    compare_results,
    describe_comparison,
)
from vad_ros.evaluation.timing import TurnTiming


def create_result(person_count, block_count, extra_error_count=0):
    """Return a result in which every other block is speech, and people differ in error rate."""
    blocks = []
    for person_index in range(person_count):
        error_count = 4 * person_index + extra_error_count
        for block_index in range(block_count):
            label = block_index % 2 == 0
            prediction = not label if block_index < error_count else label
            block = Block(
                label=label,
                probability=0.5,
                state=State.SPEAKING if prediction else State.SILENT,
                is_listener=False,
                age_frames=0,
                person_id=str(person_index),
                block_index=block_index,
            )
            blocks.append(block)
    return ClipResult('clip', '', blocks)


def create_result_with_offset_delay(person_count, offset_delay_s):
    result = create_result(person_count, block_count=100)
    for person_index in range(person_count):
        result.timings[str(person_index)] = TurnTiming(
            label_segments=[],
            state_segments=[],
            duration_s=40.0,
            onset_delays_s={20: 0.3},
            offset_delays_s=dict.fromkeys(range(50, 1000, 100), offset_delay_s),
        )
    return result


def compare_offset_delays(person_count, first_delay_s, second_delay_s):
    """Return the cells of the comparison table, by the title of the metric."""
    comparison = compare_results(
        [create_result_with_offset_delay(person_count, first_delay_s)],
        [create_result_with_offset_delay(person_count, second_delay_s)],
    )
    cells_by_metric = {}
    for row in build_comparison_table(comparison, ('Metric', 'A', 'B')):
        title, *cells = row.values()
        cells_by_metric[title] = cells
    return cells_by_metric


def test_small_gain_for_every_person_is_significant():
    first_result = create_result(person_count=8, block_count=100, extra_error_count=2)
    second_result = create_result(person_count=8, block_count=100)
    comparison = compare_results([first_result], [second_result])
    assert comparison['intervals']['f1'] == pytest.approx([0.02, 0.02])
    assert 'B is higher' in describe_comparison(comparison, 'B')


def test_too_few_blocks_give_no_verdict():
    result = create_result(person_count=1, block_count=30)
    comparison = compare_results([result], [result])
    assert 'too little' in describe_comparison(comparison, 'B')


@pytest.mark.parametrize('person_count', [1, 6])
def test_table_shows_change_in_offset_delay(person_count):
    cells = compare_offset_delays(person_count, 0.25, 1)
    assert cells['Median offset delay, s'] == ['0.250', '1.000', '+0.750', '+0.750 to +0.750']
    assert cells['Median onset delay, s'][:3] == ['0.300', '0.300', '+0.000']


@pytest.mark.parametrize('person_count', [1, 6])
def test_table_shows_infinite_delay_as_never(person_count):
    cells = compare_offset_delays(person_count, 0.25, math.inf)
    assert cells['Median offset delay, s'][:3] == ['0.250', 'never', '+inf']
