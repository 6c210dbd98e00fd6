"""The speed, soak and accuracy benchmarks behind `vad-ros bench`, `soak` and `accuracy`."""

__all__ = [
    'accuracy',
    'command_speed',
    'detector_soak',
    'detector_speed',
    'node_soak',
    'node_speed',
    'reid',
    'soak_monitor',
    'synthetic_scenes',
    'voice_accuracy',
]
