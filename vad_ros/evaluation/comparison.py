"""Compare two evaluations of the same recordings, with paired bootstrap intervals.

The keys of a comparison are part of the formats of `evaluation.json` and the model manifest.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from vad_ros.evaluation.blocks import BLOCK_FRAMES, Block, count_speaking_blocks
from vad_ros.evaluation.bootstrap import (
    BootstrapPopulation,
    BootstrapUnit,
    compute_confidence_interval,
    draw_resamples,
)
from vad_ros.evaluation.clip_result import ClipResult
from vad_ros.evaluation.formatting import METRIC_TITLES, UNDEFINED_CELL, Table, format_metric
from vad_ros.evaluation.timing import EMPTY_TIMING

MIN_BLOCKS_PER_CLASS = 75  # A verdict needs about half a minute each of speech and silence.
_MIN_PERSON_COUNT = 5  # With fewer people, the bootstrap resamples time ranges instead of people.
_TIME_RANGE_BLOCKS = 10  # The length of such a time range.
_UNLIMITED_BLOCKS = 1 << 62  # A time range that is longer than any recording.
_COMPARED_METRICS = (
    'f1',
    'auc',
    'precision',
    'recall',
    'unknown',
    'false_starts_per_minute',
    'onset_delay',
    'offset_delay',
)


class _BlockKey(NamedTuple):
    result_index: int
    person_id: str
    block_index: int


class _UnitKey(NamedTuple):
    result_index: int
    person_id: str
    time_range_index: int


def compare_results(
    first_results: Sequence[ClipResult], second_results: Sequence[ClipResult]
) -> dict[str, Any]:
    """Compare two evaluations on the 10-frame blocks that they have in common.

    Both arguments list the same recordings in the same order. In the result, `first` and `second`
    map metric names to values, and `intervals` maps them to the 95% paired bootstrap interval of
    second minus first. The other keys are counts.
    """
    common_keys = _collect_block_keys(first_results) & _collect_block_keys(second_results)
    person_count = len({(key.result_index, key.person_id) for key in common_keys})
    # The bootstrap resamples whole people, or short time ranges if there are too few people.
    blocks_per_unit = _TIME_RANGE_BLOCKS if person_count < _MIN_PERSON_COUNT else _UNLIMITED_BLOCKS
    first_units = _build_units(first_results, common_keys, blocks_per_unit)
    second_units = _build_units(second_results, common_keys, blocks_per_unit)
    first_population = BootstrapPopulation(first_units)
    second_population = BootstrapPopulation(second_units)

    differences: dict[str, list[float]] = {name: [] for name in _COMPARED_METRICS}
    for draw_counts in draw_resamples(len(first_units)):
        first_metrics = first_population.compute_metrics(draw_counts)
        second_metrics = second_population.compute_metrics(draw_counts)
        for name in _COMPARED_METRICS:
            differences[name].append(second_metrics[name] - first_metrics[name])

    blocks = [block for unit in first_units for block in unit.blocks]
    speaking_block_count = count_speaking_blocks(blocks)
    return {
        'people': person_count,
        'speaking_blocks': speaking_block_count,
        'silent_blocks': len(blocks) - speaking_block_count,
        'first': first_population.compute_metrics(),
        'second': second_population.compute_metrics(),
        'intervals': {
            name: compute_confidence_interval(values) for name, values in differences.items()
        },
    }


def _collect_block_keys(results: Sequence[ClipResult]) -> set[_BlockKey]:
    """Return a key for each person's 10-frame blocks, which is unique across the recordings."""
    return {
        _BlockKey(result_index, block.person_id, block.block_index)
        for result_index, result in enumerate(results)
        for block in result.blocks
    }


