"""Face detection and tracking, head motion, head pose, and image rotation."""

__all__ = [
    'detectors',
    'face_search',
    'face_tracker',
    'head_motion',
    'head_pose',
    'image_rotation',
    'position',
    'tiled_search',
]
