"""Tests of the automatic and the configured image rotation."""

import math

import numpy as np
import pytest
from clips import (
    collect_results,
    detects_speech_onset,
    get_face_box,
    replace_detections,
    run_detector,
)

from vad_ros import Detection, Settings
from vad_ros.benchmarks.video_corruptions import add_face_masks, rotate_camera
from vad_ros.benchmarks.video_perturbations import (
    add_sensor_noise,
    convert_to_person_boxes,
    cover_mouths,
    restamp_frames,
)
from vad_ros.faces.detectors import FaceDetector


def collect_quarter_turns(recorded_frames, **settings):
    """Return the rotation that is applied to each frame."""
    results = collect_results(recorded_frames, **settings)
    return [result.tracked_frame.quarter_turns for result in results]


@pytest.mark.parametrize('quarter_turns', [1, 2, 3])
@pytest.mark.parametrize('box_source', ['person', 'face', 'builtin'])
def test_rotated_camera_is_corrected_and_boxes_stay_in_camera_coordinates(
    talking_clip, quarter_turns, box_source
):
    image_bounds = talking_clip[0].frame.bounds
    rotated_faces = [
        get_face_box(recorded_frame).rotate_90(quarter_turns, image_bounds)
        for recorded_frame in talking_clip
    ]

    def get_face_detections(recorded_frame):
        return [Detection(rotated_faces[recorded_frame.frame_index])]

    recording = rotate_camera(talking_clip, quarter_turns)
    if box_source == 'person':
        decisions = run_detector(recording, box_kind='person')
    elif box_source == 'face':
        decisions = run_detector(replace_detections(recording, get_face_detections))
    else:
        decisions = run_detector(replace_detections(recording, lambda _: None), detector='builtin')

    assert detects_speech_onset(decisions, deadline_s=2.6)
    last_frame_index, last_status = decisions[-1]
    assert last_status.face.intersection_over_minimum(rotated_faces[last_frame_index]) > 0.8
    overlaps = [status.box.intersection_over_minimum(status.face) for _, status in decisions[-20:]]
    assert overlaps[-1] > 0.8
    assert np.median(overlaps) > 0.9


def test_configured_rotation_is_applied_and_never_changed(talking_clip):
    recording = list(rotate_camera(talking_clip, 1))

    assert detects_speech_onset(run_detector(recording, box_kind='person', image_rotation=270))
    assert set(collect_quarter_turns(recording, box_kind='person', image_rotation=90)) == {1}
    assert Settings(image_rotation=90).image_rotation == '90'


@pytest.mark.parametrize('perturb', [iter, cover_mouths], ids=['visible_mouth', 'covered_mouth'])
def test_one_unusual_pose_does_not_change_rotation(talking_clip, perturb):
    # In this frame, the face detector scores the face higher when it is rotated.
    unusual_frame = talking_clip[89]
    recording = restamp_frames([*talking_clip, *[unusual_frame] * 200])

    assert set(collect_quarter_turns(add_sensor_noise(perturb(recording)))) == {0}


def test_rotation_adapts_when_camera_is_inverted_mid_stream(talking_clip):
    upright_frames = convert_to_person_boxes(talking_clip[:30])
    inverted_loop = list(rotate_camera(talking_clip[:30] + talking_clip[28:0:-1], 2))
    recording = restamp_frames([*upright_frames, *inverted_loop * 4])

    assert collect_quarter_turns(recording, box_kind='person')[-1] == 2


def test_settled_rotation_is_checked_on_face_instead_of_person_box(talking_clip, monkeypatch):
    rotation_check_sizes_px = []
    detect_faces = FaceDetector.detect_faces

    def record_rotation_checks(face_detector, frame, region, input_size_px, min_score, roll=0.0):
        if roll == -math.pi / 2:
            rotation_check_sizes_px.append(input_size_px)
        return detect_faces(face_detector, frame, region, input_size_px, min_score, roll)

    monkeypatch.setattr(FaceDetector, 'detect_faces', record_rotation_checks)
    # A masked face never scores high enough to replace the check.
    recording = add_face_masks(restamp_frames([*talking_clip, *talking_clip[-2::-1]]))
    run_detector(recording, box_kind='person')

    assert rotation_check_sizes_px[0] > 1.5 * rotation_check_sizes_px[-1]