def _build_units(
    results: Sequence[ClipResult], block_keys: set[_BlockKey], blocks_per_unit: int
) -> list[BootstrapUnit]:
    """Group the 10-frame blocks in `block_keys` into the units that the bootstrap resamples.

    A unit is one person in one time range, which is `blocks_per_unit` blocks long. The units are
    sorted, so that the units of two evaluations pair up by index.
    """
    blocks_by_unit = defaultdict[_UnitKey, list[Block]](list)
    block_count_by_person = Counter[tuple[int, str]]()
    for result_index, result in enumerate(results):
        for block in result.blocks:
            block_count_by_person[result_index, block.person_id] += 1
            if _BlockKey(result_index, block.person_id, block.block_index) in block_keys:
                key = _UnitKey(result_index, block.person_id, block.block_index // blocks_per_unit)
                blocks_by_unit[key].append(block)

    frames_per_unit = blocks_per_unit * BLOCK_FRAMES
    units = []
    for key in sorted(blocks_by_unit):
        blocks = blocks_by_unit[key]
        first_frame_index = key.time_range_index * frames_per_unit
        frame_range = range(first_frame_index, first_frame_index + frames_per_unit)
        duration_fraction = len(blocks) / block_count_by_person[key.result_index, key.person_id]
        person_timing = results[key.result_index].timings.get(key.person_id, EMPTY_TIMING)
        unit_timing = person_timing.select_frames(frame_range, duration_fraction)
        units.append(BootstrapUnit(blocks, unit_timing))
    return units


def build_comparison_table(
    comparison: Mapping[str, Any], column_titles: tuple[str, str, str]
) -> Table:
    """Format a result of `compare_results` as one row per metric, keyed by column title.

    `column_titles` has the titles for the metric's name, the first evaluation and the second.
    """
    metric_title, first_title, second_title = column_titles
    rows = []
    for name in _COMPARED_METRICS:
        first_value = comparison['first'][name]
        second_value = comparison['second'][name]
        difference = second_value - first_value
        interval_text = ' to '.join(f'{bound:+.3f}' for bound in comparison['intervals'][name])
        row = {
            metric_title: METRIC_TITLES[name],
            first_title: format_metric(first_value),
            second_title: format_metric(second_value),
            'Change': UNDEFINED_CELL if math.isnan(difference) else f'{difference:+.3f}',
            '95% interval, paired': interval_text or UNDEFINED_CELL,
        }
        rows.append(row)
    return rows


def describe_comparison(comparison: Mapping[str, Any], second_name: str) -> str:
    """Return the sample size of a `compare_results` result, and its significant differences.

    `second_name` is the display name of the second evaluation. Each interval is [low, high] for the
    second evaluation's metric minus the first's, or empty if that is undefined.
    """
    speaking_count = comparison['speaking_blocks']
    silent_count = comparison['silent_blocks']
    person_count = comparison['people']
    people_text = 'one person' if person_count == 1 else f'{person_count} people'
    sentences = [
        f'That is {speaking_count} speaking and {silent_count} silent blocks, of {people_text}.'
    ]

    f1_interval = comparison['intervals']['f1']
    if min(speaking_count, silent_count) < MIN_BLOCKS_PER_CLASS or not f1_interval:
        sentences.append(
            f'It is too little to judge by: that takes {MIN_BLOCKS_PER_CLASS} of each.'
        )
        return ' '.join(sentences)

    sentences.append(f'The F1 of {second_name} is {_describe_difference(f1_interval)}.')
    false_start_interval = comparison['intervals']['false_starts_per_minute']
    if false_start_interval and false_start_interval[0] > 0:
        sentences.append('It has more false starts.')
    if person_count < _MIN_PERSON_COUNT:
        sentences.append('With so few people, it says nothing of others.')
    return ' '.join(sentences)


def _describe_difference(interval: Sequence[float]) -> str:
    """Describe whether the confidence interval of a difference is above 0, below 0 or neither."""
    low, high = interval
    if low > 0:
        return 'higher'
    if high < 0:
        return 'lower'
    return 'not shown to differ'
