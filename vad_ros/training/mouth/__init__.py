"""Training of the mouth cue."""

__all__ = ['augmentation', 'dataset', 'ensemble', 'networks', 'sequences', 'train']
