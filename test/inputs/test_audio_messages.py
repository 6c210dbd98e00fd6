"""Parsing of audio messages."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vad_ros import VadError
from vad_ros.core import SECOND
from vad_ros.inputs.audio_messages import AudioParser

WAVEFORM = 0.5 * np.sin(np.arange(1200) / 7)
SAMPLES_BY_FORMAT = {
    'u8': (WAVEFORM * 128 + 128).astype('u1'),
    's8': (WAVEFORM * 128).astype('i1'),
    's16le': (WAVEFORM * 2**15).astype('<i2'),
    'S16BE': (WAVEFORM * 2**15).astype('>i2'),
    # A 24-bit sample is the three most significant bytes of a 32-bit sample.
    's24le': (WAVEFORM * 2**31).astype('<i4').view('u1').reshape(-1, 4)[:, 1:],
    's24be': (WAVEFORM * 2**31).astype('>i4').view('u1').reshape(-1, 4)[:, :3],
    's32le': (WAVEFORM * 2**31).astype('<i4'),
    'f32le': WAVEFORM.astype('<f4'),
    'f64be': WAVEFORM.astype('>f8'),
}


@given(
    sample_format=st.sampled_from(list(SAMPLES_BY_FORMAT)),
    channel_count=st.sampled_from([1, 2, 6]),
    split_index=st.integers(1, 1199),
)
def test_pcm_bytes_decode_in_any_format_and_with_any_message_boundary(
    sample_format, channel_count, split_index
):
    parser = AudioParser()
    info = SimpleNamespace(
        coding_format='wave', sample_format=sample_format, sample_rate=8000, channels=channel_count
    )
    parser.set_audio_info(info)
    data = SAMPLES_BY_FORMAT[sample_format].tobytes()

    chunks = [
        parser.parse_message(SimpleNamespace(data=payload), arrival_stamp=SECOND)
        for payload in (data[:split_index], data[split_index:])
    ]

    samples = np.concatenate([chunk.to_float32() for chunk in chunks if chunk is not None])
    assert samples == pytest.approx(WAVEFORM.reshape(-1, channel_count), abs=0.01)
    assert chunks[-1].end_stamp == SECOND


@pytest.mark.parametrize(
    ('dtype', 'sample_format'), [('float32', 'f32le'), ('int16', 's16le'), ('uint8', 'u8')]
)
def test_self_describing_message_keeps_its_stamp_and_rate(dtype, sample_format):
    arrays = {f'{name}_data': [] for name in ('float32', 'int32', 'int16', 'int8', 'uint8')}
    arrays[f'{dtype}_data'] = SAMPLES_BY_FORMAT[sample_format]
    message = SimpleNamespace(
        header=SimpleNamespace(stamp=SimpleNamespace(sec=5, nanosec=0)),
        audio=SimpleNamespace(
            audio_data=SimpleNamespace(**arrays), info=SimpleNamespace(channels=2, rate=48000)
        ),
    )

    audio = AudioParser().parse_message(message, arrival_stamp=9 * SECOND)

    assert audio.stamp == 5 * SECOND
    assert audio.rate == 48000
    assert audio.to_float32().ravel() == pytest.approx(WAVEFORM, abs=0.01)


def test_bytes_of_unknown_format_raise_error_that_names_the_setting():
    with pytest.raises(VadError, match='set audio_format'):
        AudioParser().parse_message(SimpleNamespace(data=b'1234'), arrival_stamp=0)
