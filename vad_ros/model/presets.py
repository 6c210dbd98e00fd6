"""Presets choose the cues, the fusion weights, the thresholds, and when decisions are made."""

from collections.abc import Collection

from vad_ros.core import Reason, Settings
from vad_ros.cues.body.paper_cue import PaperCue
from vad_ros.cues.registry import CUE_TYPES
from vad_ros.model.bundle import ModelBundle
from vad_ros.model.thresholds import compute_hysteresis_thresholds
from vad_ros.tracking.snapshots import TrackedFrame, TrackSnapshot
from vad_ros.turns.hysteresis import HysteresisThresholds


class Preset:
    """The default: decide on all tracks on each sample frame, and when a cue has new features."""

    def __init__(self, model: ModelBundle, settings: Settings) -> None:
        """Use the cues that `settings.cues` enables, with the weights and thresholds of `model`."""
        # The late-fusion (voice) cue is always included, since it also applies the flags of an
        # external voice activity detector, which need no microphone.
        self.cue_types = [
            cue_type
            for cue_type in CUE_TYPES
            if cue_type.name in settings.cues or cue_type.is_late_fusion
        ]
        self.fusion_weights = model.fusion_weights
        self._decision_thresholds = model.thresholds
        self._cached_settings = settings
        self._thresholds_by_condition: dict[str, HysteresisThresholds] = {}

    def select_due_tracks(
        self, tracked_frame: TrackedFrame, updated_tracks: Collection[TrackSnapshot]
    ) -> Collection[TrackSnapshot] | None:
        """Return the tracks whose speaking state to update on this frame, or `None` to skip it.

        All tracks are updated if a visual cue has new features for any (`updated_tracks`), or on a
        sample frame: one on which head motion is estimated, at 10 to 19 Hz.
        """
        if updated_tracks or tracked_frame.is_sample_frame:
            return tracked_frame.tracks
        return None

    def get_thresholds(self, settings: Settings, condition: str) -> HysteresisThresholds:
        """Return the thresholds for an observation `condition`, such as an occluded mouth.

        They are cached until `settings` is replaced.
        """
        if settings is not self._cached_settings:
            self._cached_settings = settings
            self._thresholds_by_condition.clear()
        if condition not in self._thresholds_by_condition:
            self._thresholds_by_condition[condition] = compute_hysteresis_thresholds(
                settings, condition, self._decision_thresholds
            )
        return self._thresholds_by_condition[condition]


class PaperPreset(Preset):
    """The first paper's method: one decision for each window, at the SVM's decision boundary."""

    def __init__(self, model: ModelBundle, settings: Settings) -> None:
        """Use the published body-motion method as the only visual cue, whatever `settings` says.

        `model.paper_slope` converts its SVM decision value to a logit. The late-fusion (voice) cue
        is always included.
        """
        late_fusion_types = [cue_type for cue_type in CUE_TYPES if cue_type.is_late_fusion]
        self.cue_types = [PaperCue, *late_fusion_types]
        self.fusion_weights = {'body': model.paper_slope}

    def select_due_tracks(
        self, tracked_frame: TrackedFrame, updated_tracks: Collection[TrackSnapshot]
    ) -> Collection[TrackSnapshot] | None:
        """Return the tracks whose speaking state to update on this frame, or `None` to skip it.

        `updated_tracks` have just completed a 10-frame window. Invalid tracks cannot be classified,
        and are due whenever another track is. If no track is valid, all are due on each sample
        frame: one on which head motion is estimated, at 10 to 19 Hz.
        """
        tracks = tracked_frame.tracks
        invalid_tracks = [track for track in tracks if track.invalid_reason is not Reason.NONE]
        # Without a valid track no window ever ends, and waiting for one would leave stale statuses.
        has_no_valid_track = len(invalid_tracks) == len(tracks)
        if updated_tracks or (tracked_frame.is_sample_frame and has_no_valid_track):
            return [*updated_tracks, *invalid_tracks]
        return None

    def get_thresholds(self, settings: Settings, condition: str) -> HysteresisThresholds:
        """Return the SVM's decision boundary, a probability of 0.5, with no hysteresis or delay."""
        return HysteresisThresholds(start=0.5, stop=0.5, min_duration_off_s=0.0)


PRESETS = {'default': Preset, 'paper': PaperPreset}
