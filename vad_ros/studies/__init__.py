"""The experiments of the two papers by Shahid, Beyan and Murino, behind `vad-ros study`."""

__all__ = ['dataset', 'experiments']
