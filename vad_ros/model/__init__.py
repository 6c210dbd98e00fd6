"""The model directory, the fusion of the cues, the decision thresholds and the presets."""

__all__ = ['bundle', 'ensemble', 'fusion', 'presets', 'thresholds']
