"""Group-wise cross-validation folds, and sample weights that balance labels and sources."""

from collections.abc import Sequence

import numpy as np

from vad_ros.recordings.corpus import Clip

FOLD_COUNT = 4
NO_FOLD = -1  # As the fold to exclude, this excludes nothing.
UNLABELED = -1  # The other labels are 0 (silent) and 1 (speaking).


def assign_folds(clips: Sequence[Clip]) -> list[int]:
    """Return each clip's cross-validation fold index.

    Clips with the same `group` may show the same people, and so get the same fold. Groups are
    assigned round-robin in order of `source` (corpus directory), to spread each source over folds.
    """
    fold_by_group: dict[str, int] = {}
    for _, group in sorted((clip.source, clip.group) for clip in clips):
        if group not in fold_by_group:
            fold_by_group[group] = len(fold_by_group) % FOLD_COUNT
    return [fold_by_group[clip.group] for clip in clips]


def compute_balanced_weights(sources: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return sample weights that sum to 0.5 for each label, and are 0 for `UNLABELED` samples.

    `sources` has each sample's corpus directory. Within a label, a source's total weight is
    proportional to the square root of its sample count, so that a model cannot infer the label from
    the appearance of one large source.
    """
    weights = np.zeros(len(labels))
    for label in (0, 1):
        has_label = labels == label
        _, source_indices, source_sizes = np.unique(
            sources[has_label], return_inverse=True, return_counts=True
        )
        normalizer = 2 * np.sqrt(source_sizes).sum()
        weights[has_label] = source_sizes[source_indices] ** -0.5 / normalizer
    return weights
