"""Tests of the pipeline's interface: snapshots, generations, counters and idle tracks."""

import dataclasses
import pickle

import numpy as np
import pytest
from clips import replace_detections

from vad_ros import Box, Reason, Settings
from vad_ros.benchmarks.video_corruptions import cover_faces_with_hair
from vad_ros.benchmarks.video_perturbations import replace_pixels, restamp_frames
from vad_ros.core import SECOND
from vad_ros.faces.head_motion import MAX_SKIPPED_SAMPLES
from vad_ros.inputs.synchronizer import InputSynchronizer
from vad_ros.tracking.pipeline import TrackingPipeline
from vad_ros.tracking.snapshots import TrackSnapshot


def create_pipeline(box_kind='face', **settings):
    return TrackingPipeline(Settings(box_kind=box_kind, image_rotation='0', **settings))


def generate_results(pipeline, recorded_frames, **options):
    """Yield the `TrackingResult` of each frame. `options` are passed to `update_tracks`."""
    synchronizer = InputSynchronizer()
    for recorded_frame in recorded_frames:
        synchronized_input = synchronizer.synchronize(recorded_frame.to_sensor_input())
        yield pipeline.update_tracks(synchronized_input, **options)


def collect_snapshots(pipeline, recorded_frames, **options):
    results = generate_results(pipeline, recorded_frames, **options)
    return [track for result in results for track in result.tracked_frame.tracks]


def serialize_snapshot(track, stamp):
    """Return a deep copy of every field, and the face box half a second before `stamp`."""
    with np.printoptions(threshold=100_000):
        return repr(track), track.estimate_past_face_box(stamp - SECOND // 2)


@pytest.mark.parametrize(
    ('box_kind', 'perturb', 'has_tracked_face'),
    [('face', iter, True), ('person', cover_faces_with_hair, False)],
)
def test_later_frames_do_not_change_snapshot(talking_clip, box_kind, perturb, has_tracked_face):
    results = generate_results(create_pipeline(box_kind), perturb(talking_clip))
    tracked_frames = (result.tracked_frame for result in results)
    tracked_frame = next(
        candidate
        for candidate in tracked_frames
        if candidate.is_sample_frame and candidate.stamp > SECOND
    )
    (track,) = tracked_frame.tracks
    assert track.has_tracked_face == has_tracked_face
    assert track.estimate_past_face_box(tracked_frame.stamp - SECOND // 2) != track.face
    expected_contents = serialize_snapshot(track, tracked_frame.stamp)

    *_, last_tracked_frame = tracked_frames

    assert last_tracked_frame.tracks[0].face != track.face
    assert tracked_frame.tracks == (track,)
    assert serialize_snapshot(track, tracked_frame.stamp) == expected_contents


def test_snapshot_is_frozen_hashable_and_picklable(talking_clip):
    track = collect_snapshots(create_pipeline(), talking_clip[:21])[-1]
    assert track.head_motion is not None

    with pytest.raises(dataclasses.FrozenInstanceError):
        track.person_id = 'other'
    restored_track = pickle.loads(pickle.dumps(track))

    assert serialize_snapshot(restored_track, SECOND) == serialize_snapshot(track, SECOND)
    assert len({track, track, restored_track}) == 2


def test_snapshot_from_required_fields_is_valid_and_stationary():
    face = Box(20, 0, 60, 50)
    track = TrackSnapshot('a', 0, 0, Box(0, 0, 80, 200), face)

    assert track.invalid_reason is Reason.NONE
    assert track.head_pose.profile_weight == 0
    assert not track.has_tracked_face
    assert track.estimate_past_face_box(-SECOND) == face


def test_generation_is_stable_and_not_reused_after_rewind_or_reset(talking_clip):
    pipeline = create_pipeline()
    looped_tracks = collect_snapshots(pipeline, talking_clip[:40] * 2)
    pipeline.reset()
    tracks_after_reset = collect_snapshots(pipeline, talking_clip[:40])

    generations = []
    for tracks in (looped_tracks[:40], looped_tracks[40:], tracks_after_reset):
        (generation,) = {track.generation for track in tracks}
        generations.append(generation)
    assert len(set(generations)) == 3


def test_out_of_order_frame_is_rejected_and_counters_are_per_frame(talking_clip):
    recording = [talking_clip[1], talking_clip[0], talking_clip[2]]
    recording = replace_detections(recording, lambda _: None)

    first, rejected, last = generate_results(create_pipeline(detector='builtin'), recording)

    assert first.counters == {'detections_matched': 1, 'boxes_used': 1}
    assert rejected.tracked_frame is None
    assert rejected.counters == {'images_out_of_order': 1}
    assert last.counters == {}


def test_head_motion_is_skipped_only_for_idle_generation(talking_clip):
    # Slight noise keeps the repeated image from counting as a frozen stream.
    rng = np.random.default_rng(0)
    pixels = talking_clip[0].frame.pixels
    noisy_frames = [
        replace_pixels(talking_clip[0], pixels ^ rng.integers(0, 2, pixels.shape, np.uint8))
        for _ in range(40)
    ]
    still_frames = list(restamp_frames(noisy_frames))
    active_tracks = collect_snapshots(create_pipeline(), still_frames)
    idle_generations = {active_tracks[0].generation}
    idle_tracks = collect_snapshots(
        create_pipeline(), still_frames, idle_generations=idle_generations
    )

    def get_skip_flags(tracks):
        return [track.head_motion.is_skipped for track in tracks if track.head_motion is not None]

    assert set(get_skip_flags(active_tracks)) == {False}
    expected_cycle = [False] + [True] * MAX_SKIPPED_SAMPLES
    assert get_skip_flags(idle_tracks)[: 2 * len(expected_cycle)] == 2 * expected_cycle
