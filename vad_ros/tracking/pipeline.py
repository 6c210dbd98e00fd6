"""The tracking stage: from synchronized frames and detections to track snapshots.

It requires no trained speaking model.
"""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from vad_ros.core import MAX_DETECTIONS, SECOND, Box, Detection, Frame, Reason, Settings
from vad_ros.faces.detectors import FaceDetector, load_face_detector, try_load_face_detector
from vad_ros.faces.face_tracker import FACE_SEARCH_INTERVAL_NS
from vad_ros.faces.head_motion import HeadMotionEstimator
from vad_ros.faces.image_rotation import UPRIGHT_FACE_SCORE, ImageRotationEstimator, SearchRegion
from vad_ros.faces.tiled_search import TiledFaceDetector
from vad_ros.inputs.detections import filter_usable_detections, resolve_box_kind
from vad_ros.inputs.synchronizer import Continuity, StampedDetections, SynchronizedInput
from vad_ros.tracking.reid import ReIdentifier
from vad_ros.tracking.snapshots import (
    MAX_SAMPLING_INTERVAL_NS,
    MIN_SAMPLING_INTERVAL_NS,
    THROTTLE_PERSON_COUNT,
    TrackedFrame,
)
from vad_ros.tracking.stream_monitor import StreamMonitor, is_repeated_frame
from vad_ros.tracking.track import Track
from vad_ros.tracking.tracker import Tracker
from vad_ros.tracking.visibility import DetectionTimeout, check_face_visibility, find_invalid_tracks
from vad_ros.utils.scheduling import is_due, select_round_robin

_SAMPLES_PER_FACE_SEARCH = 4  # The approximate number of sample frames in one search interval.

# The face detector's input size for a rotation check, by the type of region.
_ROTATION_CHECK_FRAME_SIZE_PX = 384
_ROTATION_CHECK_PERSON_SIZE_PX = 160
_ROTATION_CHECK_FACE_SIZE_PX = 96


class TrackingResult(NamedTuple):
    """The output for one frame.

    Attributes:
        tracked_frame: The frame and its tracks, or None if the frame was rejected as out of order.
        counters: The diagnostic counts of this frame, including those of the input stage.
    """

    tracked_frame: TrackedFrame | None
    counters: Counter[str]


