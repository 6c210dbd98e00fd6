"""Determines which tracks cannot be classified at all, and the reason for each."""

import itertools
import statistics
from collections import deque
from collections.abc import Sequence

from vad_ros.core import MILLISECOND, Frame, Reason
from vad_ros.faces.face_search import estimate_face_box
from vad_ros.tracking.occlusion import FOREGROUND_HEIGHT_RATIO
from vad_ros.tracking.stream_monitor import DARK_GRAY_LEVEL
from vad_ros.tracking.track import Track

# The minimum timeout for a track that the newest message matched, if no further message arrives.
DETECTOR_TIMEOUT_NS = 800 * MILLISECOND

# The timeout for an unmatched track is a multiple of the median message interval, within bounds.
_UNMATCHED_TIMEOUT_FACTOR = 2.5
_MIN_UNMATCHED_TIMEOUT_NS = 400 * MILLISECOND
_MAX_UNMATCHED_TIMEOUT_NS = 1100 * MILLISECOND
_ARRIVAL_HISTORY_MESSAGES = 6

# Ranks an overloaded track lower, so that two faces of similar size do not alternate at the limit.
_OVERLOADED_HEIGHT_FACTOR = 0.85
_MAX_FACE_OVERLAP = 0.4

# Each limit is stricter for recovery than for staying valid, which prevents flicker.
_MIN_VISIBLE_FRACTION = 0.75
_RECOVERY_VISIBLE_FRACTION = 0.8
_MIN_FACE_HEIGHT_FACTOR = 0.85  # Times the `min_face` setting.
_RECOVERY_FACE_HEIGHT_FACTOR = 0.95

_BRIGHTNESS_SAMPLE_SIZE = (16, 16)
_TOP_EDGE_FRACTION = 0.01  # A person box that starts this near the top has its head cut off.


class DetectionTimeout:
    """Limits how long a track may go undetected. Even a slow detector may miss it once."""

    def __init__(self) -> None:
        self._arrival_stamps: deque[int] = deque(maxlen=_ARRIVAL_HISTORY_MESSAGES)
        self._unmatched_timeout_ns = _MIN_UNMATCHED_TIMEOUT_NS

    def record_arrival(self, stamp: int) -> None:
        """Record a detection message at `stamp`, and adapt the timeout for unmatched tracks.

        The timeout is a multiple of the median interval between messages, clamped to a range.
        """
        self._arrival_stamps.append(stamp)
        intervals_ns = [end - start for start, end in itertools.pairwise(self._arrival_stamps)]
        if intervals_ns:
            timeout_ns = round(_UNMATCHED_TIMEOUT_FACTOR * statistics.median(intervals_ns))
            timeout_ns = max(timeout_ns, _MIN_UNMATCHED_TIMEOUT_NS)
            self._unmatched_timeout_ns = min(timeout_ns, _MAX_UNMATCHED_TIMEOUT_NS)

    def is_expired(self, track: Track, stamp: int) -> bool:
        """Return whether the newest detection of `track` is older than the timeout at `stamp`.

        If the newest detection message had a box for `track`, the next message may just be late, so
        the timeout is at least `DETECTOR_TIMEOUT_NS`.
        """
        timeout_ns = self._unmatched_timeout_ns
        if not track.is_unmatched:
            timeout_ns = max(timeout_ns, DETECTOR_TIMEOUT_NS)
        return stamp - track.last_update_stamp > timeout_ns


def find_invalid_tracks(
    tracks: Sequence[Track], stamp: int, max_tracks: int, detection_timeout: DetectionTimeout
) -> dict[Track, Reason]:
    """Return the reason for each invalid track: OVERLOAD, NOT_DETECTED or OVERLAP.

    OVERLOAD applies to all but the first `max_tracks` tracks. Tracks with a box in the newest
    detection message come first, and then tracks with larger (nearer) faces.
    """
    ranked_tracks = sorted(tracks, key=_compute_rank_key)
    selected_tracks = ranked_tracks[:max_tracks]
    reasons = dict.fromkeys(ranked_tracks[max_tracks:], Reason.OVERLOAD)
    for index, track in enumerate(selected_tracks):
        if detection_timeout.is_expired(track, stamp):
            reasons[track] = Reason.NOT_DETECTED
            continue
        for nearer_track in selected_tracks[:index]:
            overlap = track.face.intersection_over_minimum(nearer_track.face)
            if overlap > _MAX_FACE_OVERLAP and reasons.get(nearer_track) is not Reason.NOT_DETECTED:
                for occluded_track in _select_occluded_tracks(nearer_track, track):
                    reasons[occluded_track] = Reason.OVERLAP
    return reasons


