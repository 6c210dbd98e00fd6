"""The result of evaluating one recording."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vad_ros.core import Box
from vad_ros.evaluation.blocks import Block
from vad_ros.evaluation.timing import TurnTiming

MAX_ERROR_CASE_COUNT = 12  # For one recording, and for a report over several.


@dataclass(frozen=True)
class ErrorCase:
    """A misclassified block, with the frame and the face box of its decision."""

    block: Block
    frame_index: int
    time_s: float
    face: Box

    @property
    def absolute_error(self) -> float:
        """The distance of the probability from the label, from 0 to 1."""
        target_probability = 1.0 if self.block.label else 0.0
        return abs(target_probability - self.block.probability)


@dataclass
class ClipResult:
    """The blocks and timing errors of one recording. It holds no images, so it is cheap to pickle.

    `timings` and `grid_search_counts` are keyed by person id. The latter holds the result of
    `run_grid_search`, and is empty unless a threshold search was requested.
    """

    name: str
    source_name: str  # Where the people's boxes came from.
    blocks: list[Block]
    timings: dict[str, TurnTiming] = field(default_factory=dict)
    error_cases: list[ErrorCase] = field(default_factory=list)
    remediation_hints: list[str] = field(default_factory=list)
    gaps: list[dict[str, Any]] = field(default_factory=list)  # From `Timeline.find_gaps`.
    warnings: list[str] = field(default_factory=list)
    duration_s: float = 0.0
    has_images: bool = False
    block_end_times_s: Sequence[float] = ()  # The time of each block's last frame.
    has_floor_data: bool = False  # Statuses recorded by release 0.1.0 have no `has_floor` field.
    grid_search_counts: dict[str, np.ndarray] = field(default_factory=dict)
