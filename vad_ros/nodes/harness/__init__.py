"""Run a private vad_node and play recordings to it, for the demo, benchmarks and tests."""

__all__ = ['demo', 'node_process', 'player']
