"""The detector's decisions with the default model, on real video."""

import itertools

import numpy as np
import pytest
from clips import (
    add_still_photograph,
    collect_results,
    compute_state_fraction,
    create_detector,
    detects_speech_onset,
    get_face_box,
    replace_detections,
    run_detector,
)

from vad_ros import Box, Detection, Detections, Frame, Reason, Sound, State
from vad_ros.benchmarks import video_perturbations as perturbations
from vad_ros.core import SECOND
from vad_ros.cues.body.dynamic_images import BodyGeometry
from vad_ros.recordings.recording import RecordedFrame
from vad_ros.turns.events import EventType

CLIP_FRAME_RATE_HZ = 29.97
CLIP_WIDTH_PX = 176
CLIP_HEIGHT_PX = 144


def test_speaker_is_detected_and_adjacent_photograph_is_not(talking_clip):
    decisions = run_detector(add_still_photograph(talking_clip))
    assert detects_speech_onset(decisions, 'talker')
    assert compute_state_fraction(decisions, person_id='still') == 0


@pytest.mark.parametrize('settings', [{}, {'cues': ('body',), 'adapt': True}, {'preset': 'paper'}])
def test_decisions_do_not_depend_on_later_frames(talking_clip, model_with_svm_weight, settings):
    long_run = run_detector(talking_clip[:90], model=model_with_svm_weight, **settings)
    short_run = run_detector(talking_clip[:55], model=model_with_svm_weight, **settings)
    assert short_run
    assert short_run == [decision for decision in long_run if decision.end_frame < 55]


def test_photograph_with_noise_and_flicker_is_silent(talking_clip):
    decisions = run_detector(perturbations.simulate_photograph(talking_clip, 100))
    assert compute_state_fraction(decisions) == 0
    assert compute_state_fraction(decisions, State.SILENT) > 0.85


def test_photograph_with_noise_and_flicker_is_never_speaking_by_body_cue(talking_clip):
    # The body cue alone cannot confirm silence, so it may abstain.
    decisions = run_detector(perturbations.simulate_photograph(talking_clip, 100), cues=('body',))
    assert compute_state_fraction(decisions) == 0


def test_photograph_with_panning_camera_is_never_speaking(talking_clip):
    still_frames = perturbations.restamp_frames([talking_clip[0]] * 100)
    assert compute_state_fraction(run_detector(perturbations.pan_camera(still_frames))) == 0


@pytest.mark.parametrize('frame_rate_hz', [12, 15, 24, 60])
def test_any_frame_rate_gives_10_hz_decisions_and_detects_speech(talking_clip, frame_rate_hz):
    resampled_frames = [
        talking_clip[round(frame_index * CLIP_FRAME_RATE_HZ / frame_rate_hz)]
        for frame_index in range(int(3.9 * frame_rate_hz))
    ]
    period_ns = SECOND // frame_rate_hz
    decisions = run_detector(perturbations.restamp_frames(resampled_frames, period_ns))
    assert np.diff([status.stamp for _, status in decisions]).max() <= SECOND // 10
    assert detects_speech_onset(decisions)


def test_person_boxes_and_face_boxes_give_the_same_upper_body_crop(talking_clip):
    def get_person_detections(recorded_frame):
        return [Detection(perturbations.estimate_person_box(get_face_box(recorded_frame)))]

    face_decisions = run_detector(talking_clip)
    person_frames = replace_detections(talking_clip, get_person_detections)
    person_decisions = run_detector(person_frames, box_kind='person')
    overlaps = []
    for face_decision, person_decision in zip(face_decisions, person_decisions, strict=True):
        face_crop = BodyGeometry().get_upper_body_box(face_decision.status.face)
        person_crop = BodyGeometry().get_upper_body_box(person_decision.status.face)
        larger_area = max(face_crop.area, person_crop.area)
        overlaps.append(face_crop.intersect(person_crop).area / larger_area)
    assert np.median(overlaps) > 0.85


@pytest.mark.parametrize('box_kind', ['face', 'person'])
def test_speech_is_detected_with_3_hz_detections_that_lag_one_second(talking_clip, box_kind):
    def delay_detections(recorded_frame):
        frame_index = recorded_frame.frame_index
        if frame_index < 30 or frame_index % 10 != 0:
            return recorded_frame._replace(detections=None)
        detected_frame = talking_clip[frame_index - 30]
        box = get_face_box(detected_frame)
        if box_kind == 'person':
            box = perturbations.estimate_person_box(box)
        detections = Detections(detected_frame.frame.stamp, [Detection(box)])
        return recorded_frame._replace(detections=detections)

    decisions = run_detector(map(delay_detections, talking_clip), box_kind=box_kind)
    assert {status.person_id for _, status in decisions} == {'track1'}
    assert detects_speech_onset(decisions)


