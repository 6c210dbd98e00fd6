"""The downmix of multichannel audio files."""

import av
import numpy as np
import pytest

from vad_ros.recordings.audio_reader import read_audio, resample_to_mono_chunks
from vad_ros.recordings.options import AudioOptions, RecordingOptions
from vad_ros.recordings.video_reader import Video, get_demo_video_path

SAMPLE_RATE_HZ = 16_000
WAVEFORM = 0.5 * np.sin(np.arange(1200) / 7)


def write_flac(path, samples, layout):
    """Write int16 `samples`, of shape (samples, channels), with this channel layout."""
    with av.open(path, 'w') as container:
        stream = container.add_stream('flac', SAMPLE_RATE_HZ, layout=layout)
        frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), 's16', layout)
        frame.sample_rate = SAMPLE_RATE_HZ
        container.mux([*stream.encode(frame), *stream.encode()])


# Channel 3 is the low-frequency channel, which a surround downmix would drop.
@pytest.mark.parametrize(('layout', 'channel_index'), [('5.1', 3), ('7.1', 3), ('7.1', 0)])
def test_all_channels_of_a_microphone_array_have_equal_weight(tmp_path, layout, channel_index):
    channel_count = len(av.AudioLayout(layout).channels)
    samples = np.zeros((len(WAVEFORM), channel_count), '<i2')
    samples[:, channel_index] = (WAVEFORM * 2**15).astype('<i2')
    audio_path = tmp_path / 'array.flac'
    write_flac(audio_path, samples, layout)

    video = Video(get_demo_video_path())
    audio = read_audio(video, RecordingOptions(audio=AudioOptions(str(audio_path))))
    chunks = resample_to_mono_chunks(video, audio, SAMPLE_RATE_HZ)
    mono_samples = np.concatenate([chunk_samples for _, chunk_samples in chunks])

    assert mono_samples == pytest.approx(WAVEFORM / channel_count, abs=1e-3)
