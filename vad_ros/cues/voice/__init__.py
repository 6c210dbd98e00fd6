"""The voice cue: detects speech in the audio, and attributes it to the tracks that it fits."""

__all__ = ['cue', 'features', 'network', 'silero']
