"""The detector's output for one frame, and its diagnostics."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from vad_ros.core import Status
from vad_ros.cues.base import CueOutput
from vad_ros.model.fusion import FusionFeatures
from vad_ros.tracking.snapshots import TrackedFrame
from vad_ros.turns.events import TurnEvent
from vad_ros.turns.floor import FloorState


class DetectorDiagnostics(NamedTuple):
    """The detector's health. Each fault names its cause and fix, and is empty if there is none."""

    audio_fault: str
    floor_fault: str  # Why `min_facing` or `max_distance` cannot take effect.
    is_backend_late: bool  # Whether a background result has missed its timeout.
    values: Mapping[str, str]  # Key-value pairs for the diagnostics topic.


class DetectorResult(NamedTuple):
    """Everything that the detector computed for one frame. It is safe to pass between threads."""

    tracked_frame: TrackedFrame | None
    """The tracks, or `None` if the frame was rejected because its stamp is out of order."""

    floor_state: FloorState  # The active speaker's turn, and the previous one.

    statuses: list[Status] | None = None
    """The status of each track with a confirmed id, or `None` if this frame updates no state."""

    events: Sequence[TurnEvent] = ()
    """The turns that started or ended since the previous decision."""

    fusion_features: Mapping[str, FusionFeatures] = {}
    """The input of the fusion for each `person_id`."""

    visual_outputs: Sequence[CueOutput] = ()
    """The fused visual output for each of `tracked_frame.tracks`, before the voice cue."""

    counters: Mapping[str, int] = {}
    """Counts of the inputs that were used or rejected on this frame, by diagnostics key."""

    detection_skew_s: float = 0.0
    """The newest detections' stamp minus the image's if they were too far apart to match, or 0."""
