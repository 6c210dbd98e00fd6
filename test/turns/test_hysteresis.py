"""The hysteresis on scripted probabilities, one each 0.1 s.

States are written as '?' for UNKNOWN, '.' for SILENT and '#' for SPEAKING.
"""

import itertools

from hypothesis import example, given
from hypothesis import strategies as st

from vad_ros import Settings, State
from vad_ros.core import SECOND
from vad_ros.cues.base import CLEAR, OCCLUDED, PARTLY_OCCLUDED
from vad_ros.model.thresholds import (
    AbstentionBand,
    DecisionThresholds,
    compute_hysteresis_thresholds,
)
from vad_ros.turns.hysteresis import EvidenceStep, Hysteresis, HysteresisThresholds, compute_states

STEP_NS = SECOND // 10
SYMBOL_BY_STATE = {State.UNKNOWN: '?', State.SILENT: '.', State.SPEAKING: '#'}


def create_thresholds(condition, band, **settings):
    decision_thresholds = DecisionThresholds({condition: band})
    return compute_hysteresis_thresholds(Settings(**settings), condition, decision_thresholds)


CLEAR_THRESHOLDS = create_thresholds(CLEAR, AbstentionBand(0.6, 0.6))
ABSTAINING_THRESHOLDS = HysteresisThresholds(
    start=0.8,
    stop=0.7,
    min_duration_off_s=0.2,
    silence_start=0.2,
    silence_stop=0.3,
    allows_early_onset=False,
)


def format_states(probabilities, thresholds, first_stamp=0):
    """Return the symbol of each state. A probability of `None` stands for missing evidence."""
    steps = []
    for step_index, probability in enumerate(probabilities):
        condition = '' if probability is None else CLEAR
        steps.append(EvidenceStep(first_stamp + step_index * STEP_NS, probability, condition))
    return ''.join(SYMBOL_BY_STATE[state] for state in compute_states(steps, {CLEAR: thresholds}))


def test_short_pause_is_bridged_and_longer_pause_is_not():
    probabilities = [0.6, 0.8, 0.5, 0.1, 0.1, 0.9, 0.1, 0.1, 0.1, 0.6]
    assert format_states(probabilities, HysteresisThresholds(0.7, 0.4, 0.2)) == '.#######..'


def test_single_high_step_starts_no_turn():
    assert format_states([0.1, 0.9, 0.1, 0.1, 0.9, 0.9], CLEAR_THRESHOLDS) == '.....#'
    assert format_states([0.9, 0.1], CLEAR_THRESHOLDS) == '?.'
    assert format_states([0.9, 0.9], CLEAR_THRESHOLDS) == '?#'


def test_relative_thresholds_end_a_turn_only_after_high_probabilities():
    dip = [0.55] * 5
    assert format_states([0.99] * 8 + dip + [0.99] * 2, CLEAR_THRESHOLDS) == '?#########....#'
    assert format_states([0.75] * 8 + dip + [0.75] * 2, CLEAR_THRESHOLDS) == '?##############'


def test_relative_thresholds_decay_during_silence():
    assert format_states([0.99] * 8 + [0.05] * 20 + [0.7] * 2, CLEAR_THRESHOLDS).endswith('..#')


def test_partly_occluded_mouth_needs_a_lower_probability_for_silence():
    thresholds = create_thresholds(PARTLY_OCCLUDED, AbstentionBand(-2.0, 0.6))
    assert format_states([0.2] * 3, CLEAR_THRESHOLDS) == '...'
    assert format_states([0.2] * 3, thresholds) == '???'
    assert format_states([0.05] * 3, thresholds) == '...'
    assert format_states([0.7] * 3, thresholds) == '?##'


@given(st.lists(st.floats(0, 1), max_size=40), st.integers(0, 2**62))
@example([0.9999, 0.7, 0.7, 0.7], 2**60)
def test_states_do_not_depend_on_the_clock_origin(probabilities, first_stamp):
    expected_states = format_states(probabilities, CLEAR_THRESHOLDS)
    assert format_states(probabilities, CLEAR_THRESHOLDS, first_stamp) == expected_states


def test_lasting_probability_in_the_abstention_band_gives_unknown():
    probabilities = [0.1] * 2 + [0.5] * 2 + [0.1] + [0.5] * 6 + [0.9] * 4 + [0.5] * 6 + [0.1] * 4
    assert format_states(probabilities, ABSTAINING_THRESHOLDS) == '.........????######????..'


def test_only_early_onset_ends_unknown_before_its_minimum_duration():
    assert format_states([0.5, 0.9], ABSTAINING_THRESHOLDS) == '??'
    early_onset_thresholds = ABSTAINING_THRESHOLDS._replace(allows_early_onset=True)
    assert format_states([0.5, 0.9], early_onset_thresholds) == '?#'


def test_missing_evidence_gives_unknown_at_once_but_does_not_delay_the_first_state():
    assert format_states([0.9, None, 0.1], ABSTAINING_THRESHOLDS) == '#??'
    assert format_states([None, None, 0.1], ABSTAINING_THRESHOLDS) == '??.'


@given(st.lists(st.sampled_from([0.0, 0.25, 0.5, 0.75, 1.0]), max_size=60))
def test_unknown_never_flickers(probabilities):
    symbols = format_states([0, *probabilities], ABSTAINING_THRESHOLDS)
    runs = [''.join(run) for _, run in itertools.groupby(symbols)]
    # The first and last runs are cut short by the ends of the script.
    for previous_run, run, next_run in zip(runs, runs[1:], runs[2:], strict=False):
        is_between_unknowns = previous_run[0] == next_run[0] == '?'
        if run[0] == '?' or is_between_unknowns:
            assert len(run) >= 4, symbols


def test_settings_shift_the_thresholds_of_an_occluded_mouth():
    band = AbstentionBand(-1.0, 1.0)
    default = create_thresholds(OCCLUDED, band)
    strict = create_thresholds(OCCLUDED, band, start_threshold=0.9)
    assert default.silence_start < default.silence_stop < 0.5 < default.stop < default.start
    assert default.start < strict.start
    assert create_thresholds(OCCLUDED, band, start_threshold=1.0).start == 1


def test_condition_without_a_band_uses_the_settings():
    decision_thresholds = DecisionThresholds({OCCLUDED: AbstentionBand(-1.0, 1.0)})
    thresholds = compute_hysteresis_thresholds(Settings(), CLEAR, decision_thresholds)
    assert thresholds == HysteresisThresholds(0.65, 0.35, 0.2)


def test_transition_is_dated_from_the_start_of_its_evidence():
    hysteresis = Hysteresis()
    thresholds = CLEAR_THRESHOLDS._replace(min_duration_off_s=1.5)
    first_step_by_state = {}
    for step_index, probability in enumerate([0.1] * 5 + [0.5] * 2 + [0.8] * 13 + [0.1] * 20):
        state = hysteresis.update(step_index * STEP_NS, probability, thresholds)
        first_step_by_state.setdefault((state, hysteresis.evidence_start_stamp), step_index)
    assert list(first_step_by_state.items())[1:] == [
        ((State.SPEAKING, SECOND // 2), 8),
        ((State.SILENT, 2 * SECOND), 35),
    ]
