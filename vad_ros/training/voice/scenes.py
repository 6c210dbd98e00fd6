"""Compose scenes for the voice network by removing, masking and adding recorded people."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum, auto
from typing import Any, NamedTuple

import numpy as np

from vad_ros.core.audio import Audio
from vad_ros.tracking.snapshots import TrackSnapshot
from vad_ros.training.feature_replay import FeatureFrame, GenerationAllocator
from vad_ros.training.labels import Labels

GUEST_ID_SUFFIX = '+'  # Ends the `person_id` of a listener who is added from another clip.


class SceneType(IntEnum):
    """Who is in a scene, and who of them is masked."""

    RECORDED = auto()
    WITH_GUESTS = auto()  # A lone person, with listeners from other clips.
    ALONE = auto()  # One person of a group.
    ALL_MASKED = auto()
    ONE_MASKED = auto()


@dataclass(frozen=True, eq=False)
class AudioVisualClip:
    """A clip's recorded features and its audio. `masked_frames` may be empty."""

    source: str
    labels: Labels
    original_frames: Sequence[FeatureFrame]
    masked_frames: Sequence[FeatureFrame]
    audio: Audio


class Participant(NamedTuple):
    """One person of one clip."""

    clip: AudioVisualClip
    person_id: str


class _Appearance(NamedTuple):
    """One participant's track and features, by cue name, in one frame of a composed scene."""

    track: TrackSnapshot
    features: dict[str, Any]


def generate_scenes(
    host_clip: AudioVisualClip, guests: Sequence[Participant], rng: np.random.Generator
) -> Iterator[tuple[SceneType, Sequence[FeatureFrame]]]:
    """Yield the type and frames of each training scene that can be derived from `host_clip`.

    A scene keeps, removes or masks the clip's own people (hosts). `guests` are silent people from
    other clips, who are added only if there is a single host.
    """
    hosts = [Participant(host_clip, person_id) for person_id in host_clip.labels]
    participants = hosts.copy()
    if len(hosts) == 1:
        participants += [guest for guest in guests if guest.clip is not host_clip]

    yield SceneType.RECORDED, host_clip.original_frames
    if len(participants) > len(hosts):
        participant_count = rng.integers(2, len(participants) + 1)
        yield SceneType.WITH_GUESTS, _compose_scene(host_clip, participants[:participant_count])
    if len(hosts) > 1:
        for host in hosts:
            yield SceneType.ALONE, _compose_scene(host_clip, [host])
    if host_clip.masked_frames:
        yield SceneType.ALL_MASKED, host_clip.masked_frames
    if len(participants) > 1:
        for participant in participants:
            if participant.clip.masked_frames:
                yield SceneType.ONE_MASKED, _compose_scene(host_clip, participants, participant)


def _compose_scene(
    host_clip: AudioVisualClip,
    participants: Sequence[Participant],
    masked_participant: Participant | None = None,
) -> list[FeatureFrame]:
    """Return the frames of `host_clip` with exactly `participants` in them.

    Participants from other clips are inserted as guests. `masked_participant`, if given, is taken
    from the version of its clip that has synthetic masks over the mouths.
    """
    appearances_by_index = defaultdict[int, list[_Appearance]](list)
    for participant in participants:
        clip = participant.clip
        frames = clip.masked_frames if participant == masked_participant else clip.original_frames
        if clip is host_clip:
            appearances = _extract_host_appearances(participant, frames)
        else:
            appearances = _extract_guest_appearances(participant, frames, host_clip.original_frames)
        for host_index, appearance in appearances:
            appearances_by_index[host_index].append(appearance)

    generation_allocator = GenerationAllocator()
    scene = []
    for host_index, host_frame in enumerate(host_clip.original_frames):
        tracks = {}
        features = defaultdict[str, dict[str, Any]](dict)
        for track, features_by_cue in appearances_by_index[host_index]:
            tracks[track.person_id] = track
            for cue_name, cue_features in features_by_cue.items():
                features[cue_name][track.person_id] = cue_features
        composed_frame = host_frame._replace(tracks=tracks, features=features)
        scene.append(generation_allocator.assign_generations(composed_frame))
    return scene


def _extract_host_appearances(
    host: Participant, frames: Sequence[FeatureFrame]
) -> Iterator[tuple[int, _Appearance]]:
    """Yield each index in `frames` at which `host` is tracked, with its track and features."""
    for host_index, frame in enumerate(frames):
        if host.person_id in frame.tracks:
            features = _get_person_features(frame, host.person_id)
            yield host_index, _Appearance(frame.tracks[host.person_id], features)


def _extract_guest_appearances(
    guest: Participant, guest_frames: Sequence[FeatureFrame], host_frames: Sequence[FeatureFrame]
) -> Iterator[tuple[int, _Appearance]]:
    """Return (index in `host_frames`, track and features) for a person from another clip.

    Only sample frames (frames on which head motion is sampled) are used. The guest's nth appearance
    on a sample frame goes to the host's nth sample frame, until either clip ends. Guest features
    from any other frame are carried forward to the next sample frame.
    """
    # The clip's identity makes the id unique, and the suffix marks the person as a guest.
    guest_id = f'{guest.person_id} {id(guest.clip)}{GUEST_ID_SUFFIX}'
    appearances = []
    pending_features: dict[str, Any] = {}
    for frame in guest_frames:
        pending_features |= _get_person_features(frame, guest.person_id)
        if frame.is_sample_frame:
            if guest.person_id in frame.tracks:
                track = replace(frame.tracks[guest.person_id], person_id=guest_id)
                appearances.append(_Appearance(track, pending_features))
            pending_features = {}
    host_indices = [
        host_index for host_index, frame in enumerate(host_frames) if frame.is_sample_frame
    ]
    return zip(host_indices, appearances, strict=False)


def _get_person_features(frame: FeatureFrame, person_id: str) -> dict[str, Any]:
    """Return one person's features in `frame`, by cue name."""
    return {
        cue_name: features_by_person[person_id]
        for cue_name, features_by_person in frame.features.items()
        if person_id in features_by_person
    }
