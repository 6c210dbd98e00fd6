"""Readers and writers for the label formats."""

__all__ = ['annotations', 'datasets', 'intervals', 'loader', 'names']
