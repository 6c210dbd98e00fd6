"""Recorded audio and video, played through the node."""

import numpy as np
import pytest
from node_harness import NO_SHEDDING_PARAMETERS, STAMP_OFFSET_NS
from rclpy.qos import qos_profile_sensor_data
from vad_ros.msg import SpeakingEvent

from vad_ros.benchmarks.audio_perturbations import mute_audio, split_into_chunks
from vad_ros.benchmarks.video_corruptions import add_face_masks, crop_out_heads
from vad_ros.nodes.harness.player import MESSAGE_FACTORY
from vad_ros.nodes.publishers import LATCHED_QOS
from vad_ros.nodes.ros_utils import get_message_type
from vad_ros.recordings.audio_replay import attach_audio

PCM_CHANNEL_COUNT = 6
CHUNK_RATE_HZ = 25


def get_audio_type(class_name):
    return get_message_type(f'audio_common_msgs/msg/{class_name}')


def create_pcm_message(chunk):
    """Return 16-bit interleaved samples, as audio_capture sends them for a microphone array."""
    samples = np.repeat(chunk.samples * 32000, PCM_CHANNEL_COUNT).astype('<i2')
    return get_audio_type('AudioDataStamped')(
        header=MESSAGE_FACTORY.create_header(STAMP_OFFSET_NS + chunk.stamp),
        audio=get_audio_type('AudioData')(data=samples.tobytes()),
    )


def create_float_message(chunk):
    """Return mono float samples, in the message type that includes its own format."""
    header = MESSAGE_FACTORY.create_header(STAMP_OFFSET_NS + chunk.stamp)
    message = get_audio_type('AudioStamped')(header=header)
    message.audio.audio_data.float32_data = chunk.samples.tolist()
    message.audio.info.channels = 1
    message.audio.info.rate = chunk.rate
    return message


MESSAGE_BUILDERS = {'AudioDataStamped': create_pcm_message, 'AudioStamped': create_float_message}


def play_with_microphone(harness, recorded_frames, samples, class_name='AudioStamped'):
    """Start the node with a microphone that publishes `class_name`, and play the recording."""
    audio_publisher = harness.create_publisher(
        get_audio_type(class_name), 'mic/audio', qos_profile_sensor_data
    )
    info_type = get_audio_type('AudioInfo')
    info_publisher = harness.create_publisher(info_type, 'mic/audio_info', LATCHED_QOS)
    info_publisher.publish(
        info_type(
            coding_format='wave',
            channels=PCM_CHANNEL_COUNT,
            sample_rate=16000,
            sample_format='S16LE',
        )
    )
    harness.spawn_process(
        {**NO_SHEDDING_PARAMETERS, 'box_kind': 'person'}, arguments=['-r', 'audio:=mic/audio']
    )
    harness.wait_until(
        lambda: harness.has_received_status and audio_publisher.get_subscription_count()
    )
    harness.wait_for_diagnostic_values()  # Meanwhile the node resubscribes for the latched format.

    def send_frame(recorded_frame):
        for chunk in recorded_frame.audio:
            audio_publisher.publish(MESSAGE_BUILDERS[class_name](chunk))
            harness.wait_for_delivery()
        harness.send_frame(recorded_frame)

    chunks = split_into_chunks(samples, CHUNK_RATE_HZ)
    harness.play_recording(attach_audio(recorded_frames, chunks), send_frame)


@pytest.mark.parametrize('class_name', MESSAGE_BUILDERS)
def test_masked_speaker_is_detected_with_either_audio_type(harness, aligned_utterance, class_name):
    masked_frames = add_face_masks(aligned_utterance.frames)
    play_with_microphone(harness, masked_frames, aligned_utterance.audio, class_name)
    event_types = [event.kind for event in harness.events]
    assert event_types == [SpeakingEvent.STARTED, SpeakingEvent.STOPPED]
    assert 'voice' in harness.statuses[-1].cues


def test_muted_microphone_is_diagnosed_and_ignored(harness, aligned_utterance):
    play_with_microphone(harness, aligned_utterance.frames, mute_audio(aligned_utterance.audio))
    assert harness.get_speaker_ids()
    assert not any('voice' in status.cues for status in harness.statuses)
    assert harness.wait_for_diagnostic_values()['audio'] == 'muted'
    assert 'unmute it' in harness.diagnostics[-1].message


def test_voice_is_unexplained_while_the_only_head_is_out_of_view(harness, aligned_utterance):
    headless_frames = crop_out_heads(aligned_utterance.frames)
    play_with_microphone(harness, headless_frames, aligned_utterance.audio)
    assert any(array.unexplained_voice for array in harness.status_arrays)
    assert not harness.get_speaker_ids()
