"""Image augmentation and fc1 training for the body classifier."""

import numpy as np

from vad_ros.training.body.dataset import augment_image
from vad_ros.training.body.fc1 import fit_fc1


def count_changed_pixels(image, reference):
    return np.count_nonzero((image != reference).any(axis=2))


def test_augmentation_flips_or_erases_64_px_patch_or_both():
    rng = np.random.default_rng(0)
    image = rng.integers(0, 100, (224, 224, 3), np.uint8)
    image[::2, :, 0] += 150  # No pixel then has the mean color.

    outcomes = set()
    for _ in range(20):
        augmented = augment_image(image, rng)
        changed_counts = {
            'original': count_changed_pixels(augmented, image),
            'flipped': count_changed_pixels(augmented, image[:, ::-1]),
        }
        orientation = min(changed_counts, key=changed_counts.get)
        outcomes.add((orientation, changed_counts[orientation]))

    assert outcomes == {('flipped', 0), ('original', 64 * 64), ('flipped', 64 * 64)}


def test_fc1_weights_are_determined_by_seed():
    feature_variants = np.random.default_rng(0).random((20, 2, 32), np.float32)
    labels = np.arange(20) % 2

    def fit_weights(seed):
        fc1, _ = fit_fc1(feature_variants, labels, np.ones(20), seed=seed)
        return fc1.weight

    weights = fit_weights(seed=1)
    assert np.array_equal(fit_weights(seed=1), weights)
    assert not np.allclose(fit_weights(seed=2), weights)
