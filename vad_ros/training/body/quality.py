"""Fit the body cue's estimate of whether an image is good enough to measure head motion."""

import numpy as np
from sklearn.linear_model import LogisticRegression

from vad_ros.cues.body.head_trajectory import expand_quality_features
from vad_ros.training.mouth.dataset import QUALITY_BATCH_SIZE, MouthDataset
from vad_ros.training.mouth.networks import HEAD_MOTION_FEATURE_COUNT

_SAMPLE_COUNT = 20_000
_STORED_DECIMALS = 4


def fit_quality_weights(dataset: MouthDataset, seed: int) -> list[float]:
    """Return logistic regression weights that predict if an image is usable for head motion.

    The inputs are a constant, the image-quality features and their squares, for recorded and
    augmented faces. The soft target is face presence x brightness x sharpness, each from 0 to 1.
    """
    batch_count = _SAMPLE_COUNT // QUALITY_BATCH_SIZE
    row_indices = dataset.sample_quality_batches(np.random.default_rng(seed), batch_count).ravel()
    # The first target, mouth uncovered, is unused. Without a face, NaN targets count as 0.
    _, *image_targets = dataset.get_quality_targets(row_indices).T
    targets = np.nan_to_num(image_targets).prod(axis=0)
    quality_features = dataset.head_features[row_indices, HEAD_MOTION_FEATURE_COUNT:]
    features = expand_quality_features(quality_features)

    # A soft target p is equivalent to a positive sample of weight p and a negative one of 1 - p.
    regression = LogisticRegression(fit_intercept=False, max_iter=1000)
    regression.fit(
        np.concatenate([features, features]),
        np.repeat([1, 0], len(row_indices)),
        sample_weight=np.append(targets, 1 - targets),
    )
    return list(regression.coef_[0].round(_STORED_DECIMALS).tolist())
