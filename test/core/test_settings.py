"""Parsing and validation of settings."""

import pytest

from vad_ros import Settings, VadError
from vad_ros.core.settings import MessageSettings


def test_command_line_text_is_converted_to_the_setting_type():
    settings = Settings(
        cues='[Mouth, body]', adapt='True', threads='2', max_pause='1', device='CPU'
    )
    assert settings.cues == ('mouth', 'body')
    assert settings.adapt is True
    assert settings.threads == 2
    assert settings.max_pause == 1.0
    assert settings.device == 'cpu'


@pytest.mark.parametrize(
    ('name', 'value'),
    [
        ('threads', 1.5),
        ('max_pause', 'nan'),
        ('adapt', 'perhaps'),
        ('cues', []),
        ('stop_threshold', 0.99),
    ],
)
def test_invalid_value_raises_error_that_names_the_setting(name, value):
    with pytest.raises(VadError, match=name):
        Settings(**{name: value})


@pytest.mark.parametrize('audio_format', ['opus', 's16le:100:1', 's16le:16000:0'])
def test_invalid_audio_format_raises_error_that_names_the_setting(audio_format):
    with pytest.raises(VadError, match='audio_format'):
        MessageSettings(audio_format=audio_format)
