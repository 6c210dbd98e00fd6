"""Fold assignment and balanced sample weights."""

from pathlib import Path

import numpy as np

from vad_ros.recordings.corpus import Clip
from vad_ros.training.cross_validation import UNLABELED, assign_folds, compute_balanced_weights


def test_each_group_is_in_exactly_one_fold():
    group_count = 7
    clips = []
    for index in range(40):
        source = 'ab'[index % 2]
        group = f'group{index % group_count}'
        clips.append(Clip(f'{source}/{index}', Path('video.mp4'), Path('labels.csv'), group))

    folds = assign_folds(clips)

    group_fold_pairs = {(clip.group, fold) for clip, fold in zip(clips, folds, strict=True)}
    assert len(group_fold_pairs) == group_count
    assert set(folds) == {0, 1, 2, 3}


def test_weights_balance_labels_and_scale_sources_by_square_root_of_size():
    sources = np.array(list('aaaabbb'))
    labels = np.array([1, 1, 1, 1, 1, 0, UNLABELED])
    weights = compute_balanced_weights(sources, labels)
    np.testing.assert_allclose(weights, [1 / 12] * 4 + [1 / 6, 1 / 2, 0])
