"""Training of the voice cue's network."""

__all__ = ['corpus']
