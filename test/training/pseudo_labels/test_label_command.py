"""`vad-ros label`, on videos and bags with each source of audio."""

import json
import wave
from collections import deque

import av
import numpy as np
import pytest
from clips import add_still_photograph

from vad_ros.benchmarks.video_perturbations import simulate_photograph
from vad_ros.core import MILLISECOND, SECOND
from vad_ros.cues.voice.silero import SAMPLE_RATE_HZ
from vad_ros.recordings.audio_reader import read_audio
from vad_ros.recordings.bags.writer import create_message, open_bag_writer, write_frames_to_bag
from vad_ros.recordings.labels.annotations import read_annotations
from vad_ros.recordings.labels.intervals import read_interval_sheet
from vad_ros.recordings.video_reader import Video, get_demo_video_path

CHUNK_SAMPLE_COUNT = 576  # One MP3 frame at 16 kHz.
CHUNK_DURATION_NS = 36 * MILLISECOND
CHUNK_COUNT = 80


@pytest.fixture
def utterance_pcm(aligned_utterance):
    """The audio of `aligned_utterance` as 16-bit samples."""
    return (aligned_utterance.audio.samples * 32767).clip(-32767, 32767).astype('<i2')


def read_speech_boundaries(labels_directory):
    """Return the start and end times of the only person's speech, in seconds, in one list."""
    sheet = read_interval_sheet(next(labels_directory.glob('*.intervals.csv')))
    (intervals,) = sheet.intervals_by_person.values()
    boundaries_s = []
    for interval in intervals:
        if interval.speaking:
            boundaries_s += [interval.start_s, interval.end_s]
    return boundaries_s


def write_wav(path, pcm_samples):
    with wave.open(str(path), 'wb') as file:
        file.setnchannels(1)
        file.setsampwidth(2)
        file.setframerate(SAMPLE_RATE_HZ)
        file.writeframes(pcm_samples.tobytes())


def encode_chunks(pcm_samples, coding_format):
    """Return the payloads of consecutive audio messages, in the format 'wave' or 'mp3'."""
    if coding_format == 'wave':
        chunks = np.split(pcm_samples[: CHUNK_SAMPLE_COUNT * CHUNK_COUNT], CHUNK_COUNT)
        return [chunk.tobytes() for chunk in chunks]
    encoder = av.CodecContext.create('libmp3lame', 'w')
    encoder.sample_rate = SAMPLE_RATE_HZ
    encoder.layout = 'mono'
    encoder.format = 's16p'
    audio_frame = av.AudioFrame.from_ndarray(pcm_samples[None], 's16p', 'mono')
    audio_frame.sample_rate = SAMPLE_RATE_HZ
    return [bytes(packet) for packet in encoder.encode(audio_frame)]


def write_audio_chunk(writer, start_stamp, payload, *, is_stamped):
    """Write a chunk that is received when it ends."""
    data = np.frombuffer(payload, np.uint8)
    message = create_message('audio_common_msgs/msg/AudioData', data=data)
    if is_stamped:
        header = writer.message_factory.create_header(start_stamp)
        message = create_message(
            'audio_common_msgs/msg/AudioDataStamped', header=header, audio=message
        )
    writer.write_message('/mic/audio', start_stamp + CHUNK_DURATION_NS, message)


def test_offscreen_voice_is_not_attributed_to_still_face(
    run_cli, aligned_utterance, utterance_pcm, tmp_path
):
    wav_path = tmp_path / 'audio.wav'
    write_wav(wav_path, utterance_pcm)
    still_frames = simulate_photograph(aligned_utterance.frames, 75)
    write_frames_to_bag(tmp_path / 'still', still_frames, class_id='face', jpeg=True)
    run_cli('label', tmp_path / 'still', '--audio', wav_path, '--output', tmp_path / 'labels')
    assert read_speech_boundaries(tmp_path / 'labels') == []


def test_conversation_labels_match_ground_truth_and_unsure_rows_come_first(
    run_cli, shared_directory, tmp_path
):
    video_path = shared_directory / 'corpus' / 'find' / '035.mp4'
    annotations_path = video_path.with_suffix('.csv')
    box_flags = ('--boxes', annotations_path, '--box-kind', 'face')
    run_cli('label', video_path, *box_flags, '--output', tmp_path / 'labels')

    ground_truth = read_annotations(annotations_path).labels
    visible_frames = {person_id: sorted(labels) for person_id, labels in ground_truth.items()}
    sheet_path = tmp_path / 'labels' / '035.intervals.csv'
    pseudo_labels = read_interval_sheet(sheet_path).to_frame_labels(
        Video(video_path).get_frame_times_s(), visible_frames
    )
    matches = [
        label == ground_truth[person_id][frame_index]
        for person_id in ground_truth
        for frame_index, label in pseudo_labels[person_id].items()
    ]
    assert len(matches) > 0.8 * sum(map(len, ground_truth.values()))
    assert np.mean(matches) > 0.95

    _, *rows = sheet_path.read_text().splitlines()
    label_column = ''.join(row.split(',')[3] for row in rows)
    assert label_column.startswith('?')
    assert '?' not in label_column.lstrip('?')

    with av.open(tmp_path / 'labels' / '035.ids.mp4') as container:
        assert [stream.codec_context.name for stream in container.streams] == ['h264', 'aac']


def test_labels_from_audio_track_match_word_alignment(run_cli, aligned_utterance, tmp_path):
    run_cli('label', aligned_utterance.clip.recording_path, '--output', tmp_path / 'labels')
    expected_s = [aligned_utterance.start_s, aligned_utterance.end_s]
    assert read_speech_boundaries(tmp_path / 'labels') == pytest.approx(expected_s, abs=0.25)
    assert not list(tmp_path.glob('labels/*.mp4'))
    assert 'model-labelled' in run_cli('evaluate', tmp_path / 'labels', '--device', 'cpu')


