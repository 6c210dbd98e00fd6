"""Re-identification: a person who returns keeps their id, and another person gets a new one."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np

from vad_ros.core import MILLISECOND, SECOND, Box, Frame, Reason
from vad_ros.tracking.appearance import compute_descriptor, compute_distances
from vad_ros.tracking.track import Track
from vad_ros.tracking.tracker import Tracker
from vad_ros.utils.scheduling import is_due

GALLERY_TIMEOUT_NS = 30 * SECOND + 500 * MILLISECOND  # How long a lost identity is kept.
REID_WINDOW_NS = 2 * SECOND  # How long a new or interrupted track is compared with the gallery.
DESCRIPTOR_INTERVAL_NS = 450 * MILLISECOND
MAX_DESCRIPTOR_COUNT = 12  # Per identity.
MAX_MATCH_DISTANCE = 10.5  # The descriptor distance plus the displacement penalty.

_MAX_GALLERY_SIZE = 32
_REID_DESCRIPTOR_INTERVAL_NS = 140 * MILLISECOND  # Inside the re-identification window.
_TENTATIVE_DURATION_NS = 400 * MILLISECOND
_MIN_MATCH_MARGIN = 1.0  # Between the best and the second-best identity.
# The penalty rises linearly from 0 at a displacement of one face height to this at two.
_MAX_DISPLACEMENT_PENALTY = 1.2

# A person has been replaced if the face crop changes abruptly and both distances are exceeded.
_ABRUPT_CHANGE_GRAY_LEVELS = 20  # The mean absolute change between two samples.
_REPLACEMENT_TOTAL_DISTANCE = 13.0
_REPLACEMENT_CLOTHING_DISTANCE = 3.5

_WINDOW_NOT_STARTED = 0


@dataclass(eq=False)
class _Identity:
    """A person id with its recent appearance and position. The id is '' until one is assigned."""

    person_id: str
    face: Box
    last_visible_stamp: int
    descriptors: deque[np.ndarray] = field(
        default_factory=lambda: deque(maxlen=MAX_DESCRIPTOR_COUNT)
    )


@dataclass(eq=False)
class _ReidState:
    """The re-identification state of one track.

    Attributes:
        identity: The identity that the track is believed to have.
        verified_start_stamp: The track's `state_start_stamp` when `identity` was last verified.
        window_end_stamp: The gallery is searched for a match before this stamp.
        descriptor_stamp: The stamp of the newest descriptor.
        face_detection_stamp: The stamp of the face detection behind the newest descriptor.
    """

    identity: _Identity
    verified_start_stamp: int
    window_end_stamp: int = _WINDOW_NOT_STARTED
    descriptor_stamp: int | None = None
    face_detection_stamp: int | None = None

    def is_interrupted(self, track: Track) -> bool:
        """Return whether `track` was reset since its identity was last verified.

        After a reset, such as for an occlusion, the track may be on another person.
        """
        return track.state_start_stamp != self.verified_start_stamp


class ReIdentifier:
    """Assigns person ids by appearance after a track is created or interrupted.

    A face that is tracked without interruption keeps its identity. Tracks with a trusted external
    id are not re-identified.
    """

    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._states: dict[Track, _ReidState] = {}
        # Lost identities, in the order in which they were lost.
        self._gallery: list[_Identity] = []

    def reset(self) -> None:
        """Forget every identity."""
        self._states = {}
        self._gallery = []

    def update_gallery(self, stamp: int) -> None:
        """Register new tracks, and move the identities of removed tracks to the gallery.

        The gallery keeps the last `_MAX_GALLERY_SIZE` lost identities, each for
        `GALLERY_TIMEOUT_NS` after it was last visible. A new track is tentative (not yet published)
        if there is any identity that it might match.
        """
        has_candidates = len(self._gallery) > 0 or len(self._find_unmatched_tracks()) > 0
        previous_states = self._states
        self._states = {}
        for track in self._tracker.tracks:
            if track.has_trusted_external_id:
                continue
            state = previous_states.pop(track, None)
            if state is None:
                identity = _Identity(track.person_id, track.face, stamp)
                state = _ReidState(identity, track.state_start_stamp)
                if has_candidates:
                    track.mark_tentative(stamp + _TENTATIVE_DURATION_NS)
                else:
                    track.mark_confirmed()
            self._states[track] = state

        for track, state in previous_states.items():
            if not track.has_trusted_external_id and state.identity.descriptors:
                self._gallery.append(state.identity)
        unexpired_identities = [
            identity
            for identity in self._gallery
            if stamp - identity.last_visible_stamp <= GALLERY_TIMEOUT_NS
        ]
        self._gallery = unexpired_identities[-_MAX_GALLERY_SIZE:]

    def reidentify_tracks(self, frame: Frame) -> None:
        """Compute the appearance descriptors that are due, and update the tracks' person ids.

        Call this on each frame on which the faces were tracked. A track whose appearance has
        changed abruptly is reset first.
        """
        stamp = frame.stamp
        due_tracks = []
        for track, state in self._states.items():
            if _is_person_replaced(track, state, frame):
                track.reset_state(stamp)
            if track.invalid_reason is Reason.NONE and not track.is_unmatched:
                state.identity.last_visible_stamp = stamp
                if _schedule_descriptor(track, state, stamp):
                    due_tracks.append(track)

        # Tracks may have swapped people, so all identities are released before any is matched.
        for track in due_tracks:
            self._release_identity_if_interrupted(track, stamp)
        for track in due_tracks:
            self._update_identity(track, compute_descriptor(frame, track.face), stamp)

    def _release_identity_if_interrupted(self, track: Track, stamp: int) -> None:
        """If `track` was reset, and so may be another person, move its identity to the gallery.

        The track then has a blank identity. A blank or new identity starts a period of
        `REID_WINDOW_NS` in which the track is matched against the gallery of lost identities.
        """
        state = self._states[track]
        if state.is_interrupted(track) and state.identity.descriptors:
            self._gallery.append(state.identity)
            state.identity = _Identity('', track.face, stamp)
            state.window_end_stamp = _WINDOW_NOT_STARTED
        state.verified_start_stamp = track.state_start_stamp
        if state.window_end_stamp == _WINDOW_NOT_STARTED:
            state.window_end_stamp = stamp + REID_WINDOW_NS

    def _update_identity(self, track: Track, descriptor: np.ndarray, stamp: int) -> None:
        """Set the person id of `track` by appearance, and add `descriptor` to its identity.

        The track is compared with lost identities until one matches, or until `window_end_stamp`.
        If none matches, a track without an id gets a new one and is tentative (not yet published).
        """
        state = self._states[track]
        if stamp < state.window_end_stamp:
            matched_identity = self._claim_matching_identity(descriptor, track.face)
            if matched_identity is not None:
                state.identity = matched_identity
                state.window_end_stamp = stamp
                track.mark_confirmed()
            elif not state.identity.person_id:
                state.identity.person_id = self._tracker.allocate_id()
                track.mark_tentative(stamp + _TENTATIVE_DURATION_NS)

        track.set_person_id(state.identity.person_id)
        state.identity.face = track.face
        state.identity.last_visible_stamp = stamp
        state.identity.descriptors.append(descriptor)

    def _claim_matching_identity(self, descriptor: np.ndarray, face: Box) -> _Identity | None:
        """Return the lost identity that matches `descriptor` at `face`, or None, and unregister it.

        Candidates come from the gallery of lost people, and from tracks that the newest detections
        missed. The matching gallery entry or track is removed, so that the id stays unique.
        """
        tracks_by_identity = {
            self._states[track].identity: track for track in self._find_unmatched_tracks()
        }
        identity = _match_descriptor([*self._gallery, *tracks_by_identity], descriptor, face)
        if identity is None:
            return None
        if identity in tracks_by_identity:
            superseded_track = tracks_by_identity[identity]
            self._tracker.remove_track(superseded_track)
            del self._states[superseded_track]
        else:
            self._gallery.remove(identity)
        return identity

    def _find_unmatched_tracks(self) -> list[Track]:
        """Return the tracks that have descriptors but were missing from the newest detections."""
        return [
            track
            for track, state in self._states.items()
            if track.is_unmatched and state.identity.descriptors
        ]


def _schedule_descriptor(track: Track, state: _ReidState, stamp: int) -> bool:
    """Return whether an appearance descriptor is due at `stamp`; if so, update `state`'s stamps.

    A descriptor requires a new face detection. After a track reset, it is due as soon as the track
    has been detected again. Otherwise it is periodic, and more frequent before `window_end_stamp`,
    while the track is being matched against lost identities.
    """
    if track.face_tracker is None:
        return False
    if track.face_tracker.last_detection_stamp == state.face_detection_stamp:
        return False

    if state.is_interrupted(track):
        is_descriptor_due = track.last_update_stamp >= track.state_start_stamp
    elif stamp < state.window_end_stamp:
        is_descriptor_due = is_due(state.descriptor_stamp, stamp, _REID_DESCRIPTOR_INTERVAL_NS)
    else:
        is_descriptor_due = is_due(state.descriptor_stamp, stamp, DESCRIPTOR_INTERVAL_NS)
    if is_descriptor_due:
        state.descriptor_stamp = stamp
        state.face_detection_stamp = track.face_tracker.last_detection_stamp
    return is_descriptor_due


def _is_person_replaced(track: Track, state: _ReidState, frame: Frame) -> bool:
    """Return whether another person or an object has abruptly appeared in the track's box.

    The face crop's mean absolute change must be at least `_ABRUPT_CHANGE_GRAY_LEVELS`, and the
    appearance must differ from every stored descriptor, both overall and in the clothing.
    """
    motion = track.head_motion
    descriptors = state.identity.descriptors
    if motion is None or not descriptors or state.is_interrupted(track):
        return False
    total_change = cv2.norm(motion.previous_crop, motion.current_crop, cv2.NORM_L1)
    if total_change < _ABRUPT_CHANGE_GRAY_LEVELS * motion.current_crop.size:
        return False
    distances = compute_distances(np.array(descriptors), compute_descriptor(frame, track.face))
    return bool(
        distances.total.min() > _REPLACEMENT_TOTAL_DISTANCE
        and distances.clothing.min() > _REPLACEMENT_CLOTHING_DISTANCE
    )


def _match_descriptor(
    identities: Sequence[_Identity], descriptor: np.ndarray, face: Box
) -> _Identity | None:
    """Return the identity with the lowest cost for appearance `descriptor` at position `face`.

    Return None unless the lowest cost is below `MAX_MATCH_DISTANCE`, and more than
    `_MIN_MATCH_MARGIN` below the second lowest.
    """
    if not identities:
        return None
    costs = _compute_match_costs(identities, descriptor, face)
    sorted_costs = np.sort(costs)
    second_best_cost = sorted_costs[1] if len(identities) > 1 else np.inf
    if sorted_costs[0] < min(MAX_MATCH_DISTANCE, second_best_cost - _MIN_MATCH_MARGIN):
        return identities[int(costs.argmin())]
    return None


def _compute_match_costs(
    identities: Sequence[_Identity], descriptor: np.ndarray, face: Box
) -> np.ndarray:
    """Return one cost per identity: its smallest descriptor distance plus a position penalty.

    The penalty rises from 0 to its maximum as `face` goes from one to two face heights away from
    where the identity was last seen.
    """
    stored_descriptors: list[np.ndarray] = []
    start_indices = []
    displacements_face_heights = []
    for identity in identities:
        start_indices.append(len(stored_descriptors))
        stored_descriptors.extend(identity.descriptors)
        displacement_px = np.hypot(identity.face.x - face.x, identity.face.y - face.y)
        displacements_face_heights.append(displacement_px / face.height)

    distances = compute_distances(np.array(stored_descriptors), descriptor).total
    costs: np.ndarray = np.minimum.reduceat(distances, start_indices)
    costs += _MAX_DISPLACEMENT_PENALTY * np.clip(np.array(displacements_face_heights) - 1, 0, 1)
    return costs
