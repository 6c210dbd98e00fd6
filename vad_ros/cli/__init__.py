"""The `vad-ros` command line: one module for each subcommand, and the arguments that they share."""

__all__ = ['main']
