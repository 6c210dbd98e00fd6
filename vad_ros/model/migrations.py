"""Migrate the manifest of an older model directory. The weight files need no change."""

from typing import Any

from vad_ros.model.fusion import WEIGHT_SIGNS


def migrate_version_1(manifest: dict[str, Any]) -> dict[str, Any]:
    """Return a version 1 manifest as version 2.

    The added entries describe what version 1 left implicit: its fixed mouth network architecture,
    with occlusion as the only image-quality estimate, and its default thresholds. Fusion weights
    that it lacks are 0.
    """
    fusion_weights = dict.fromkeys(WEIGHT_SIGNS, 0.0)
    for name, weight in manifest['fusion'].items():
        # Version 2 renamed the condition in which only the body is observed.
        fusion_weights[name.replace('faceless', 'unmeasured')] = weight
    return {
        **manifest,
        'format_version': 2,
        'mouth': {
            'planes': 5,  # Input image channels.
            'scalars': 2,  # Scalar inputs.
            'speaking_planes': 4,
            'widths': [16, 24, 32, 48],  # Channels of each convolution.
            'strides': [2, 1, 2, 1],
            'memory': 48,  # Size of the hidden state.
            'view_widths': [12, 24, 24],  # The `view` keys describe the image-quality network.
            'views': ['uncovered'],
            'motion_views': [],
        },
        'body_readability': [],  # No image-quality classifier for the body cue.
        'fusion': fusion_weights,
        'limits': {},  # No abstention bands (logit ranges that give UNKNOWN).
        'usual_thresholds': [0.75, 0.3],  # Default start and stop probabilities.
    }


MIGRATIONS = {1: migrate_version_1}
"""Maps each older format version to the function that migrates it to the next version."""
