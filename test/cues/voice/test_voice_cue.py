"""The voice cue within the detector, on real video with its audio."""

import csv
from dataclasses import replace

import numpy as np
import pytest
from clips import (
    add_still_photograph,
    compute_state_fraction,
    create_detector,
    replace_detections,
    run_detector,
)

from vad_ros import Reason, Sound, State
from vad_ros.benchmarks.audio_perturbations import delay_audio, mute_audio, split_into_chunks
from vad_ros.benchmarks.video_corruptions import add_face_masks
from vad_ros.core import SECOND
from vad_ros.evaluation.replay import replay_recording
from vad_ros.recordings.audio_replay import attach_audio
from vad_ros.recordings.bags.writer import create_message, open_bag_writer

ALL_CUES = ('body', 'mouth', 'voice')
ALL_CUES_FLAGS = ('--cues', 'body,mouth,voice')
FAULT_TEST_FRAME_COUNT = 70


def run_detector_with_audio(recorded_frames, audio, **settings):
    frames_with_audio = attach_audio(recorded_frames, split_into_chunks(audio))
    return run_detector(frames_with_audio, cues=ALL_CUES, **settings)


def select_speech_decisions(decisions, utterance):
    """Return the decisions during `utterance`, except for its onset and its last 0.1 s."""
    start_s = utterance.start_s + 0.5
    end_s = utterance.end_s - 0.1
    return [decision for decision in decisions if start_s < decision.status.stamp / SECOND < end_s]


def compute_speech_recall(decisions, utterance, person_id=None):
    speech_decisions = select_speech_decisions(decisions, utterance)
    return compute_state_fraction(speech_decisions, person_id=person_id)


def replace_with_noise(audio):
    noise = np.random.default_rng(0).normal(0, 0.004, 6 * audio.rate)
    return replace(audio, samples=noise.astype(np.float32))


def clip_audio(audio):
    return replace(audio, samples=(audio.samples * 3000).clip(-1, 1))


def reports_unexplained_voice(recorded_frames, audio):
    with create_detector(cues=ALL_CUES) as detector:
        frames_with_audio = attach_audio(recorded_frames, split_into_chunks(audio))
        decisions = replay_recording(detector, frames_with_audio)
        return any(detector.standing.unexplained_voice for _ in decisions)


def run_command(run_cli, output_directory, *arguments):
    """Run `vad-ros run`, and return the rows of its CSV file and its printed output."""
    output_path = output_directory / 'out.csv'
    output = run_cli('run', *arguments, '--output', output_path, '--overwrite', '--device', 'cpu')
    with output_path.open() as csv_file:
        return list(csv.DictReader(csv_file)), output


@pytest.fixture(scope='module')
def visual_statuses(aligned_utterance):
    """The statuses of the visual cues alone, on the frames that the fault test uses."""
    decisions = run_detector(aligned_utterance.frames[:FAULT_TEST_FRAME_COUNT])
    return [decision.status for decision in decisions]


def test_voice_is_attributed_to_moving_lips_and_not_to_still_face(aligned_utterance):
    recorded_frames = add_still_photograph(aligned_utterance.frames)

    decisions = run_detector_with_audio(recorded_frames, aligned_utterance.audio)

    assert compute_speech_recall(decisions, aligned_utterance, person_id='talker') == 1
    assert compute_state_fraction(decisions, person_id='still') == 0
    assert 'voice' in decisions[-1].status.cues


def test_lip_motion_without_voice_is_not_speech(aligned_utterance):
    noise = replace_with_noise(aligned_utterance.audio)

    visual_decisions = run_detector(aligned_utterance.frames)
    audio_visual_decisions = run_detector_with_audio(aligned_utterance.frames, noise)

    assert compute_speech_recall(visual_decisions, aligned_utterance) > 0.8
    assert compute_speech_recall(audio_visual_decisions, aligned_utterance) == 0


def test_lone_masked_speaker_is_detected_from_audio(aligned_utterance):
    masked_frames = list(add_face_masks(aligned_utterance.frames))

    visual_decisions = run_detector(masked_frames, box_kind='person')
    audio_visual_decisions = run_detector_with_audio(
        masked_frames, aligned_utterance.audio, box_kind='person'
    )

    assert compute_speech_recall(visual_decisions, aligned_utterance) < 0.5
    assert compute_speech_recall(audio_visual_decisions, aligned_utterance) > 0.9


def test_voice_without_tracked_speaker_is_reported_as_unexplained(aligned_utterance):
    frames_without_speaker = replace_detections(
        add_still_photograph(aligned_utterance.frames),
        lambda recorded_frame: recorded_frame.detections.people[1:],
    )
    assert reports_unexplained_voice(frames_without_speaker, aligned_utterance.audio)
    assert not reports_unexplained_voice(aligned_utterance.frames, aligned_utterance.audio)


