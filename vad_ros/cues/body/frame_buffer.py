"""Buffer the newest frames, and cut them into a window for each track."""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType

import numpy as np

from vad_ros.core import MILLISECOND, Box, Frame, Reason
from vad_ros.cues.base import DebugImages, WindowRate
from vad_ros.cues.body.camera_motion import estimate_camera_motions
from vad_ros.cues.body.dynamic_images import (
    BodyGeometry,
    compute_pooling_weights,
    compute_resampled_weights,
)
from vad_ros.cues.body.head_trajectory import HeadSample, compute_head_trajectory
from vad_ros.cues.body.window import BodyWindow, WindowOrReason
from vad_ros.tracking.occlusion import is_occluding
from vad_ros.tracking.snapshots import TrackedFrame, TrackSnapshot
from vad_ros.tracking.state_store import TrackStateStore
from vad_ros.utils.scheduling import select_round_robin

_STAMP_TOLERANCE_NS = 5 * MILLISECOND
_MIN_FRAME_SPACING_NS = 28 * MILLISECOND  # A faster camera's other frames would add no information.
_MIN_FRAME_COUNT = 4
_MAX_HEAD_SAMPLE_COUNT = 12
_MAX_DISPLACEMENT_FACE_HEIGHTS = 0.6  # Per window. A faster person is walking, not gesturing.
_MIN_CONTRAST_GRAY_LEVELS = 2.0  # A body crop with a lower standard deviation is TOO_DARK.
_CONTRAST_CROP_SIZE_PX = (16, 16)

_FULL_WINDOW_RATES: Mapping[int, WindowRate] = MappingProxyType({})


@dataclass
class _WindowState:
    """One track's window schedule and newest head motion."""

    last_end_stamp: int | None = None
    is_last_window_skipped: bool = False  # Whether that window ended at `WindowRate.NONE`.
    head_samples: deque[HeadSample] = field(
        default_factory=lambda: deque(maxlen=_MAX_HEAD_SAMPLE_COUNT)
    )


