"""Tests of the conditions that tracking tolerates, and of those that invalidate a track."""

import functools

import cv2
import numpy as np
import pytest
from clips import collect_results, compute_state_fraction, detects_speech_onset, run_detector

from vad_ros import Reason, State
from vad_ros.benchmarks import video_corruptions, video_perturbations
from vad_ros.core import SECOND
from vad_ros.tracking.stream_monitor import StreamMonitor
from vad_ros.turns.events import EventType

TOP_PADDING_PX = 30


def get_reasons_after(decisions, start_s):
    return {status.reason for _, status in decisions if status.stamp > start_s * SECOND}


def get_event_types(results):
    return [event.event_type for result in results for event in result.events]


def pad_top_edge(recorded_frame):
    """Add rows above the image, so that the person box does not touch the top edge."""
    pixels = np.pad(recorded_frame.frame.pixels, [(TOP_PADDING_PX, 0), (0, 0), (0, 0)], 'edge')
    return video_perturbations.replace_pixels(
        recorded_frame, pixels, lambda box: box.translate(0, TOP_PADDING_PX)
    )


def detect_mixed_cameras(recorded_frames):
    """Return the stream monitor's `has_mixed_cameras` after each frame."""
    monitor = StreamMonitor()
    flags = []
    for recorded_frame in recorded_frames:
        monitor.add_frame(recorded_frame.frame)
        flags.append(monitor.has_mixed_cameras)
    return flags


def add_mirror_cuts(recorded_frames):
    """Cut between the original and the mirrored image every 20 frames."""
    for index, recorded_frame in enumerate(recorded_frames):
        if index // 20 % 2 == 0:
            yield recorded_frame
        else:
            mirrored_pixels = cv2.flip(recorded_frame.frame.pixels, 1)
            yield video_perturbations.replace_pixels(recorded_frame, mirrored_pixels)


@pytest.mark.parametrize('tilt_deg', [-45, 45])
def test_speech_is_detected_with_tilted_head(talking_clip, tilt_deg):
    recording = video_corruptions.tilt_heads(talking_clip, tilt_deg)
    assert detects_speech_onset(run_detector(recording, box_kind='person'))


def test_one_missed_detection_at_3_hz_does_not_end_turn(talking_clip):
    results = collect_results(video_corruptions.drop_detections(talking_clip), box_kind='person')
    assert get_event_types(results) == [EventType.STARTED]


@pytest.mark.parametrize(
    ('corrupt', 'expected_reason'),
    [
        (video_corruptions.cover_faces_with_hair, Reason.NO_FACE),
        (video_corruptions.crop_out_heads, Reason.OUT_OF_VIEW),
        (video_corruptions.interleave_mirrored_frames, Reason.MIXED_CAMERAS),
        (video_corruptions.freeze_stream, Reason.FROZEN),
        (
            functools.partial(video_corruptions.reduce_frame_rate, frame_rate_hz=3),
            Reason.LOW_FRAME_RATE,
        ),
        (functools.partial(video_corruptions.shrink_faces, face_height_px=7), Reason.TOO_SMALL),
    ],
)
@pytest.mark.parametrize('cues', [('body', 'mouth'), ('body',)])
def test_unusable_input_is_unknown_with_specific_reason(
    talking_clip, corrupt, expected_reason, cues
):
    recording = corrupt(map(pad_top_edge, talking_clip))
    decisions = run_detector(recording, box_kind='person', cues=cues)
    assert get_reasons_after(decisions, start_s=1.4) == {expected_reason}


def test_face_box_without_face_is_never_speaking(talking_clip):
    recording = video_corruptions.replace_people_with_cloth(talking_clip)
    assert compute_state_fraction(run_detector(recording, box_kind='face'), State.SPEAKING) == 0


def test_person_box_without_face_is_always_unknown(talking_clip):
    recording = video_corruptions.replace_people_with_cloth(talking_clip)
    assert compute_state_fraction(run_detector(recording, box_kind='person'), State.UNKNOWN) == 1


def test_frozen_stream_ends_turn_as_lost_and_recovers(talking_clip):
    frames = [*talking_clip[:90], *[talking_clip[89]] * 45, *talking_clip[90:]]

    results = collect_results(video_perturbations.restamp_frames(frames, SECOND // 30))

    assert get_event_types(results) == [EventType.STARTED, EventType.LOST, EventType.STARTED]
    frozen_results = [result for result in results[100:135] if result.statuses is not None]
    reasons = {status.reason for result in frozen_results for status in result.statuses}
    assert reasons == {Reason.FROZEN}


def test_images_repeated_three_times_are_not_frozen_stream(talking_clip):
    frames = [talking_clip[index - index % 3] for index in range(120)]

    decisions = run_detector(video_perturbations.restamp_frames(frames, SECOND // 30))

    assert detects_speech_onset(decisions)
    allowed_reasons = {Reason.NONE, Reason.UNSURE, Reason.MOUTH_BUSY}
    assert get_reasons_after(decisions, start_s=1.0) <= allowed_reasons


def test_interleaved_image_sizes_are_mixed_cameras(talking_clip):
    frames = list(talking_clip)
    frames[::5] = video_perturbations.resize_frames(talking_clip[::5], 0.5)
    assert all(detect_mixed_cameras(frames)[20:])


@pytest.mark.parametrize(
    'perturb',
    [
        add_mirror_cuts,
        video_corruptions.shake_camera,
        video_perturbations.add_sensor_noise,
        video_corruptions.dim_lighting,
    ],
)
def test_cuts_shake_noise_and_darkness_are_not_mixed_cameras(talking_clip, perturb):
    assert not any(detect_mixed_cameras(perturb(talking_clip)))


def test_speaker_who_turns_away_is_lost_instead_of_silent(talking_clip):
    recording = [
        *video_perturbations.convert_to_person_boxes(talking_clip[:80]),
        *video_corruptions.cover_faces_with_hair(talking_clip[80:]),
    ]

    results = collect_results(recording, box_kind='person')

    assert get_event_types(results) == [EventType.STARTED, EventType.LOST]
    decision_results = [result for result in results if result.statuses]
    assert decision_results[-1].statuses[-1].reason is Reason.NO_FACE
