"""Loss weights and occlusion targets of the mouth dataset."""

from pathlib import Path

import numpy as np
import pytest

from vad_ros.recordings.corpus import Clip
from vad_ros.training.mouth.dataset import MouthDataset
from vad_ros.training.mouth.sequences import FULL_QUALITY, MouthSequence, SequenceType


def create_sequence(sequence_type, labels):
    zeros = np.zeros((len(labels), 1))
    return MouthSequence(sequence_type, FULL_QUALITY, zeros, np.array(labels), zeros, zeros)


@pytest.fixture
def dataset():
    """Three sequences.

    Rows 0 to 25 have speech at 8 and 25. Rows 26 and 27 have a synthetic occluder. Rows 28 to 30
    are from a source with real occluders.
    """
    clips = [
        Clip(name, Path('video.mp4'), Path('labels.csv'), group=name)
        for name in ('interviews/a', 'makeup/b')
    ]
    interview_sequences = [
        create_sequence(SequenceType.RECORDED, [0] * 8 + [1] + [0] * 16 + [1]),
        create_sequence(SequenceType.MOVING_OCCLUDER, [0] * 2),
    ]
    makeup_sequences = [create_sequence(SequenceType.RECORDED, [0] * 3)]
    return MouthDataset.from_sequences(
        clips, [interview_sequences, makeup_sequences], occluded_mouth_sources=('makeup',)
    )


def test_only_silence_near_speech_in_same_sequence_is_upweighted(dataset):
    unit_weight_rows = np.flatnonzero(dataset.loss_weights == 1).tolist()
    assert unit_weight_rows == [0, 1, 8, *range(25, 31)]


def test_synthetic_and_real_occluders_are_marked_occluded(dataset):
    assert dataset.is_unoccluded.tolist() == [True] * 26 + [False] * 5