class FrameBuffer(ABC):
    """Cuts one stream into windows for each track. All tracks share the frames, by reference."""

    def __init__(self, geometry: BodyGeometry) -> None:
        self.geometry = geometry
        self._frames: deque[Frame] = deque()
        self._states = TrackStateStore(_WindowState)

    def extract_windows(
        self,
        tracked_frame: TrackedFrame,
        window_rates: Mapping[int, WindowRate] = _FULL_WINDOW_RATES,
    ) -> dict[TrackSnapshot, WindowOrReason]:
        """Buffer a frame, and return the windows that end on it. Call this for every frame.

        A window is the short frame sequence over which a track's body motion is measured. A track
        maps to a `Reason` if its window is unusable, and is absent if none ends now.

        `window_rates` is keyed by generation (the id of a track's uninterrupted history), and
        defaults to `WindowRate.FULL`. At `WindowRate.NONE`, `Reason.STARTING` is returned in place
        of each window, so that decisions fall on the same frames at every rate.
        """
        if tracked_frame.is_first:
            self._frames.clear()
        self._states.prune(tracked_frame.tracks)
        self._record_head_samples(tracked_frame)
        if not self._add_frame(tracked_frame.frame):
            return {}

        windows: dict[TrackSnapshot, WindowOrReason] = {}
        requested_tracks = []
        for track in self._select_due_tracks(tracked_frame.tracks, window_rates):
            state = self._states.get_state(track)
            state.last_end_stamp = tracked_frame.stamp
            state.is_last_window_skipped = window_rates.get(track.generation) is WindowRate.NONE
            windows[track] = Reason.STARTING
            if not state.is_last_window_skipped:
                requested_tracks.append(track)
        windows.update(self._build_checked_windows(tracked_frame, requested_tracks))
        return windows

    def get_debug_images(self, tracked_frame: TrackedFrame) -> DebugImages:
        """Return, by `person_id`, a function that renders the track's current dynamic image.

        Unusable tracks are left out. The result is empty until the buffered frames span more than
        half of `geometry.duration_ns`.
        """
        if not self._frames:
            return {}
        if tracked_frame.stamp - self._frames[0].stamp <= self.geometry.duration_ns // 2:
            return {}
        tracks = [track for track in tracked_frame.tracks if track.invalid_reason is Reason.NONE]
        return {
            track.person_id: window.compute_dynamic_image
            for track, window in self._build_checked_windows(tracked_frame, tracks).items()
            if isinstance(window, BodyWindow)
        }

    def reset(self) -> None:
        """Discard the frames and all per-track state."""
        self._frames.clear()
        self._states.clear()

    def _record_head_samples(self, tracked_frame: TrackedFrame) -> None:
        """Append this frame's head motion, where it was estimated, to each track's history."""
        for track in tracked_frame.tracks:
            if track.head_motion is None:
                continue
            head_sample = HeadSample(
                start_stamp=tracked_frame.stamp - tracked_frame.sampling_interval_ns,
                end_stamp=tracked_frame.stamp,
                displacement_px=track.head_motion.image_displacement,
                quality_features=track.head_motion.quality_features,
            )
            self._states.get_state(track).head_samples.append(head_sample)

    def _select_due_tracks(
        self, tracks: Sequence[TrackSnapshot], window_rates: Mapping[int, WindowRate]
    ) -> list[TrackSnapshot]:
        """Return the tracks whose window of frames ends on the newest frame, in input order.

        `window_rates` is keyed by generation (the id of a track's uninterrupted history). Of the
        tracks at `WindowRate.HALF`, the half that has waited longest gets a window. No track's
        first window is deferred.
        """
        due_tracks = []
        half_rate_tracks = []
        for track in tracks:
            window_rate = window_rates.get(track.generation, WindowRate.FULL)
            if not self._is_track_due(track, window_rate):
                continue
            due_tracks.append(track)
            if window_rate is WindowRate.HALF and self._get_last_end_stamp(track) is not None:
                half_rate_tracks.append(track)
        if not half_rate_tracks:
            return due_tracks

        selected_count = math.ceil(len(half_rate_tracks) / 2)
        selected_tracks = select_round_robin(
            half_rate_tracks, self._get_last_end_stamp, selected_count
        )
        deferred_tracks = set(half_rate_tracks).difference(selected_tracks)
        return [track for track in due_tracks if track not in deferred_tracks]

    def _is_track_due(self, track: TrackSnapshot, window_rate: WindowRate) -> bool:
        """Return whether `track` is valid for all buffered frames, and its window ends now."""
        if track.invalid_reason is not Reason.NONE:
            return False
        if track.state_start_stamp > self._frames[0].stamp:
            return False
        state = self._states.get_state(track)
        if state.is_last_window_skipped and window_rate is not WindowRate.NONE:
            # Windows are needed again, so build one at once instead of at the next scheduled end.
            return self._is_window_complete(last_end_stamp=None)
        return self._is_window_complete(state.last_end_stamp)

    def _get_last_end_stamp(self, track: TrackSnapshot) -> int | None:
        """Return the stamp at which the track's previous window ended, or `None` if it had none."""
        return self._states.get_state(track).last_end_stamp

    def _build_checked_windows(
        self, tracked_frame: TrackedFrame, tracks: Sequence[TrackSnapshot]
    ) -> dict[TrackSnapshot, WindowOrReason]:
        """Return each track's window over the buffered frames, or the reason why it is unusable.

        A blank upper-body crop gives `TOO_DARK`, but `OVERLAP` and `LOW_FRAME_RATE` take
        precedence.
        """
        if not tracks:
            return {}
        windows = dict(zip(tracks, self._build_windows(tracked_frame, tracks), strict=True))
        for track in tracks:
            if windows[track] in (Reason.OVERLAP, Reason.LOW_FRAME_RATE):
                continue
            if _is_region_blank(self._frames[-1], self.geometry.get_upper_body_box(track.face)):
                windows[track] = Reason.TOO_DARK
        return windows

    @abstractmethod
    def _add_frame(self, frame: Frame) -> bool:
        """Buffer `frame` and drop the frames that are too old. Return `False` if it is skipped."""

    @abstractmethod
    def _is_window_complete(self, last_end_stamp: int | None) -> bool:
        """Return whether a window ends on the newest frame, for one track.

        `last_end_stamp` is the end of the track's previous window, or `None` if there was none.
        """

    @abstractmethod
    def _build_windows(
        self, tracked_frame: TrackedFrame, tracks: Sequence[TrackSnapshot]
    ) -> list[WindowOrReason]:
        """Return the window over the buffered frames for each of `tracks`."""


