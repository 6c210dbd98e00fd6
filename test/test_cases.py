"""Difficult images give the right state, or UNKNOWN with a reason."""

import csv
from typing import NamedTuple

import cv2
import pytest
from clips import compute_state_fraction, run_detector

from vad_ros import Frame, State
from vad_ros.recordings.labels.annotations import read_annotations
from vad_ros.recordings.recording import read_annotated_frames
from vad_ros.recordings.video_reader import Video

WARM_UP_S = 0.5
MAX_MISS_RATE = 0.2
MAX_FALSE_ALARM_RATE = 0.12


class CaseResult(NamedTuple):
    """The command's output, and its result rows after the warm-up by their ground truth."""

    output: str
    speech_states: list
    silence_states: list
    reasons: set


@pytest.fixture
def run_case(run_cli, shared_directory, tmp_path):
    """A function that runs one case, checks its error rates, and returns a `CaseResult`."""

    def run_and_check(case_name):
        boxes_path = shared_directory / 'cases' / f'{case_name}.csv'
        (recording_path,) = set(boxes_path.parent.glob(f'{case_name}.*')) - {boxes_path}
        results_path = tmp_path / 'results.csv'
        box_kind = 'face' if recording_path.suffix == '.mcap' else 'person'
        flags = ['--boxes', boxes_path, '--box-kind', box_kind, '--device', 'cpu']
        output = run_cli('run', recording_path, *flags, '--output', results_path)
        with results_path.open() as file:
            rows = [row for row in csv.DictReader(file) if float(row['end_time']) > WARM_UP_S]

        labels = read_annotations(boxes_path).labels
        states_by_label = {True: [], False: [], None: []}
        for row in rows:
            assert (row['reason'] != '') == (row['state'] == 'unknown')
            label = labels[row['person']].get(int(row['end_frame']))
            states_by_label[label].append(row['state'])
        speech_states = states_by_label[True]
        silence_states = states_by_label[False]
        assert speech_states.count('silent') <= MAX_MISS_RATE * len(speech_states)
        assert silence_states.count('speaking') <= MAX_FALSE_ALARM_RATE * len(silence_states)
        return CaseResult(output, speech_states, silence_states, {row['reason'] for row in rows})

    return run_and_check


@pytest.mark.parametrize('case_name', ['clear', 'small_face', 'upside_down', 'mono16_12bit'])
def test_visible_mouth_is_rarely_unknown(run_case, case_name):
    result = run_case(case_name)
    assert '' in result.reasons
    for states in (result.speech_states, result.silence_states):
        assert states.count('unknown') <= 0.15 * len(states)


@pytest.mark.parametrize(
    ('case_name', 'expected_hint'),
    [('back_turned', 'No face'), ('headless', 'tilt the camera'), ('frozen', 'frozen')],
)
def test_missing_evidence_is_reported_with_a_hint(run_case, case_name, expected_hint):
    assert expected_hint in run_case(case_name).output


def test_box_without_face_is_never_speaking(run_case):
    result = run_case('coat')
    assert set(result.silence_states) == {'unknown'}
    assert 'No face' in result.output


def test_masked_people_are_partly_decided(run_case):
    result = run_case('mask')
    assert result.silence_states.count('silent') > 0.7 * len(result.silence_states)
    assert result.speech_states.count('speaking') > 0.04 * len(result.speech_states)


def test_speech_is_detected_with_a_shaking_camera(run_case):
    speech_states = run_case('shake').speech_states
    assert speech_states.count('speaking') > 0.8 * len(speech_states)


def test_dark_video_is_unknown_until_it_is_brightened(run_case, shared_directory):
    assert 'too_dark' in run_case('dark').reasons

    def double_brightness(recorded_frame):
        pixels = cv2.convertScaleAbs(recorded_frame.frame.pixels, alpha=2)
        return recorded_frame._replace(frame=Frame(recorded_frame.frame.stamp, pixels))

    video = Video(shared_directory / 'cases' / 'dark.mp4')
    annotations = read_annotations(shared_directory / 'cases' / 'dark.csv')
    brightened_frames = map(double_brightness, read_annotated_frames(video, annotations))
    decisions = run_detector(brightened_frames, box_kind='person')
    # Person '0' listens throughout, and person '1' speaks throughout.
    assert compute_state_fraction(decisions, State.SILENT, '0') > 0.4
    assert compute_state_fraction(decisions, State.SPEAKING, '0') <= MAX_FALSE_ALARM_RATE
    assert compute_state_fraction(decisions, State.SILENT, '1') <= MAX_MISS_RATE