class TrackingPipeline:
    """Tracks people and their faces.

    `settings` may be reassigned, but the detector, box kind, face model and image rotation are
    read only at construction.
    """

    def __init__(self, settings: Settings) -> None:
        """Load the face detector, and create the tracking components.

        `settings.detector` names the source of the boxes: 'builtin' or an external detector. The
        face detector is optional only if an external detector already reports face boxes.
        """
        self.settings = settings
        self._has_face_boxes = resolve_box_kind(settings.detector, settings.box_kind) == 'face'
        uses_builtin_detector = settings.detector == 'builtin'

        self._face_detector: FaceDetector | None
        if uses_builtin_detector or not self._has_face_boxes:
            self._face_detector = load_face_detector(settings.face_model)
        else:
            self._face_detector = try_load_face_detector(settings.face_model)
        self._builtin_detector: TiledFaceDetector | None = None
        if uses_builtin_detector and self._face_detector is not None:
            self._builtin_detector = TiledFaceDetector(self._face_detector)

        if settings.image_rotation == 'auto':
            self._rotation_estimator = ImageRotationEstimator(0, self._face_detector)
        else:
            quarter_turns = int(settings.image_rotation) // 90
            self._rotation_estimator = ImageRotationEstimator(quarter_turns, face_detector=None)

        self._tracker = Tracker()
        self._reidentifier = ReIdentifier(self._tracker)
        self._head_motion_estimator = HeadMotionEstimator()
        self._stream_monitor = StreamMonitor()
        self._detection_timeout = DetectionTimeout()
        self._last_sample_frame: Frame | None = None
        self._last_scan_stamp: int | None = None

    @property
    def quarter_turns(self) -> int:
        """The clockwise quarter turns that are applied to camera frames, from 0 to 3."""
        return self._rotation_estimator.quarter_turns

    @property
    def has_face_detector(self) -> bool:
        """Whether a face detector is loaded. It is optional with external face boxes."""
        return self._face_detector is not None

    def reset(self) -> None:
        """Remove all tracks and stored appearances. Generated person ids are not reused."""
        self._restart_timeline()
        self._reidentifier.reset()

    def update_tracks(
        self,
        synchronized_input: SynchronizedInput,
        max_tracks: int = MAX_DETECTIONS,
        idle_generations: Collection[int] = frozenset(),
    ) -> TrackingResult:
        """Advance every track to the frame of `synchronized_input`.

        Args:
            synchronized_input: The camera frame and the detections that are due.
            max_tracks: Only this many of the nearest tracks are processed; the others are invalid
                with `Reason.OVERLOAD`. The `max_people` setting also applies.
            idle_generations: The `generation` ids of the tracks whose head motion may be skipped
                while the lips are still.

        Returns:
            The track snapshots (None for an out-of-order frame) and the diagnostic counts.
        """
        counters = Counter(synchronized_input.counters)
        self._stream_monitor.add_frame(synchronized_input.frame)
        if synchronized_input.continuity is Continuity.OUT_OF_ORDER:
            return TrackingResult(None, counters)
        if synchronized_input.continuity is Continuity.REWOUND:
            self.reset()
        elif synchronized_input.continuity is Continuity.RESTARTED:
            self._restart_timeline()

        frame = self._update_boxes(synchronized_input, counters)
        self._reidentifier.update_gallery(frame.stamp)
        self._count_unreported_stream_fault(counters)

        # Boxes are updated on every frame, but faces only on sample frames, at up to 19 Hz.
        previous_frame = self._last_sample_frame
        sampling_interval_ns = 0 if previous_frame is None else frame.stamp - previous_frame.stamp
        is_sample_frame = self._schedule_sample(frame)
        self._update_invalid_reasons(frame, max_tracks)
        for track in self._tracker.tracks:
            track.discard_stale_measurements()
        if is_sample_frame:
            if sampling_interval_ns > MAX_SAMPLING_INTERVAL_NS:
                previous_frame = None
            self._track_faces(previous_frame, frame, idle_generations)
            self._last_sample_frame = frame
            self._update_invalid_reasons(frame, max_tracks)  # Faces have moved, appeared or gone.
            self._reidentifier.reidentify_tracks(frame)

        snapshots = tuple(track.create_snapshot(frame.stamp) for track in self._tracker.tracks)
        tracked_frame = TrackedFrame(
            frame, snapshots, sampling_interval_ns, is_sample_frame, self.quarter_turns
        )
        return TrackingResult(tracked_frame, counters)

    def _restart_timeline(self) -> None:
        """Remove all tracks, but keep their identities so that people can be re-identified."""
        self._tracker.remove_all_tracks()
        self._detection_timeout = DetectionTimeout()
        self._last_sample_frame = None
        self._last_scan_stamp = None

    def _update_boxes(self, synchronized_input: SynchronizedInput, counters: Counter[str]) -> Frame:
        """Update the tracks' boxes and the image rotation, and return the frame rotated upright.

        This also removes timed-out tracks, creates tracks for new detections, and adds the built-in
        detector's diagnostic counts to `counters`.
        """
        camera_frame = synchronized_input.frame
        stamp = camera_frame.stamp
        frame = camera_frame.rotate_90(self.quarter_turns)

        messages = synchronized_input.detections
        builtin_message = self._run_builtin_detector_if_due(frame, camera_frame.bounds, counters)
        if builtin_message is not None:
            messages = sorted([*messages, builtin_message], key=lambda message: message.stamp)
        track_timeout_ns = round(self.settings.track_timeout * SECOND)
        self._tracker.remove_stale_tracks(min_update_stamp=stamp - track_timeout_ns)
        for message in messages:
            self._associate_detections(message, camera_frame)

        for track in self._tracker.tracks:
            self._update_track_box(track, stamp)
        frame = self._update_rotation(frame)
        for track in self._tracker.tracks:
            track.estimate_untracked_face(is_face_box=self._has_face_boxes)
        return frame

    def _run_builtin_detector_if_due(
        self, frame: Frame, camera_bounds: Box, counters: Counter[str]
    ) -> StampedDetections | None:
        """Scan the upright `frame`, and return its faces in pixels of the unrotated camera image.

        Returns None if an external detector is used or no scan is due. A scan counts as one matched
        detection message in the diagnostic `counters`.
        """
        if self._builtin_detector is None:
            return None
        if not is_due(self._last_scan_stamp, frame.stamp, FACE_SEARCH_INTERVAL_NS):
            return None
        self._last_scan_stamp = frame.stamp

        tracks = self._tracker.tracks
        face_trackers = [track.face_tracker for track in tracks if track.face_tracker is not None]
        faces = self._builtin_detector.scan_frame(frame, face_trackers, len(tracks))
        if any(face.score >= UPRIGHT_FACE_SCORE for face in faces):
            self._rotation_estimator.record_upright_face(frame.stamp)

        detections = [
            Detection(face.box.rotate_90(-self.quarter_turns, frame.bounds)) for face in faces
        ]
        counters['detections_matched'] += 1
        usable_detections = filter_usable_detections(detections, camera_bounds, counters)
        return StampedDetections(frame.stamp, usable_detections)

    def _associate_detections(self, message: StampedDetections, camera_frame: Frame) -> None:
        """Rotate the boxes of `message` upright, and pass them to the tracker."""
        detections = message.people
        quarter_turns = self.quarter_turns
        if quarter_turns != 0:
            detections = [
                Detection(detection.box.rotate_90(quarter_turns, camera_frame.bounds), detection.id)
                for detection in detections
            ]
        self._tracker.associate_detections(detections, message.stamp, camera_frame.stamp)
        self._detection_timeout.record_arrival(camera_frame.stamp)

    def _update_track_box(self, track: Track, stamp: int) -> None:
        """Advance the box of `track` to `stamp`."""
        # The built-in detector runs rarely, so the tracked face is better than extrapolation.
        track.update_box(stamp, prefer_tracked_face=self._builtin_detector is not None)

    def _update_rotation(self, frame: Frame) -> Frame:
        """Check the image rotation. If it changes, rotate the tracks and the returned frame."""
        added_turns = self._rotation_estimator.update_rotation(
            frame, self._get_rotation_search_regions
        )
        if added_turns == 0:
            return frame
        self._reidentifier.reset()  # Descriptors from another rotation would match nobody.
        for track in self._tracker.tracks:
            track.apply_image_rotation(added_turns, frame.bounds, frame.stamp)
        self._last_sample_frame = None
        self._last_scan_stamp = None
        return frame.rotate_90(added_turns)

    def _get_rotation_search_regions(self, frame: Frame) -> list[SearchRegion]:
        """Return the regions in which to score a face when checking the image rotation.

        The built-in detector uses the whole frame. Otherwise, each track has one region. A person
        box is narrowed to its tracked face only after repeated checks confirm the rotation.
        """
        if self._builtin_detector is not None:
            return [SearchRegion(frame.bounds, _ROTATION_CHECK_FRAME_SIZE_PX)]
        regions = []
        for track in self._tracker.tracks:
            if self._has_face_boxes:
                region = SearchRegion(_double_box_size(track.box), _ROTATION_CHECK_FACE_SIZE_PX)
            elif track.face_tracker is not None and self._rotation_estimator.is_settled:
                region = SearchRegion(_double_box_size(track.face), _ROTATION_CHECK_FACE_SIZE_PX)
            else:
                region = SearchRegion(track.box, _ROTATION_CHECK_PERSON_SIZE_PX)
            regions.append(region)
        return regions

    def _count_unreported_stream_fault(self, counters: Counter[str]) -> None:
        """Count a mixed-camera or darkness fault, unless a track exists to report it."""
        if self._tracker.tracks:
            return
        if self._stream_monitor.has_mixed_cameras:
            counters[Reason.MIXED_CAMERAS.value] += 1
        elif self._stream_monitor.is_dark:
            counters[Reason.TOO_DARK.value] += 1

    def _schedule_sample(self, frame: Frame) -> bool:
        """Return whether to track faces on `frame`, and report an image change to the monitor.

        `frame` must be at least `MIN_SAMPLING_INTERVAL_NS` after `_last_sample_frame`. A repeated
        image is no evidence that a person is still, so it is used only once the stream counts as
        frozen, which invalidates every track.
        """
        previous_frame = self._last_sample_frame
        if previous_frame is not None:
            if frame.stamp - previous_frame.stamp < MIN_SAMPLING_INTERVAL_NS:
                return False
            regions = self._get_person_regions()
            if regions and is_repeated_frame(previous_frame, frame, regions):
                return self._stream_monitor.get_frozen_reason(frame.stamp) is not None
        self._stream_monitor.record_image_change(frame.stamp)
        return True

    def _get_person_regions(self) -> list[Box]:
        """Return each track's person box, or its face box at twice the width and height."""
        if self._has_face_boxes:
            return [_double_box_size(track.box) for track in self._tracker.tracks]
        return [track.box for track in self._tracker.tracks]

    def _get_stream_fault(self, stamp: int) -> Reason | None:
        """Return the fault of the image stream that invalidates every track, if there is one."""
        if self._stream_monitor.has_mixed_cameras:
            return Reason.MIXED_CAMERAS
        return self._stream_monitor.get_frozen_reason(stamp)

    def _update_invalid_reasons(self, frame: Frame, max_tracks: int) -> None:
        """Set each track's `invalid_reason`: why it cannot be classified, or `Reason.NONE`.

        A stream fault takes precedence, then overload (beyond `max_tracks`), a detection timeout or
        an overlap, and last the visibility of the face.
        """
        tracks = self._tracker.tracks
        stream_fault = self._get_stream_fault(frame.stamp)
        if stream_fault is None:
            track_limit = min(max_tracks, self.settings.max_people)
            reasons = find_invalid_tracks(tracks, frame.stamp, track_limit, self._detection_timeout)
        else:
            reasons = dict.fromkeys(tracks, stream_fault)
        for track in tracks:
            reason = reasons.get(track)
            if reason is None:
                reason = check_face_visibility(track, frame, self.settings.min_face)
            track.set_invalid_reason(reason, frame.stamp)

    def _track_faces(
        self, previous_frame: Frame | None, frame: Frame, idle_generations: Collection[int]
    ) -> None:
        """Move each face by its head motion since `previous_frame`, and correct it by detection.

        Without a `previous_frame`, no motion is estimated. A track whose `generation` (the id of
        its uninterrupted history) is in `idle_generations` may skip the optical flow.
        """
        tracks = self._tracker.tracks
        tracks_to_search = set()
        if not self._has_face_boxes:
            tracks_to_search = _schedule_face_searches(tracks, frame.stamp)

        for track in tracks:
            if not track.is_face_tracking_enabled:
                continue
            if previous_frame is not None:
                is_idle = track.generation in idle_generations
                track.update_head_motion(
                    self._head_motion_estimator, previous_frame, frame, is_idle=is_idle
                )
            if self._has_face_boxes:
                track.update_face_from_detections(frame, self._face_detector)
            elif self._face_detector is not None and track in tracks_to_search:
                self._search_face(track, frame, self._face_detector)
            else:
                track.finish_face_update()
            if self._builtin_detector is not None:
                self._update_track_box(track, frame.stamp)

    def _search_face(self, track: Track, frame: Frame, face_detector: FaceDetector) -> None:
        """Update the face of `track` by searching its person box, excluding other tracks' faces.

        A high-scoring face is also recorded as evidence that the image is upright.
        """
        assigned_faces = [
            other_track.face_tracker.box
            for other_track in self._tracker.tracks
            if other_track is not track and other_track.face_tracker is not None
        ]
        face = track.update_face_by_search(frame, face_detector, assigned_faces)
        if face is not None and face.score >= UPRIGHT_FACE_SCORE:
            self._rotation_estimator.record_upright_face(frame.stamp)


