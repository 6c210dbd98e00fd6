"""Associates the detections of successive messages with tracks."""

import itertools
import math
import re
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from vad_ros.core import MAX_DETECTIONS, Detection
from vad_ros.tracking.track import Track

# Distances are those of `Track.compute_distance`, in box sizes.
_MAX_MATCH_DISTANCE = 1.2
_MAX_ID_MATCH_DISTANCE = 2 * _MAX_MATCH_DISTANCE  # Beyond this, a match by id resets the state.
_AMBIGUITY_MARGIN = 0.15  # A match resets the state if another track is within this of it.
_SAME_POSITION_DISTANCE = 0.4

# External ids are unstable once they have switched in this many of the recent messages.
_ID_SWITCH_LIMIT = 4
_ID_HISTORY_MESSAGES = 20
_MAX_DUPLICATE_IDS = 16

_GENERATED_ID_PATTERN = re.compile(r'track(\d{1,9})')


class _CandidateMatch(NamedTuple):
    """A pairing of a track and a detection. Candidates sort by distance."""

    distance: float
    track_index: int
    detection_index: int


class _IdMatch(NamedTuple):
    """A detection with an external id, and the track that has the same id, if there is one."""

    detection: Detection
    track: Track | None
    distance: float  # The association cost, which is infinite without a track.


