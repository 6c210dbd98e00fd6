"""Parsing, synchronization and diagnostics of the input streams. Nothing here imports ROS."""

__all__ = [
    'audio_messages',
    'audio_synchronizer',
    'detection_messages',
    'detections',
    'diagnostics',
    'images',
    'message_queue',
    'synchronizer',
]
