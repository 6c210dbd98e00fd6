"""Tests that a person keeps their id after an absence, and that nobody else inherits it."""

import csv

import numpy as np
import pytest
from clips import collect_results, get_face_box, replace_detections, run_detector

from vad_ros import Detection, Detections, Frame
from vad_ros.benchmarks.video_perturbations import restamp_frames
from vad_ros.core import MILLISECOND, SECOND
from vad_ros.recordings.recording import RecordedFrame


def get_person_ids(decisions):
    """Return the distinct person ids in order of first appearance."""
    return list(dict.fromkeys(status.person_id for _, status in decisions))


def simulate_absence(clip, absence_s, transform_pixels=np.copy, external_id=''):
    """Yield 30 frames of a person, an empty scene at 2 Hz, and then 30 transformed frames."""

    def get_detections(recorded_frame):
        return [Detection(get_face_box(recorded_frame), external_id)]

    recording = list(replace_detections(clip[:60], get_detections))
    yield from recording[:30]

    departure_stamp = recording[29].frame.stamp
    empty_pixels = np.full_like(clip[0].frame.pixels, 120)
    for index in range(1, round(2 * absence_s)):
        stamp = departure_stamp + index * SECOND // 2
        yield RecordedFrame(0, Frame(stamp, empty_pixels), Detections(stamp, []))

    return_stamp = departure_stamp + round(absence_s * SECOND)
    for recorded_frame in restamp_frames(recording[30:]):
        stamp = return_stamp + recorded_frame.frame.stamp
        yield recorded_frame._replace(
            frame=Frame(stamp, transform_pixels(recorded_frame.frame.pixels)),
            detections=Detections(stamp, recorded_frame.detections.people),
        )


def change_appearance(pixels):
    """Swap the red and blue channels, and invert the clothing."""
    changed_pixels = pixels[:, :, ::-1].copy()
    changed_pixels[100:] = 255 - changed_pixels[100:]
    return changed_pixels


def reduce_exposure(pixels):
    return (0.6 * pixels).astype(np.uint8)


def run_video(run_cli, video_path, output_directory):
    """Return the CSV rows that `vad-ros run` writes for a video."""
    output_path = output_directory / 'out.csv'
    run_cli('run', video_path, '--output', output_path, '--device', 'cpu')
    with output_path.open() as csv_file:
        return list(csv.DictReader(csv_file))


@pytest.mark.parametrize(('absence_s', 'expected_id_count'), [(1, 1), (5, 1), (29.5, 1), (32, 2)])
def test_id_is_kept_for_absence_of_up_to_30_s(talking_clip, absence_s, expected_id_count):
    decisions = run_detector(simulate_absence(talking_clip, absence_s))
    assert len(get_person_ids(decisions)) == expected_id_count


def test_id_is_kept_after_exposure_change(talking_clip):
    decisions = run_detector(simulate_absence(talking_clip, 5, reduce_exposure))
    assert len(get_person_ids(decisions)) == 1


def test_id_is_kept_after_gap_in_stream(talking_clip):
    recording = [
        recorded_frame
        for recorded_frame in simulate_absence(talking_clip, 5)
        if recorded_frame.detections.people
    ]
    assert len(get_person_ids(run_detector(recording))) == 1


def test_reidentification_changes_person_id_but_not_generation(talking_clip):
    recording = list(simulate_absence(talking_clip, 5))
    # Sampling an empty frame just before the return delays re-identification by one frame.
    empty_stamp = recording[-30].frame.stamp - 20 * MILLISECOND
    empty_frame = Frame(empty_stamp, recording[-31].frame.pixels)
    recording.insert(-30, RecordedFrame(0, empty_frame))

    results = collect_results(recording)

    (original_track,) = results[0].tracked_frame.tracks
    (tentative_track,) = results[-30].tracked_frame.tracks
    (final_track,) = results[-1].tracked_frame.tracks
    assert tentative_track.is_tentative
    assert results[-30].tracked_frame.confirmed_tracks == []
    assert tentative_track.person_id != final_track.person_id == original_track.person_id
    assert tentative_track.generation == final_track.generation != original_track.generation


@pytest.mark.parametrize('absence_s', [1, 5])
def test_different_appearance_gets_new_id_unless_external_id_is_trusted(talking_clip, absence_s):
    without_ids = simulate_absence(talking_clip, absence_s, change_appearance)
    with_ids = simulate_absence(talking_clip, absence_s, change_appearance, external_id='ana')

    assert len(get_person_ids(run_detector(without_ids))) == 2
    assert get_person_ids(run_detector(with_ids)) == ['ana']


def test_duplicate_of_visible_person_gets_new_id(talking_clip):
    def add_duplicate(recorded_frame):
        frame = recorded_frame.frame
        face = get_face_box(recorded_frame)
        detections = [Detection(face)]
        if recorded_frame.frame_index > 20:
            detections.append(Detection(face.translate(frame.bounds.width, 0)))
        return recorded_frame._replace(
            frame=Frame(frame.stamp, np.tile(frame.pixels, (1, 2, 1))),
            detections=Detections(frame.stamp, detections),
        )

    decisions = run_detector(map(add_duplicate, talking_clip[:45]))

    assert get_person_ids(decisions) == ['track1', 'track2']


def test_occluded_speaker_keeps_id_and_is_never_silent(run_cli, shared_directory, tmp_path):
    rows = run_video(run_cli, shared_directory / 'cases' / 'away.mp4', tmp_path)

    (speaker_id,) = {row['person'] for row in rows if row['state'] == 'speaking'}
    speaker_rows = [row for row in rows if row['person'] == speaker_id]
    assert 'silent' not in {row['state'] for row in speaker_rows}
    assert {row['floor'] for row in speaker_rows if 0.5 < float(row['end_time']) < 5} == {'1'}
    assert speaker_rows[-1]['state'] == 'speaking'


def test_people_after_scene_cut_get_new_ids(run_cli, shared_directory, tmp_path):
    cut_time_s = 4
    rows = run_video(run_cli, shared_directory / 'cases' / 'cuts.mp4', tmp_path)

    ids_before_cut = {row['person'] for row in rows if float(row['end_time']) < cut_time_s}
    ids_after_cut = {
        row['person']
        for row in rows
        if float(row['end_time']) >= cut_time_s and row['state'] != 'unknown'
    }
    assert len(ids_after_cut) >= 2
    assert ids_before_cut.isdisjoint(ids_after_cut)