@pytest.mark.parametrize(
    ('corrupt_audio', 'expected_diagnostic', 'expected_hint'),
    [
        pytest.param(mute_audio, 'muted', 'unmute it', id='muted'),
        pytest.param(clip_audio, 'clipped', 'lower the gain', id='clipped'),
        pytest.param(lambda audio: None, 'stalled', 'check the microphone', id='missing'),
        pytest.param(lambda audio: delay_audio(audio, 50), 'off_clock', 'one clock', id='late'),
        pytest.param(lambda audio: delay_audio(audio, -50), 'off_clock', 'one clock', id='early'),
    ],
)
def test_faulty_microphone_falls_back_to_visual_cues_and_reports_fault(
    aligned_utterance, visual_statuses, corrupt_audio, expected_diagnostic, expected_hint
):
    chunks = split_into_chunks(corrupt_audio(aligned_utterance.audio), 25)
    statuses = []
    with create_detector(cues=ALL_CUES) as detector:
        for recorded_frame in aligned_utterance.frames[:FAULT_TEST_FRAME_COUNT]:
            detector.add_detections(recorded_frame.detections)
            chunk = next(chunks, None)
            if chunk is not None:
                detector.add_audio(chunk)
            frame_statuses = detector.process(recorded_frame.frame)
            if frame_statuses is not None:
                statuses.extend(frame_statuses)
        assert expected_hint in detector.fault
        assert detector.get_diagnostics().values['audio'] == expected_diagnostic
    assert statuses == visual_statuses


@pytest.mark.parametrize(
    ('sound', 'expected_state', 'expected_reason'),
    [
        (Sound.PLAYBACK, State.UNKNOWN, Reason.ROBOT_SPEAKING),
        (Sound.IGNORED, State.SPEAKING, Reason.NONE),
        (Sound.SILENCE, State.SILENT, Reason.NONE),
    ],
)
def test_external_sound_state_overrides_microphone(
    aligned_utterance, sound, expected_state, expected_reason
):
    recorded_frames = [frame._replace(sound=sound) for frame in aligned_utterance.frames]

    decisions = run_detector_with_audio(recorded_frames, aligned_utterance.audio)

    speech_decisions = select_speech_decisions(decisions, aligned_utterance)
    outcomes = [(status.state, status.reason) for _, status in speech_decisions]
    assert outcomes.count((expected_state, expected_reason)) > 0.8 * len(outcomes)


def test_run_command_uses_audio_only_on_request(run_cli, aligned_utterance, tmp_path):
    video_path = aligned_utterance.clip.recording_path

    default_rows, _ = run_command(run_cli, tmp_path, video_path)
    voice_rows, _ = run_command(run_cli, tmp_path, video_path, *ALL_CUES_FLAGS)

    assert not any('voice' in row['cues'] for row in default_rows)
    assert 'voice' in voice_rows[-1]['cues']


def test_run_command_falls_back_to_visual_cues_without_audio(run_cli, talking_bag, tmp_path):
    default_rows, _ = run_command(run_cli, tmp_path, talking_bag)
    voice_rows, output = run_command(run_cli, tmp_path, talking_bag, *ALL_CUES_FLAGS)

    assert 'Only the visual cues are used' in output
    assert voice_rows == default_rows


@pytest.mark.parametrize(
    ('flags', 'is_robot_speaking', 'expected_state'),
    [
        ((), False, 'speaking'),
        ((), True, 'unknown'),
        (('--barge-in',), True, 'speaking'),
    ],
)
def test_run_command_replays_voice_and_robot_speaking_topics(
    run_cli, talking_clip, tmp_path, flags, is_robot_speaking, expected_state
):
    bag_path = tmp_path / 'bag'
    with open_bag_writer(bag_path) as writer:
        for recorded_frame in talking_clip[:100]:
            stamp = recorded_frame.frame.stamp
            values_by_topic = {
                '/voice': recorded_frame.frame_index < 82,
                '/robot_speaking': is_robot_speaking,
            }
            for topic, value in values_by_topic.items():
                writer.write_message(topic, stamp, create_message('std_msgs/msg/Bool', data=value))
            writer.write_detections(stamp, recorded_frame.detections.people, 'face')
            writer.write_image(recorded_frame.frame, jpeg=False)

    rows, _ = run_command(run_cli, tmp_path, bag_path, *flags)

    assert {row['state'] for row in rows if 72 < int(row['end_frame']) < 81} == {expected_state}
    assert rows[-1]['state'] == 'silent'
    assert float(rows[-1]['probability']) == 0
