"""Aggregate the results of any number of recordings into the content of `evaluation.json`.

The dictionary keys in this module are part of that file's format.
"""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from vad_ros.evaluation.blocks import Block, count_speaking_blocks
from vad_ros.evaluation.bootstrap import (
    BootstrapPopulation,
    BootstrapUnit,
    FloorCounts,
    collect_offset_delays,
    collect_onset_delays,
    compute_confidence_interval,
    draw_resamples,
)
from vad_ros.evaluation.clip_result import ClipResult
from vad_ros.evaluation.timing import EMPTY_TIMING

FORMAT_VERSION = 1


def summarize_results(results: Sequence[ClipResult]) -> dict[str, Any]:
    """Return the content of `evaluation.json`: metrics for each person and overall.

    `intervals` has each overall metric's 95% bootstrap interval, from resampling people. `changes`
    counts the labeled starts (onsets) and ends (offsets) of speech.
    """
    units = []
    person_entries = []
    for result in results:
        for person_id, unit in _split_by_person(result).items():
            units.append(unit)
            person_entries.append(_build_person_entry(result.name, person_id, unit))

    population = BootstrapPopulation(units)
    overall_metrics = population.compute_metrics()
    resampled_metrics = [
        population.compute_metrics(draw_counts) for draw_counts in draw_resamples(len(units))
    ]
    intervals = {
        name: compute_confidence_interval([metrics[name] for metrics in resampled_metrics])
        for name in overall_metrics
    }
    f1_scores = population.speaker_f1_scores.tolist()
    timings = [unit.timing for unit in units]
    return {
        'format_version': FORMAT_VERSION,
        'overall': overall_metrics,
        'f1_std': statistics.stdev(f1_scores) if len(f1_scores) > 1 else math.nan,
        'intervals': intervals,
        'changes': {
            'onsets': _count_transitions(collect_onset_delays(timings)),
            'offsets': _count_transitions(collect_offset_delays(timings)),
        },
        'people': person_entries,
        'recordings': [_build_recording_entry(result) for result in results],
    }


def _split_by_person(result: ClipResult) -> dict[str, BootstrapUnit]:
    """Return each person's 10-frame blocks, turn timing and floor counts, by person id.

    The floor counts say how often the person held the conversational floor. They are zero if the
    statuses did not record it.
    """
    blocks_by_person = defaultdict[str, list[Block]](list)
    for block in result.blocks:
        blocks_by_person[block.person_id].append(block)
    speaker_counts = Counter(block.block_index for block in result.blocks if block.label)

    units = {}
    for person_id, blocks in blocks_by_person.items():
        timing = result.timings.get(person_id, EMPTY_TIMING)
        if result.has_floor_data:
            floor_counts = _count_floor_blocks(blocks, speaker_counts)
        else:
            floor_counts = FloorCounts()
        units[person_id] = BootstrapUnit(blocks, timing, floor_counts)
    return units


def _count_floor_blocks(blocks: Sequence[Block], speaker_counts: Counter[int]) -> FloorCounts:
    """Count how many of one person's `blocks` are spent as the sole speaker, and as a listener.

    The `held_as_` fields count only blocks in which the detector gave the person the conversational
    floor. `speaker_counts` has the number of people labeled as speaking, by block index.
    """
    sole_speaker_blocks = [
        block for block in blocks if block.label and speaker_counts[block.block_index] == 1
    ]
    listener_blocks = [
        block for block in blocks if not block.label and speaker_counts[block.block_index] > 0
    ]
    return FloorCounts(
        held_as_sole_speaker=sum(1 for block in sole_speaker_blocks if block.has_floor),
        sole_speaker=len(sole_speaker_blocks),
        held_as_listener=sum(1 for block in listener_blocks if block.has_floor),
        listener=len(listener_blocks),
    )


def _count_transitions(delays_s: Sequence[float]) -> dict[str, int]:
    """Count the speech onsets or offsets, given the delay of each. An infinite delay is a miss."""
    return {'measured': len(delays_s), 'missed': delays_s.count(math.inf)}


def _build_person_entry(recording_name: str, person_id: str, unit: BootstrapUnit) -> dict[str, Any]:
    """Return an element of `people` in `evaluation.json`, from one person's data in `unit`.

    `blocks` and `speaking_blocks` are counts of 10-frame blocks.
    """
    metrics = BootstrapPopulation([unit]).compute_metrics()
    del metrics['mean_f1']  # For one person, it equals `f1`.
    return {
        'recording': recording_name,
        'person': person_id,
        'blocks': len(unit.blocks),
        'speaking_blocks': count_speaking_blocks(unit.blocks),
        **metrics,
    }


def _build_recording_entry(result: ClipResult) -> dict[str, Any]:
    """Return an element of `recordings` in `evaluation.json`.

    `people_from` names the source of the boxes, and `gaps` lists the jumps in the frame stamps.
    """
    return {
        'name': result.name,
        'people_from': result.source_name,
        'seconds': result.duration_s,
        'gaps': result.gaps,
        'warnings': result.warnings,
        'advice': result.remediation_hints,
    }
