"""Terminal output that several commands share."""

from collections.abc import Mapping, Sequence
from typing import Any

from vad_ros.recordings.tables import format_markdown_table


def print_table(rows: Sequence[Mapping[str, Any]]) -> None:
    """Print `rows` as a Markdown table and a blank line. The rows' keys are the column titles."""
    print(format_markdown_table(rows), end='\n\n', flush=True)
