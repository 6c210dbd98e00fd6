"""Onset delays, offset delays and false starts."""

import math

import numpy as np
import pytest

from vad_ros import State
from vad_ros.evaluation.timing import measure_turn_timing


def test_delays_missed_onsets_and_false_starts_are_measured():
    # One character per frame of 0.1 s, with '#' for speech.
    label_pattern = '..####....####......'
    state_pattern = '...####.........##..'
    labels = {frame_index: symbol == '#' for frame_index, symbol in enumerate(label_pattern)}
    states = [State.SPEAKING if symbol == '#' else State.SILENT for symbol in state_pattern]

    timing = measure_turn_timing(labels, range(20), states, np.arange(20) / 10, frame_period_s=0.1)

    assert list(timing.onset_delays_s.values()) == [pytest.approx(0.1), math.inf]
    assert list(timing.offset_delays_s.values()) == [pytest.approx(0.1)]
    assert timing.false_start_count == 1