def _compute_rank_key(track: Track) -> tuple[bool, float]:
    """Return a sort key that puts matched tracks first, and then larger (nearer) faces.

    A track that is already excluded for overload ranks lower, so that two faces of similar size do
    not alternate at the track limit.
    """
    height = track.face.height
    if track.invalid_reason is Reason.OVERLOAD:
        height *= _OVERLOADED_HEIGHT_FACTOR
    return track.is_unmatched, -height


def _select_occluded_tracks(nearer_track: Track, farther_track: Track) -> tuple[Track, ...]:
    """Return the one or two tracks to invalidate, of two whose faces overlap.

    A likely duplicate is invalidated alone. So is `farther_track` if it is unmatched, or its face
    is smaller by more than `FOREGROUND_HEIGHT_RATIO`. Otherwise both tracks are invalidated.
    """
    if farther_track.is_unmatched or _is_likely_duplicate(farther_track, nearer_track):
        return (farther_track,)
    if _is_likely_duplicate(nearer_track, farther_track):
        return (nearer_track,)
    if nearer_track.face.height > FOREGROUND_HEIGHT_RATIO * farther_track.face.height:
        return (farther_track,)
    return nearer_track, farther_track


def _is_likely_duplicate(track: Track, overlapping_track: Track) -> bool:
    """Return whether `track` is probably a second box on the face of `overlapping_track`.

    This is assumed if `track` has no tracked face, and `overlapping_track` is not marked OVERLAP.
    """
    return track.face_tracker is None and overlapping_track.invalid_reason is not Reason.OVERLAP


def check_face_visibility(track: Track, frame: Frame, min_face_height_px: int) -> Reason:
    """Return why the face of `track` is unusable, or `Reason.NONE` if no problem is known.

    A track without a tracked face is valid until a search of its person box has failed.
    """
    if track.face_tracker is not None:
        return _check_tracked_face(track, frame, min_face_height_px)
    if track.face_search_stamp is None:
        return Reason.NONE
    if track.face_search_stamp < frame.stamp and track.invalid_reason is not Reason.NONE:
        return track.invalid_reason  # The diagnosis holds until the next search.
    return _diagnose_failed_search(track, frame, min_face_height_px)


def _check_tracked_face(track: Track, frame: Frame, min_face_height_px: int) -> Reason:
    """Return `OUT_OF_VIEW` or `TOO_SMALL` for an unusable tracked face, and otherwise `NONE`.

    Each threshold is stricter while the track already has that reason, which prevents flicker.
    """
    was_out_of_view = track.invalid_reason is Reason.OUT_OF_VIEW
    min_fraction = _RECOVERY_VISIBLE_FRACTION if was_out_of_view else _MIN_VISIBLE_FRACTION
    if track.face.intersection_over_minimum(frame.bounds) < min_fraction:
        return Reason.OUT_OF_VIEW

    was_too_small = track.invalid_reason is Reason.TOO_SMALL
    height_factor = _RECOVERY_FACE_HEIGHT_FACTOR if was_too_small else _MIN_FACE_HEIGHT_FACTOR
    if track.face.height < min_face_height_px * height_factor:
        return Reason.TOO_SMALL
    return Reason.NONE


def _diagnose_failed_search(track: Track, frame: Frame, min_face_height_px: int) -> Reason:
    """Return the most likely reason why no face was detected in the person box."""
    if estimate_face_box(track.box).height < min_face_height_px:
        return Reason.TOO_SMALL
    brightness = frame.crop_region(track.box, _BRIGHTNESS_SAMPLE_SIZE, grayscale=True).mean()
    if brightness < DARK_GRAY_LEVEL:
        return Reason.TOO_DARK
    if track.box.y1 < _TOP_EDGE_FRACTION * frame.bounds.height:
        return Reason.OUT_OF_VIEW
    return Reason.NO_FACE
