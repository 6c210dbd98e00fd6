"""Tests of the built-in face detector."""

import cv2
import numpy as np
from clips import detects_speech_onset, get_face_box, replace_detections, run_detector

from vad_ros import Frame


def test_small_face_in_large_image_is_detected(talking_clip):
    texture = np.random.default_rng(0).integers(90, 130, (9, 16, 3), np.uint8)
    background = cv2.resize(texture, (1920, 1080))

    def embed_in_background(recorded_frame):
        frame = recorded_frame.frame
        pixels = background.copy()
        pixels[700:758, 1400:1470] = cv2.resize(
            frame.pixels, (70, 58), interpolation=cv2.INTER_AREA
        )
        return recorded_frame._replace(frame=Frame(frame.stamp, pixels), detections=None)

    decisions = run_detector(map(embed_in_background, talking_clip), detector='builtin')

    assert {status.person_id for _, status in decisions} == {'track1'}
    assert decisions[-1].status.face.height < 32
    assert detects_speech_onset(decisions)


def test_box_follows_moving_face_between_scans(talking_clip):
    decisions = run_detector(replace_detections(talking_clip, lambda _: None), detector='builtin')

    overlaps = [
        status.box.intersection_over_minimum(get_face_box(talking_clip[frame_index]))
        for frame_index, status in decisions
    ]
    assert min(overlaps) > 0.8