class Tracker:
    """Matches by the detector's ids while they are unique and stable, and otherwise by position."""

    def __init__(self) -> None:
        self.tracks: list[Track] = []
        self._generation_counter = itertools.count()
        self._last_id_number = 0
        # Ids that have appeared twice in one message, such as a class name.
        self._duplicate_ids: deque[str] = deque(maxlen=_MAX_DUPLICATE_IDS)
        self._id_switch_history: deque[bool] = deque(maxlen=_ID_HISTORY_MESSAGES)

    def remove_all_tracks(self) -> None:
        """Remove every track. The id counters keep running, so generated ids are not reused."""
        self.tracks = []

    def remove_track(self, track: Track) -> None:
        """Remove `track`, which must be in `tracks`."""
        self.tracks.remove(track)

    def remove_stale_tracks(self, *, min_update_stamp: int) -> None:
        """Remove the tracks whose newest detection arrived before `min_update_stamp`."""
        self.tracks = [
            track for track in self.tracks if track.last_update_stamp >= min_update_stamp
        ]

    def allocate_id(self, preferred_id: str = '') -> str:
        """Return `preferred_id` if it is available, or else a newly generated id.

        An id is unavailable if a track has it, or if it may have been generated earlier.
        """
        generated_id_match = _GENERATED_ID_PATTERN.fullmatch(preferred_id)
        person_id = preferred_id
        if generated_id_match and int(generated_id_match[1]) <= self._last_id_number:
            person_id = ''
        used_ids = {track.person_id for track in self.tracks}
        while not person_id or person_id in used_ids:
            self._last_id_number += 1
            person_id = f'track{self._last_id_number}'
        return person_id

    def associate_detections(
        self, detections: Sequence[Detection], detection_stamp: int, arrival_stamp: int
    ) -> None:
        """Update the tracks with one message, and create a track for each unmatched detection.

        Detections are matched by the detector's ids if those have been stable, and otherwise by
        position. `detection_stamp` is the stamp of the message's image, and `arrival_stamp` is the
        stream time at which the message is processed. At most `MAX_DETECTIONS` tracks are kept.
        """
        detections = self._strip_duplicate_ids(detections)
        tracks_by_id = {track.external_id: track for track in self.tracks if track.external_id}
        id_matches = _pair_by_id(detections, tracks_by_id, detection_stamp)
        self._record_id_switches(id_matches, tracks_by_id.values(), detection_stamp)
        are_ids_stable = self._are_ids_stable()
        for track in self.tracks:
            track.mark_unmatched()

        if are_ids_stable:
            self._apply_id_matches(id_matches, detection_stamp, arrival_stamp)
            remaining_detections = [detection for detection in detections if not detection.id]
            remaining_tracks = [
                track
                for track in self.tracks
                if track.is_unmatched and not self._has_unique_external_id(track)
            ]
        else:
            remaining_detections = list(detections)
            remaining_tracks = list(self.tracks)
        unmatched_detections = _match_by_position(
            remaining_tracks, remaining_detections, detection_stamp, arrival_stamp
        )
        for detection in unmatched_detections:
            self._create_track(self.allocate_id(), detection, detection_stamp, arrival_stamp)

        self._update_external_id_trust(are_ids_stable=are_ids_stable)
        if len(self.tracks) > MAX_DETECTIONS:
            matched_first = sorted(self.tracks, key=lambda track: track.is_unmatched)
            self.tracks = matched_first[:MAX_DETECTIONS]

    def _strip_duplicate_ids(self, detections: Sequence[Detection]) -> list[Detection]:
        """Return `detections` with the id cleared wherever it is known not to be unique.

        An id that occurs twice in one message, such as a class name, is remembered for later calls.
        """
        external_ids = [detection.id for detection in detections if detection.id]
        if len(set(external_ids)) < len(external_ids):
            for external_id, count in Counter(external_ids).items():
                if count > 1 and external_id not in self._duplicate_ids:
                    self._duplicate_ids.append(external_id)
        return [
            Detection(detection.box) if detection.id in self._duplicate_ids else detection
            for detection in detections
        ]

    def _has_unique_external_id(self, track: Track) -> bool:
        return track.external_id != '' and track.external_id not in self._duplicate_ids

    def _record_id_switches(
        self,
        id_matches: Sequence[_IdMatch],
        tracks_with_id: Collection[Track],
        detection_stamp: int,
    ) -> None:
        """Append to `_id_switch_history` whether the detector renumbered people in this message.

        A detection is unchanged if it is within `_SAME_POSITION_DISTANCE` of the track with its id,
        and switched if it is that close only to another track. Append `True` if at least a third of
        these detections switched, and nothing if there are none of either kind.
        """
        unchanged_count = 0
        switched_count = 0
        for detection, _, distance in id_matches:
            if distance < _SAME_POSITION_DISTANCE:
                unchanged_count += 1
            elif _is_position_occupied(tracks_with_id, detection, detection_stamp):
                switched_count += 1
        if unchanged_count > 0 or switched_count > 0:
            self._id_switch_history.append(2 * switched_count >= unchanged_count)

    def _are_ids_stable(self) -> bool:
        """Return whether the detector's ids persist across messages, rather than being renumbered.

        Fewer than `_ID_SWITCH_LIMIT` recent messages, and fewer than half, may have an id switch.
        """
        switch_count = self._id_switch_history.count(True)
        if switch_count == 0:
            return True
        return switch_count < min(_ID_SWITCH_LIMIT, len(self._id_switch_history) / 2)

    def _apply_id_matches(
        self, id_matches: Sequence[_IdMatch], detection_stamp: int, arrival_stamp: int
    ) -> None:
        """Apply each detection to the track with its id, creating that track if necessary.

        A track farther than `_MAX_ID_MATCH_DISTANCE` from its detection is reset first.
        `detection_stamp` is the image's stamp, and `arrival_stamp` the stream time of processing.
        """
        for detection, track, distance in id_matches:
            if track is None:
                person_id = self.allocate_id(detection.id)
                self._create_track(person_id, detection, detection_stamp, arrival_stamp)
                continue
            if distance > _MAX_ID_MATCH_DISTANCE:
                track.relocate_box(detection.box, arrival_stamp)
            track.apply_detection(detection, detection_stamp, arrival_stamp)

    def _update_external_id_trust(self, *, are_ids_stable: bool) -> None:
        """Record for each matched track whether the detector's id reliably identifies it.

        If the ids are unstable, clear each unmatched track's id, as the detector may reassign it.
        """
        for track in self.tracks:
            if not track.is_unmatched:
                is_trusted = are_ids_stable and self._has_unique_external_id(track)
                track.set_external_id_trust(is_trusted=is_trusted)
            elif not are_ids_stable:
                track.clear_external_id()

    def _create_track(
        self, person_id: str, detection: Detection, detection_stamp: int, arrival_stamp: int
    ) -> None:
        """Add a track from an image at `detection_stamp`, processed at `arrival_stamp`."""
        self.tracks.append(
            Track(person_id, detection, detection_stamp, arrival_stamp, self._generation_counter)
        )


