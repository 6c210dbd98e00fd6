"""Offline pseudo-labeling of who speaks, from a recording's video and audio."""

__all__ = ['recording_labeler']
