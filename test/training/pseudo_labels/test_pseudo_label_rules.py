"""Voice activity, logit smoothing and the rules that combine them into pseudo-labels."""

import numpy as np
import pytest

from vad_ros import Audio
from vad_ros.core import SECOND
from vad_ros.cues.voice.silero import SAMPLE_RATE_HZ
from vad_ros.training.pseudo_labels.speaker_labels import assign_speaker_labels, smooth_logits
from vad_ros.training.pseudo_labels.voice_activity import (
    SILENCE,
    UNSURE,
    VOICE,
    detect_voice_activity,
)


@pytest.mark.parametrize(
    ('voice_activity', 'logits', 'expected_labels'),
    [
        (VOICE, (3, 3), (VOICE, VOICE)),
        (VOICE, (3, -1.8), (VOICE, SILENCE)),
        (VOICE, (0, -1.8), (UNSURE, UNSURE)),
        (VOICE, (-3, -5), (UNSURE, SILENCE)),
        (VOICE, (np.nan, 3), (UNSURE, VOICE)),
        (SILENCE, (3, -5), (UNSURE, SILENCE)),
        (SILENCE, (3, np.nan), (SILENCE, SILENCE)),
        (UNSURE, (3, -5), (UNSURE, SILENCE)),
    ],
)
def test_only_unambiguous_frames_are_labeled(voice_activity, logits, expected_labels):
    logits_by_person = {'a': np.array([logits[0]], float), 'b': np.array([logits[1]], float)}
    labels = assign_speaker_labels(np.array([voice_activity]), logits_by_person)
    assert (labels['a'].item(), labels['b'].item()) == expected_labels


def test_smoothing_does_not_extend_logits_into_unusable_frames():
    logits = [4.0] * 50 + [np.nan] * 50
    smoothed_logits = smooth_logits(range(0, 200, 2), logits, frame_count=300, frame_rate=25)
    assert smoothed_logits[:90] == pytest.approx(4)
    assert np.isnan(smoothed_logits[120:]).all()


def test_muted_and_missing_audio_are_unsure():
    noise = np.random.default_rng(0).normal(0, 1e-3, SAMPLE_RATE_HZ).astype(np.float32)
    audio_chunks = [
        Audio(0, noise, SAMPLE_RATE_HZ),
        Audio(1 * SECOND, np.zeros_like(noise), SAMPLE_RATE_HZ),
        Audio(3 * SECOND, noise, SAMPLE_RATE_HZ),
    ]
    voice_activity = detect_voice_activity(audio_chunks, times_s=np.arange(5) + 0.5)
    assert voice_activity.tolist() == [SILENCE, UNSURE, UNSURE, SILENCE, UNSURE]
