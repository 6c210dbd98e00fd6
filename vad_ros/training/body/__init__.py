"""Training of the body cue."""

__all__ = ['dataset', 'fc1', 'quality', 'train']
