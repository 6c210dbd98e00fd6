"""Record tracks and cue features without pixels, and replay them through the detector.

Features do not depend on the trained weights. They are therefore extracted and cached once, and
replayed to the real detector with each model that training produces.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from vad_ros.core import Frame, Settings
from vad_ros.cues.body.backends import RecordedFeatureBackend
from vad_ros.detector import SpeakingDetector
from vad_ros.detector_result import DetectorResult
from vad_ros.evaluation.replay import TrackingReplay
from vad_ros.faces.head_pose import HeadPose
from vad_ros.model.fusion import FusionFeatures
from vad_ros.recordings.recording import RecordedFrame
from vad_ros.recordings.results import Decision
from vad_ros.tracking.snapshots import TrackedFrame, TrackSnapshot

FeatureExtractor = Callable[[TrackedFrame], Mapping[TrackSnapshot, Any]]
"""Takes every tracked frame, and returns one cue's features for the tracks that have new ones."""

_PLACEHOLDER_PIXELS = np.zeros((1, 1), np.uint8)


class FeatureFrame(NamedTuple):
    """A `TrackedFrame` without pixels, and the features that were extracted from it.

    `tracks` is keyed by `person_id`, and `features` by cue name and then by `person_id`.
    """

    frame_index: int
    stamp: int
    sampling_interval_ns: int
    is_sample_frame: bool
    tracks: Mapping[str, TrackSnapshot]
    features: Mapping[str, Mapping[str, Any]]


class ReplayedDecision(NamedTuple):
    """A decision, and the input of the fusion that produced it."""

    decision: Decision
    fusion_features: FusionFeatures


class GenerationAllocator:
    """Numbers the generations of one sequence of feature frames.

    A track keeps its generation while it is in consecutive frames of one timeline with the same
    `person_id` and `state_start_stamp`. Unlike tracking's generations, these can also be assigned
    to a sequence that combines tracks from several recordings.
    """

    def __init__(self) -> None:
        self._unused_generations = itertools.count()
        self._previous_tracks: Mapping[str, TrackSnapshot] = {}

    def assign_generations(self, feature_frame: FeatureFrame) -> FeatureFrame:
        """Return a copy of `feature_frame` with each track's `generation` renumbered.

        A generation identifies one uninterrupted history of a track. The tracks are stored for
        comparison with the next frame, so frames must be passed in order.
        """
        if feature_frame.sampling_interval_ns == 0:
            # No sample frame precedes this frame: the timeline has restarted.
            self._previous_tracks = {}
        tracks = {
            person_id: replace(track, generation=self._select_generation(track))
            for person_id, track in feature_frame.tracks.items()
        }
        self._previous_tracks = tracks
        return feature_frame._replace(tracks=tracks)

    def _select_generation(self, track: TrackSnapshot) -> int:
        """Return the track's generation: an id that is constant until the track is reset.

        A track that is new or was reset since the previous frame gets an unused generation.
        """
        previous_track = self._previous_tracks.get(track.person_id)
        if previous_track is None or previous_track.state_start_stamp != track.state_start_stamp:
            return next(self._unused_generations)
        return previous_track.generation


class FeatureRecorder:
    """Runs the real tracking pipeline on upright face boxes, and records features of each frame.

    `extractors` is keyed by cue name. No `SamplingRequest` is applied, because the requests depend
    on the trained networks. The recording therefore includes features that a live detector skips.
    """

    def __init__(self, extractors: Mapping[str, FeatureExtractor], **settings: Any) -> None:
        """`extractors` is keyed by cue name, and `settings` overrides fields of `Settings`."""
        self.feature_frames: list[FeatureFrame] = []
        self._extractors = extractors
        self._tracking = TrackingReplay(Settings(box_kind='face', image_rotation='0', **settings))
        self._generation_allocator = GenerationAllocator()

    def record_frame(self, recorded_frame: RecordedFrame) -> None:
        """Update the tracks with the frame, and append them and their features to `feature_frames`.

        A frame that tracking rejects as out of order is skipped.
        """
        tracked_frame = self._tracking.track_frame(recorded_frame)
        if tracked_frame is None:
            return
        features = {}
        for cue_name, extract_features in self._extractors.items():
            features[cue_name] = {
                track.person_id: track_features
                for track, track_features in extract_features(tracked_frame).items()
            }
        feature_frame = FeatureFrame(
            frame_index=recorded_frame.frame_index,
            stamp=tracked_frame.stamp,
            sampling_interval_ns=tracked_frame.sampling_interval_ns,
            is_sample_frame=tracked_frame.is_sample_frame,
            tracks={track.person_id: _strip_snapshot(track) for track in tracked_frame.tracks},
            features=features,
        )
        self.feature_frames.append(self._generation_allocator.assign_generations(feature_frame))


def _strip_snapshot(track: TrackSnapshot) -> TrackSnapshot:
    """Return a snapshot with only the fields that the cues' `predict` methods read.

    Training tracks face boxes, so the face also serves as the track's `box`.
    """
    return TrackSnapshot(
        person_id=track.person_id,
        generation=track.generation,
        state_start_stamp=track.state_start_stamp,
        box=track.face,
        face=track.face,
        invalid_reason=track.invalid_reason,
        head_pose=HeadPose(yaw_ratio=track.head_pose.yaw_ratio),
    )


def create_replay_detector(settings: Settings) -> SpeakingDetector:
    """Return a detector for recorded features, which already include the ResNet50 outputs."""
    return SpeakingDetector(settings, backend=RecordedFeatureBackend())


def replay_features(
    detector: SpeakingDetector, feature_frames: Iterable[FeatureFrame]
) -> Iterator[tuple[FeatureFrame, DetectorResult]]:
    """Reset `detector`, and yield each frame on which it makes a decision, with the result.

    `detector` must come from `create_replay_detector`.
    """
    detector.reset()
    for feature_frame in feature_frames:
        tracks = feature_frame.tracks
        tracked_frame = TrackedFrame(
            frame=Frame(feature_frame.stamp, _PLACEHOLDER_PIXELS, 'mono8'),
            tracks=list(tracks.values()),
            sampling_interval_ns=feature_frame.sampling_interval_ns,
            is_sample_frame=feature_frame.is_sample_frame,
        )
        features = {}
        for cue_name, features_by_person in feature_frame.features.items():
            features[cue_name] = {
                tracks[person_id]: track_features
                for person_id, track_features in features_by_person.items()
            }
        result = detector.process_features(tracked_frame, features)
        if result.statuses is not None:
            yield feature_frame, result


def replay_decisions(
    detector: SpeakingDetector, feature_frames: Iterable[FeatureFrame]
) -> Iterator[ReplayedDecision]:
    """Run `replay_features`, and yield each person's decision with its fusion features."""
    for feature_frame, result in replay_features(detector, feature_frames):
        for status in result.statuses or ():
            decision = Decision(feature_frame.frame_index, status)
            yield ReplayedDecision(decision, result.fusion_features[status.person_id])
