"""Replay recordings through the detector, and measure its decisions against labels."""

__all__ = [
    'annotated_video',
    'blocks',
    'clip_evaluation',
    'clip_result',
    'comparison',
    'detection_source',
    'dynamic_image_evaluation',
    'formatting',
    'metrics',
    'offline_adaptation',
    'replay',
    'report',
    'report_sections',
    'state_counter',
    'summary',
    'timing',
    'track_matching',
    'tuning',
]
