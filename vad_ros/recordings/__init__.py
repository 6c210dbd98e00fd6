"""Readers and writers for videos, bags, audio, boxes, labels and results."""

__all__ = [
    'audio_reader',
    'audio_replay',
    'bags',
    'calibration',
    'corpus',
    'labels',
    'loader',
    'options',
    'recording',
    'results',
    'tables',
    'video_reader',
    'video_writer',
    'webcam',
]