def _pair_by_id(
    detections: Sequence[Detection], tracks_by_id: Mapping[str, Track], detection_stamp: int
) -> list[_IdMatch]:
    """Pair each detection that has an id with the track of that id, and measure their distance.

    If no track has that id, the track is `None` and the distance is infinite.
    """
    id_matches = []
    for detection in detections:
        if detection.id:
            track = tracks_by_id.get(detection.id)
            distance = (
                math.inf
                if track is None
                else track.compute_distance(detection.box, detection_stamp)
            )
            id_matches.append(_IdMatch(detection, track, distance))
    return id_matches


def _is_position_occupied(
    tracks: Collection[Track], detection: Detection, detection_stamp: int
) -> bool:
    """Return whether a track that the previous message matched is at the detection's position."""
    return any(
        not track.is_unmatched
        and track.box_motion.box.intersection_over_minimum(detection.box) > 0
        and track.compute_distance(detection.box, detection_stamp) < _SAME_POSITION_DISTANCE
        for track in tracks
    )


def _match_by_position(
    tracks: Sequence[Track],
    detections: Sequence[Detection],
    detection_stamp: int,
    arrival_stamp: int,
) -> list[Detection]:
    """Greedily update the nearest unmatched track with each detection. Return unused detections.

    An ambiguous match resets the track's state, which may belong to another person.
    `detection_stamp` is the image's stamp, and `arrival_stamp` the stream time of processing.
    """
    candidates = _find_candidate_matches(tracks, detections, detection_stamp)
    candidates_by_detection: defaultdict[int, list[_CandidateMatch]] = defaultdict(list)
    for candidate in candidates:
        candidates_by_detection[candidate.detection_index].append(candidate)

    matched_indices = set()
    for candidate in candidates:
        track = tracks[candidate.track_index]
        if candidate.detection_index in matched_indices or not track.is_unmatched:
            continue
        matched_indices.add(candidate.detection_index)
        if _is_ambiguous(candidate, candidates_by_detection[candidate.detection_index]):
            track.reset_state(arrival_stamp)
        track.apply_detection(detections[candidate.detection_index], detection_stamp, arrival_stamp)
    return [detection for index, detection in enumerate(detections) if index not in matched_indices]


def _find_candidate_matches(
    tracks: Sequence[Track], detections: Sequence[Detection], detection_stamp: int
) -> list[_CandidateMatch]:
    """Return every track-detection pair closer than `_MAX_MATCH_DISTANCE`, nearest first."""
    candidates = []
    for track_index, track in enumerate(tracks):
        for detection_index, detection in enumerate(detections):
            distance = track.compute_distance(detection.box, detection_stamp)
            if distance < _MAX_MATCH_DISTANCE:
                candidates.append(_CandidateMatch(distance, track_index, detection_index))
    return sorted(candidates)


def _is_ambiguous(match: _CandidateMatch, alternatives: Sequence[_CandidateMatch]) -> bool:
    """Return whether another track fits the detection of `match` better or nearly as well.

    `alternatives` are all the candidate matches of that detection.
    """
    return any(
        alternative.track_index != match.track_index
        and alternative.distance < match.distance + _AMBIGUITY_MARGIN
        for alternative in alternatives
    )
