"""The floor and the history, on scripted scenes.

The people 'a' and 'b' each have a script, with one symbol for each 0.1 s. A space means that the
person is out of view.
"""

import itertools
import math
from typing import NamedTuple

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vad_ros import Box, Release, Settings, State, Status, VadError
from vad_ros.core import SECOND
from vad_ros.turns.conversation import Conversation

STEP_NS = SECOND // 10
BOX = Box(0, 0, 9, 9)
PERSON_IDS = 'ab'
NO_HOLDER = '-'
FIELDS_BY_SYMBOL = {
    '#': {'state': State.SPEAKING, 'probability': 0.95, 'facing': 0.9, 'distance': 1.0},
    'w': {'state': State.SPEAKING, 'probability': 0.5, 'facing': 0.9, 'distance': 1.0},  # Weak.
    't': {'state': State.SPEAKING, 'probability': 0.95, 'facing': 0.1, 'distance': 1.0},  # Turned.
    'f': {'state': State.SPEAKING, 'probability': 0.95, 'facing': 0.9, 'distance': 5.0},  # Far.
    '.': {'state': State.SILENT, 'probability': 0.05, 'facing': 0.9, 'distance': 1.0},
    '?': {'state': State.UNKNOWN, 'probability': 0.0, 'facing': math.nan, 'distance': math.nan},
}


class ScriptResult(NamedTuple):
    conversation: Conversation
    holders: str  # The floor holder's id at each step.
    releases: list  # (person_id, release) for each floor turn that ended.


def create_status(person_id, stamp, symbol, previous_status):
    fields = FIELDS_BY_SYMBOL[symbol]
    is_same_state = previous_status is not None and previous_status.state is fields['state']
    since = previous_status.since if is_same_state else stamp
    return Status(person_id=person_id, stamp=stamp, since=since, box=BOX, face=BOX, **fields)


def run_scripts(scripts, **setting_values):
    conversation = Conversation()
    settings = Settings(**setting_values)
    status_by_person = {}
    holders = ''
    ended_turns = []
    for step_index, symbols in enumerate(zip(*scripts, strict=True)):
        stamp = step_index * STEP_NS
        status_by_person = {
            person_id: create_status(person_id, stamp, symbol, status_by_person.get(person_id))
            for person_id, symbol in zip(PERSON_IDS, symbols, strict=False)
            if symbol != ' '
        }
        conversation.update(stamp, list(status_by_person.values()), settings, is_voice_active=False)
        current_turn, previous_turn, _ = conversation.floor_state
        holders += NO_HOLDER if current_turn is None else current_turn.person_id
        if previous_turn is not None and previous_turn not in ended_turns:
            ended_turns.append(previous_turn)
    releases = [(turn.person_id, turn.release) for turn in ended_turns]
    return ScriptResult(conversation, holders, releases)


def test_floor_is_kept_through_overlap_and_a_short_pause_and_then_passes_on():
    result = run_scripts(['####...###.......', '..###############'])
    assert result.holders == 'aaaaaaaaaaaaaaabb'
    assert result.releases == [('a', Release.FINISHED)]
    previous_turn = result.conversation.floor_state.previous
    assert (previous_turn.start, previous_turn.end) == (0, 9 * STEP_NS)


@pytest.mark.parametrize('unobserved', '? ')
def test_floor_is_kept_while_briefly_unobserved_and_lost_after_the_timeout(unobserved):
    assert run_scripts(['###' + unobserved * 15 + '.' * 7 + '###']).releases == []
    assert run_scripts(['###' + unobserved * 25 + '.' * 20]).releases == [('a', Release.LOST)]
    assert run_scripts(['###' + unobserved * 10 + '.' * 20]).releases == [('a', Release.FINISHED)]


@pytest.mark.parametrize(
    ('symbol', 'expected_release'), [('w', Release.INTERRUPTED), ('?', Release.LOST)]
)
def test_confident_speaker_takes_the_floor_from_an_uncertain_holder(symbol, expected_release):
    result = run_scripts(['##' + symbol * 8, '...#######'])
    assert result.holders == 'aaaaaaaabb'
    assert result.releases == [('a', expected_release)]


@pytest.mark.parametrize(
    ('symbol', 'settings'), [('t', {'min_facing': 0.5}), ('f', {'max_distance': 3})]
)
def test_min_facing_and_max_distance_restrict_the_floor(symbol, settings):
    assert run_scripts([symbol * 5]).holders == 'aaaaa'
    assert run_scripts([symbol * 5, '...##'], **settings).holders == '---bb'
    assert run_scripts(['#' + symbol * 10 + '#'], **settings).releases == []
    assert run_scripts(['#' + symbol * 25], **settings).releases == [('a', Release.TURNED_AWAY)]


def test_who_spoke_lists_speakers_by_decreasing_share():
    scripts = ['.' * 10 + '#' * 5 + 't' * 15 + '.' * 11, '#' * 10 + '.' * 21 + '?' * 10]
    conversation = run_scripts(scripts).conversation
    result = conversation.who_spoke(0, 4 * SECOND)
    shares = [(speaker.person_id, speaker.share) for speaker in result.speakers]
    assert shares == [('a', 0.5), ('b', 0.25)]
    facing_shares = [speaker.facing_share for speaker in result.speakers]
    assert facing_shares == pytest.approx([0.25, 1], abs=0.05)
    assert result.unknown_share == pytest.approx(0.25)
    assert conversation.who_spoke(2 * SECOND, 10 * SECOND).unknown_share == pytest.approx(7 / 8)


def test_who_spoke_covers_two_minutes_and_rejects_other_intervals():
    conversation = run_scripts(['.' * 100 + '#' * 20 + '.' * 1170]).conversation
    assert conversation.who_spoke(10 * SECOND, 12 * SECOND).speakers[0].share == 1
    invalid_queries = [(1, 2, 'only 8.9 to'), (200, 201, 'clock'), (20, 19, 'must end')]
    for start_s, end_s, expected_message in invalid_queries:
        with pytest.raises(VadError, match=expected_message):
            conversation.who_spoke(start_s * SECOND, end_s * SECOND)


@given(
    st.lists(st.tuples(st.text('#wtf.? ', min_size=2, max_size=2), st.integers(1, 12)), min_size=2)
)
def test_floor_and_history_invariants_hold_for_any_script(segments):
    steps = [symbols for symbols, step_count in segments for _ in range(step_count)]
    scripts = [''.join(script) for script in zip(*steps, strict=True)]
    result = run_scripts(scripts)

    # Only a person who is SPEAKING gets the floor.
    holder_pairs = itertools.pairwise(NO_HOLDER + result.holders)
    for symbols, (previous_holder, holder) in zip(steps, holder_pairs, strict=True):
        if holder not in (previous_holder, NO_HOLDER):
            symbol = symbols[PERSON_IDS.index(holder)]
            assert FIELDS_BY_SYMBOL[symbol]['state'] is State.SPEAKING

    # Nobody finishes without having been observed silent.
    never_silent_scripts = [script.replace('.', '?') for script in scripts]
    releases = run_scripts(never_silent_scripts).releases
    assert Release.FINISHED not in {release for _, release in releases}

    history = result.conversation.who_spoke(0, len(steps) * STEP_NS)
    assert all(0 < speaker.share <= 1 for speaker in history.speakers)
    assert 0 <= history.unknown_share <= 1