def test_builtin_detector_detects_speech_without_boxes(talking_clip):
    frames_without_boxes = replace_detections(talking_clip, lambda _: None)
    assert detects_speech_onset(run_detector(frames_without_boxes, detector='builtin'))


def test_paper_preset_decides_once_every_ten_frames(talking_clip):
    decisions = run_detector(talking_clip[:45], preset='paper')
    assert [decision.end_frame for decision in decisions] == [9, 19, 29, 39]
    for _, status in decisions:
        assert status.cues == ('body',)
        assert (status.state is State.SPEAKING) == (status.probability > 0.5)


def test_covered_mouth_leaves_only_the_body_cue(talking_clip):
    covered_frames = list(perturbations.cover_mouths(talking_clip[:60]))
    decisions = run_detector(covered_frames)
    assert {status.cues for end_frame, status in decisions if end_frame > 20} == {('body',)}
    mouth_decisions = run_detector(covered_frames, cues=('mouth',))
    reasons = {status.reason for end_frame, status in mouth_decisions if end_frame > 20}
    assert reasons == {Reason.MOUTH_HIDDEN}


def test_missing_evidence_gives_unknown_with_a_reason(talking_clip):
    def make_black(recorded_frame):
        black_pixels = np.zeros_like(recorded_frame.frame.pixels)
        return recorded_frame._replace(frame=Frame(recorded_frame.frame.stamp, black_pixels))

    def get_early_detections(recorded_frame):
        return recorded_frame.detections.people if recorded_frame.frame_index <= 10 else []

    frames_by_reason = {
        Reason.TOO_SMALL: perturbations.resize_frames(talking_clip[:40], 0.15),
        Reason.TOO_DARK: map(make_black, talking_clip[:40]),
        Reason.LOW_FRAME_RATE: talking_clip[::12],
        Reason.NOT_DETECTED: replace_detections(talking_clip[:40], get_early_detections),
    }
    for reason, recorded_frames in frames_by_reason.items():
        status = run_detector(recorded_frames)[-1].status
        assert (status.state, status.reason, status.probability) == (State.UNKNOWN, reason, 0)


def test_person_passing_behind_speaker_does_not_inherit_speech(talking_clip):
    def get_crossing_detections(recorded_frame):
        face = get_face_box(recorded_frame)
        passer_x = face.x + 3 * (80 - recorded_frame.frame_index)
        passer_face = Box.from_center(passer_x, face.y, 0.7 * face.width, 0.7 * face.height)
        return [Detection(face, 'talker'), Detection(passer_face, 'passer')]

    decisions = run_detector(replace_detections(talking_clip, get_crossing_detections))
    passer_decisions = [decision for decision in decisions if decision.status.person_id == 'passer']
    occluded_statuses = [status for end_frame, status in passer_decisions if 74 <= end_frame <= 86]
    assert {status.state for status in occluded_statuses} == {State.UNKNOWN}
    # In the first of these frames, the passer's box contains no face yet.
    assert {status.reason for status in occluded_statuses[1:]} == {Reason.OVERLAP}
    first_status_after_overlap = next(
        status
        for end_frame, status in passer_decisions
        if end_frame > 86 and status.reason is not Reason.OVERLAP
    )
    assert first_status_after_overlap.reason is Reason.STARTING
    assert detects_speech_onset(decisions, 'talker')


def test_max_people_sheds_the_smallest_face(talking_clip):
    def get_near_and_far_detections(recorded_frame):
        talker, still = recorded_frame.detections.people
        return [Detection(Box.from_center(still.box.x, still.box.y, 30, 40), 'far'), talker]

    two_person_frames = add_still_photograph(talking_clip[:20])
    recorded_frames = replace_detections(two_person_frames, get_near_and_far_detections)
    last_decisions = run_detector(recorded_frames, max_people=1)[-2:]
    reasons = {status.person_id: status.reason for _, status in last_decisions}
    assert reasons == {'far': Reason.OVERLOAD, 'talker': Reason.NONE}


def test_resolution_change_resets_the_track_state(talking_clip):
    enlarged_frames = perturbations.resize_frames(talking_clip[40:], 2.0)
    decisions = run_detector(itertools.chain(talking_clip[:40], enlarged_frames))
    first_enlarged_status = next(status for end_frame, status in decisions if end_frame >= 40)
    assert first_enlarged_status.reason is Reason.STARTING
    later_decisions = [decision for decision in decisions if decision.end_frame > 50]
    assert compute_state_fraction(later_decisions) > 0.5


def test_repeated_and_out_of_order_frames_are_skipped(talking_clip):
    disordered_frames = [
        *talking_clip[:30],
        talking_clip[29]._replace(detections=None),
        talking_clip[20]._replace(detections=None),
        *talking_clip[30:60],
    ]
    assert run_detector(disordered_frames) == run_detector(talking_clip[:60])


