"""The mouth cue: lip motion relative to the head, classified by a small causal network."""

__all__ = ['cue', 'features', 'network']