class ConsecutiveFrameBuffer(FrameBuffer):
    """The papers' windows: a fixed number of unprocessed consecutive frames, without overlap."""

    def _add_frame(self, frame: Frame) -> bool:
        """Buffer `frame`, keeping the newest `frame_count`. Return `True`, as none is skipped."""
        self._frames.append(frame)
        if len(self._frames) > self.geometry.frame_count:
            self._frames.popleft()
        return True

    def _is_window_complete(self, last_end_stamp: int | None) -> bool:
        """Return whether the buffer is full, and shares no frame with the track's previous window.

        That window ended at `last_end_stamp`, which is `None` if there was none.
        """
        if len(self._frames) != self.geometry.frame_count:
            return False
        return last_end_stamp is None or self._frames[0].stamp > last_end_stamp

    def _build_windows(
        self, tracked_frame: TrackedFrame, tracks: Sequence[TrackSnapshot]
    ) -> list[WindowOrReason]:
        """Return a window over all buffered frames for each track, without stabilization."""
        frames = list(self._frames)
        pooling_weights = compute_pooling_weights(len(frames))
        return [
            BodyWindow(frames, range(len(frames)), pooling_weights, self.geometry, track.face)
            for track in tracks
        ]


class StabilizedFrameBuffer(FrameBuffer):
    """Windows of a fixed duration, compensated for camera motion and exposure changes."""

    def __init__(self, geometry: BodyGeometry) -> None:
        super().__init__(geometry)
        # After its first window, every track's windows end on the same frames, so that the tracks
        # share one camera motion estimate. This is the stamp of the newest such frame.
        self._shared_end_stamp = 0

    def _add_frame(self, frame: Frame) -> bool:
        """Buffer `frame`, or return `False` if the interval is below `_MIN_FRAME_SPACING_NS`.

        The buffer spans one window of `duration_ns`. Once per window, this also advances
        `_shared_end_stamp`, the stamp at which all tracks' windows end.
        """
        frames = self._frames
        duration_ns = self.geometry.duration_ns
        if not frames:
            # Start the schedule one frame early, so that it coincides with the first full window.
            self._shared_end_stamp = frame.stamp - _MIN_FRAME_SPACING_NS
        elif frame.stamp - frames[-1].stamp < _MIN_FRAME_SPACING_NS:
            return False
        elif frame.stamp - self._shared_end_stamp > duration_ns + _STAMP_TOLERANCE_NS:
            self._shared_end_stamp = frame.stamp

        frames.append(frame)
        # Keep one frame at or before the window's start, from which to interpolate.
        window_start_stamp = frame.stamp - duration_ns
        while len(frames) > 1 and frames[1].stamp <= window_start_stamp + _STAMP_TOLERANCE_NS:
            frames.popleft()
        return True

    def _is_window_complete(self, last_end_stamp: int | None) -> bool:
        """Return whether a track's window of `duration_ns` ends on the newest frame.

        The first window (`last_end_stamp` is `None`) ends once the buffer spans that duration.
        A later window ends at `_shared_end_stamp`, if it overlaps the track's previous window by
        less than half.
        """
        stamp = self._frames[-1].stamp
        duration_ns = self.geometry.duration_ns
        if stamp - self._frames[0].stamp < duration_ns - _STAMP_TOLERANCE_NS:
            return False
        if last_end_stamp is None:
            return True
        return stamp == self._shared_end_stamp and stamp - last_end_stamp > duration_ns // 2

    def _build_windows(
        self, tracked_frame: TrackedFrame, tracks: Sequence[TrackSnapshot]
    ) -> list[WindowOrReason]:
        """Return, for each of `tracks`, a window over the buffered frames or why it is unusable.

        The windows share one estimate of the camera's motion. A face path is a track's face box in
        the first and the last frame.
        """
        frames = list(self._frames)
        frame_stamps = np.array([frame.stamp for frame in frames])
        sample_indices = _find_sample_indices(frame_stamps, self.geometry)
        pooling_weights = compute_resampled_weights(frame_stamps.tolist(), self.geometry)
        all_tracks = tracked_frame.tracks
        body_boxes = [self.geometry.get_upper_body_box(track.face) for track in all_tracks]
        camera_motions = estimate_camera_motions(frames, body_boxes)
        face_paths = {
            track: (track.estimate_past_face_box(frames[0].stamp), track.face)
            for track in all_tracks
        }

        windows: list[WindowOrReason] = []
        for track in tracks:
            if _is_track_occluded(track, face_paths):
                windows.append(Reason.OVERLAP)
            elif len(frames) < _MIN_FRAME_COUNT:
                windows.append(Reason.LOW_FRAME_RATE)
            elif _is_walking(face_paths[track], camera_motions):
                windows.append(Reason.MOVING)
            else:
                head_samples = self._states.get_state(track).head_samples
                window = BodyWindow(
                    frames=frames,
                    sample_indices=sample_indices,
                    pooling_weights=pooling_weights,
                    geometry=self.geometry,
                    face=track.face,
                    camera_motions=camera_motions,
                    head_trajectory=compute_head_trajectory(
                        head_samples, track.face, frame_stamps, camera_motions
                    ),
                )
                windows.append(window)
        return windows