@pytest.mark.parametrize(
    ('sound', 'expected_state'), [(Sound.SILENCE, State.SILENT), (Sound.ROBOT, State.UNKNOWN)]
)
def test_nobody_is_speaking_during_silence_or_robot_speech(talking_clip, sound, expected_state):
    states = []
    with create_detector() as detector:
        for recorded_frame in talking_clip:
            detector.add_detections(recorded_frame.detections)
            statuses = detector.process(recorded_frame.frame, sound=sound)
            states += [status.state for status in statuses or ()]
    assert State.SPEAKING not in states
    assert set(states[-20:]) == {expected_state}


def compose_passer_by_frame(still_frame, walker_frame):
    """Return `still_frame` tiled three times, with an enlarged walker at 8 px further each frame.

    Sensor noise is added, since the stream would otherwise count as frozen.
    """
    frame_index = still_frame.frame_index
    pixels = np.tile(still_frame.frame.pixels, (1, 3, 1))
    (enlarged_walker,) = perturbations.resize_frames([walker_frame], 1.4)
    walker_pixels = enlarged_walker.frame.pixels[:CLIP_HEIGHT_PX, 40:180]
    walker_left = 8 * frame_index - 100
    covered_region = pixels[:, max(walker_left, 0) : max(walker_left + 140, 0)]
    covered_region[:] = walker_pixels[:, max(-walker_left, 0) :][:, : covered_region.shape[1]]
    pixels ^= np.random.default_rng(frame_index).integers(0, 2, pixels.shape, np.uint8)
    detections = [
        Detection(get_face_box(still_frame).translate(CLIP_WIDTH_PX, 0), 'still'),
        Detection(get_face_box(enlarged_walker).translate(walker_left - 40, 0), 'walker'),
    ]
    stamp = still_frame.frame.stamp
    return RecordedFrame(frame_index, Frame(stamp, pixels), Detections(stamp, detections))


@pytest.mark.parametrize('cues', [('body', 'mouth'), ('body',)])
def test_passer_by_does_not_make_a_silent_person_speaking(talking_clip, cues):
    still_frames = perturbations.restamp_frames([talking_clip[0]] * 90)
    decisions = run_detector(map(compose_passer_by_frame, still_frames, talking_clip), cues=cues)
    assert compute_state_fraction(decisions, person_id='still') == 0
    unoccluded_statuses = [
        status
        for end_frame, status in decisions
        if status.person_id == 'still' and (10 <= end_frame < 19 or end_frame >= 80)
    ]
    assert unoccluded_statuses
    assert all(status.cues for status in unoccluded_statuses)
    if 'mouth' in cues:  # The body cue alone cannot confirm silence.
        assert {status.state for status in unoccluded_statuses} == {State.SILENT}


def test_speaker_keeps_id_when_camera_pans_between_sparse_detections(talking_clip):
    def pan_frame(recorded_frame):
        frame_index = recorded_frame.frame_index
        stamp = recorded_frame.frame.stamp
        shift_px = 7 * min(max(frame_index - 30, 0), 60)
        padded_pixels = np.pad(recorded_frame.frame.pixels, ((0, 0), (0, 500), (0, 0)))
        frame = Frame(stamp, np.roll(padded_pixels, shift_px, axis=1))
        if frame_index % 10 != 0:
            return RecordedFrame(frame_index, frame)
        face = get_face_box(recorded_frame).translate(shift_px, 0)
        return RecordedFrame(frame_index, frame, Detections(stamp, [Detection(face)]))

    decisions = run_detector(map(pan_frame, talking_clip))
    assert {status.person_id for _, status in decisions} == {'track1'}


def test_turn_stops_when_the_lips_stop_moving(talking_clip):
    forward_and_reversed = [*talking_clip[:104], *talking_clip[102::-1]]
    results = collect_results(perturbations.restamp_frames(forward_and_reversed, SECOND // 30))
    events = [event for result in results for event in result.events]
    assert [event.event_type for event in events] == [EventType.STARTED, EventType.STOPPED]
    assert 4.9 < events[1].stamp / SECOND < 6.1  # The lips are still from 5.0 s.


def test_idle_face_skips_samples_without_delaying_the_speech_onset(talking_clip, monkeypatch):
    still_frame = talking_clip[50]
    noisy_frame = perturbations.replace_pixels(still_frame, still_frame.frame.pixels ^ 1)
    idle_frames = [noisy_frame, still_frame, still_frame] * 50
    recorded_frames = list(
        perturbations.restamp_frames([*idle_frames, *talking_clip[50:80]], SECOND // 30)
    )

    def find_onset_index(results):
        return next(index for index, result in enumerate(results) if result.events)

    results = collect_results(recorded_frames)
    head_motions = [result.tracked_frame.tracks[0].head_motion for result in results]
    assert len([motion for motion in head_motions if motion and motion.is_skipped]) > 10
    monkeypatch.setattr('vad_ros.faces.head_motion.MAX_SKIPPED_SAMPLES', 0)
    assert find_onset_index(results) <= find_onset_index(collect_results(recorded_frames)) + 2
