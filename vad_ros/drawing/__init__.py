"""Overlays for the debug image and for annotated videos."""

__all__ = ['overlay']