def test_audio_that_starts_before_video_has_negative_offset(shared_directory):
    video = Video(shared_directory / 'corpus' / 'find' / '011.mp4')
    offset_s = (next(read_audio(video)).stamp - video.origin_stamp) / SECOND
    assert offset_s == pytest.approx(-1.08, abs=0.05)


def test_wav_offset_is_applied_and_robot_speech_is_excluded(
    run_cli, aligned_utterance, utterance_pcm, tmp_path
):
    start_s = aligned_utterance.start_s
    wav_path = tmp_path / 'audio.wav'
    leading_silence = np.resize(utterance_pcm[: SAMPLE_RATE_HZ // 4], SAMPLE_RATE_HZ)
    write_wav(wav_path, np.concatenate([leading_silence, utterance_pcm]))
    inputs = (aligned_utterance.clip.recording_path, '--audio', wav_path, '--audio-offset', '-1')

    run_cli('label', *inputs, '--output', tmp_path / 'labels')
    expected_s = [start_s, aligned_utterance.end_s]
    assert read_speech_boundaries(tmp_path / 'labels') == pytest.approx(expected_s, abs=0.25)

    robot_speech_path = tmp_path / 'robot.csv'
    robot_speech_path.write_text(f'Start;End\n0;{start_s + 0.2}\n')
    run_cli('label', *inputs, '--robot-speaking', robot_speech_path, '--output', tmp_path / 'robot')
    # The labels also exclude 0.3 s after the robot's speech.
    assert read_speech_boundaries(tmp_path / 'robot')[0] == pytest.approx(start_s + 0.5, abs=0.05)


@pytest.mark.parametrize(
    ('coding_format', 'is_stamped'), [('wave', True), ('wave', False), ('mp3', False)]
)
def test_bag_audio_is_aligned_with_image_stamps(
    run_cli, aligned_utterance, utterance_pcm, tmp_path, coding_format, is_stamped
):
    pending_payloads = deque(encode_chunks(utterance_pcm, coding_format))
    chunk_stamp = 0
    robot_start_stamp = (aligned_utterance.end_s - 0.1) * SECOND
    audio_info = create_message(
        'audio_common_msgs/msg/AudioInfo',
        channels=1,
        sample_rate=SAMPLE_RATE_HZ,
        coding_format=coding_format,
        sample_format='S16LE',
    )
    with open_bag_writer(tmp_path / 'bag') as writer:
        writer.write_message('/mic/info', 0, audio_info)
        for _, frame, *_ in aligned_utterance.frames:
            while pending_payloads and chunk_stamp + CHUNK_DURATION_NS <= frame.stamp:
                payload = pending_payloads.popleft()
                write_audio_chunk(writer, chunk_stamp, payload, is_stamped=is_stamped)
                chunk_stamp += CHUNK_DURATION_NS
            robot_flag = create_message('std_msgs/msg/Bool', data=frame.stamp > robot_start_stamp)
            writer.write_message('/robot_speaking', frame.stamp, robot_flag)
            writer.write_image(frame, jpeg=False)

    run_cli('label', tmp_path / 'bag', '--output', tmp_path / 'labels')

    # The labels also exclude 0.3 s before the robot's speech.
    expected_s = [aligned_utterance.start_s, aligned_utterance.end_s - 0.4]
    assert read_speech_boundaries(tmp_path / 'labels') == pytest.approx(expected_s, abs=0.25)


@pytest.mark.slow
def test_corrected_sheet_of_group_can_be_used_for_fine_tuning(run_cli, talking_clip, tmp_path):
    bag_path = tmp_path / 'group'
    write_frames_to_bag(bag_path, add_still_photograph(talking_clip), class_id='face', jpeg=False)
    wav_path = tmp_path / 'noise.wav'
    write_wav(wav_path, np.random.default_rng(0).integers(-30, 30, 5 * SAMPLE_RATE_HZ, '<i2'))
    labels_directory = tmp_path / 'labels'
    run_cli('label', bag_path, '--audio', wav_path, '--output', labels_directory)
    assert Video(labels_directory / 'group.ids.mp4').frame_count == len(talking_clip)

    # The audio is only noise, so the uncorrected sheet has no speech to train on.
    model_directory = tmp_path / 'tuned'
    flags = ['--from', 'default', '--effort', '3', '--jobs', '1']
    flags += ['--cache', tmp_path / 'cache', '--output', model_directory]
    assert 'labelled speaking' in run_cli('train', labels_directory, *flags, expected_status=1)

    sheet_path = labels_directory / 'group.intervals.csv'
    sheet_path.write_text(sheet_path.read_text() + 'Talker,0,4\n')
    output = run_cli('train', bag_path, '--labels', sheet_path, *flags)
    assert '| Held back | Before | After |' in output

    manifest = json.loads((model_directory / 'manifest.json').read_text())
    (record,) = manifest['fine_tuning']
    assert record['seconds'] == {'.': {'speaking': 3, 'silent': 3}}
    assert record['after']['auc'] > 0.9
    run_cli('evaluate', labels_directory, '--model', model_directory, '--device', 'cpu')


def test_recording_without_audio_is_rejected_without_output(run_cli, tmp_path):
    output = run_cli(
        'label', get_demo_video_path(), '--output', tmp_path / 'labels', expected_status=1
    )
    assert 'has no audio' in output
    assert not list(tmp_path.iterdir())
