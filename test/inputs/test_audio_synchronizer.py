"""Classification of the `voice` and `robot_speaking` flags."""

import pytest

from vad_ros import Sound
from vad_ros.core.settings import MessageSettings
from vad_ros.inputs.audio_synchronizer import AudioSynchronizer

IMAGE_ARRIVAL_S = 10.5
# Arrival times of a flag, relative to the image and the default audio_timeout of 1 s.
EXPIRED_S = 8
CURRENT_S = 10
FUTURE_S = 11


# Each flag is its value and its arrival time, or None if it was never published.
@pytest.mark.parametrize(
    ('voice_flag', 'robot_flag', 'barge_in', 'expected_sound'),
    [
        (None, None, False, Sound.UNKNOWN),
        ((False, CURRENT_S), None, False, Sound.SILENCE),
        ((True, CURRENT_S), (False, CURRENT_S), False, Sound.VOICE),
        ((True, CURRENT_S), (True, CURRENT_S), False, Sound.ROBOT),
        ((True, CURRENT_S), (True, CURRENT_S), True, Sound.IGNORED),
        (None, (True, CURRENT_S), False, Sound.PLAYBACK),
        (None, (True, CURRENT_S), True, Sound.IGNORED),
        ((False, EXPIRED_S), None, False, Sound.UNKNOWN),
        ((True, CURRENT_S), (True, EXPIRED_S), False, Sound.IGNORED),
        ((False, FUTURE_S), None, False, Sound.UNKNOWN),
    ],
)
def test_flags_apply_from_arrival_until_audio_timeout(
    voice_flag, robot_flag, barge_in, expected_sound
):
    settings = MessageSettings(barge_in=barge_in)
    synchronizer = AudioSynchronizer(settings, increment_counter=print)
    if voice_flag is not None:
        synchronizer.add_voice(*voice_flag)
    if robot_flag is not None:
        synchronizer.add_robot_speaking(*robot_flag)

    assert synchronizer.classify_sound(IMAGE_ARRIVAL_S, settings) is expected_sound
