"""Tracks, association, re-identification and visibility. The output is immutable snapshots."""

__all__ = [
    'appearance',
    'occlusion',
    'pipeline',
    'positions',
    'reid',
    'snapshots',
    'state_store',
    'visibility',
]
