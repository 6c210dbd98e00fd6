"""Offline training and fine-tuning of a model, and pseudo-labeling of recordings."""

__all__ = ['body', 'config', 'cross_validation', 'fine_tuning', 'mouth', 'pseudo_labels', 'train']