def _schedule_face_searches(tracks: Sequence[Track], stamp: int) -> set[Track]:
    """Return the tracks in which to search for a face at `stamp`.

    The count is limited, and the least recently searched tracks take priority. This spreads a
    crowd's searches over several frames to bound latency.
    """
    is_throttled = len(tracks) > THROTTLE_PERSON_COUNT
    due_tracks = [
        track for track in tracks if _is_search_due(track, stamp, is_throttled=is_throttled)
    ]
    max_count = max(math.ceil(len(tracks) / _SAMPLES_PER_FACE_SEARCH), THROTTLE_PERSON_COUNT)
    return set(select_round_robin(due_tracks, lambda track: track.face_search_stamp, max_count))


def _is_search_due(track: Track, stamp: int, *, is_throttled: bool) -> bool:
    """Return whether the face detector should run on the person box of `track` at `stamp`.

    If `is_throttled` (more than `THROTTLE_PERSON_COUNT` tracks), a stationary face whose box was
    confirmed by the last detection skips one search.
    """
    if not track.is_face_tracking_enabled:
        return False
    if not is_due(track.face_search_stamp, stamp, FACE_SEARCH_INTERVAL_NS):
        return False
    if is_throttled and track.face_tracker is not None:
        return not track.face_tracker.can_skip_search(stamp)
    return True


def _double_box_size(box: Box) -> Box:
    """Return a box with the same center and twice the width and height."""
    return Box.from_center(box.x, box.y, 2 * box.width, 2 * box.height)