def _find_sample_indices(frame_stamps: np.ndarray, geometry: BodyGeometry) -> list[int]:
    """Return the index of the nearest frame to each of `geometry.frame_count` sample times.

    The times are evenly spaced over the `geometry.duration_ns` that ends at the last frame.
    """
    end_stamp = frame_stamps[-1]
    sample_stamps = np.linspace(end_stamp - geometry.duration_ns, end_stamp, geometry.frame_count)
    offsets_ns: np.ndarray = frame_stamps - sample_stamps[:, None]  # Samples x frames.
    distances_ns: np.ndarray = np.abs(offsets_ns)
    nearest_indices: list[int] = distances_ns.argmin(axis=1).tolist()
    return nearest_indices


def _is_track_occluded(
    track: TrackSnapshot, face_paths: Mapping[TrackSnapshot, tuple[Box, Box]]
) -> bool:
    """Return whether another track covers or passes `track` during the window.

    `face_paths` holds every track's face box at the window's start and end.
    """
    target_path = face_paths[track]
    return any(
        is_occluding(other_path, target_path)
        for other_track, other_path in face_paths.items()
        if other_track is not track
    )


def _is_walking(face_path: tuple[Box, Box], camera_motions: Sequence[np.ndarray] | None) -> bool:
    """Return whether a face moved over `_MAX_DISPLACEMENT_FACE_HEIGHTS` against the background.

    `face_path` is its box in the first and the last frame. `camera_motions` are 2x3 transforms from
    the last frame into each frame, or `None` for a static camera.
    """
    start_face, end_face = face_path
    # This is where the face would have been at the window's start if only the camera had moved.
    if camera_motions is None:
        stationary_center = (end_face.x, end_face.y)
    else:
        stationary_center = tuple(camera_motions[0] @ (end_face.x, end_face.y, 1))
    displacement_px = math.dist(stationary_center, (start_face.x, start_face.y))
    return displacement_px > _MAX_DISPLACEMENT_FACE_HEIGHTS * end_face.height


def _is_region_blank(frame: Frame, box: Box) -> bool:
    """Return whether `box` is outside `frame`, or has contrast < `_MIN_CONTRAST_GRAY_LEVELS`."""
    visible_box = box.intersect(frame.bounds)
    if not visible_box.area:
        return True
    crop = frame.crop_region(visible_box, _CONTRAST_CROP_SIZE_PX, grayscale=True)
    # The border is left out, since it may blend with the black padding outside the frame.
    return bool(crop[1:-1, 1:-1].std() < _MIN_CONTRAST_GRAY_LEVELS)
