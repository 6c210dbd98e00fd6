"""The demo's video as test input, scenes composed from it, and helpers that run the detector."""

import numpy as np

from vad_ros import Box, Detection, Detections, Frame, Settings, SpeakingDetector, State
from vad_ros.core import SECOND
from vad_ros.evaluation.replay import replay_recording
from vad_ros.faces.detectors import load_face_detector
from vad_ros.recordings.recording import RecordedFrame
from vad_ros.recordings.video_reader import Video, get_demo_video_path

# The speaker's lips are still for 1.8 s, and then he talks. From 3.5 s he holds his mouth wide
# open. The clip has no audio, so it is not known whether that is speech.
SILENCE_END_S = 1.7
SPEECH_END_S = 3.5


def load_talking_clip():
    """Return the demo's frames, each with its largest face as the detection 'driver'."""
    face_detector = load_face_detector()
    recorded_frames = []
    face = None
    for frame_index, frame in enumerate(Video(get_demo_video_path())):
        boxes = face_detector.detect_face_boxes(frame)
        if boxes:
            face = Box(*max(boxes, key=lambda box: box.area).round_corners())
        detections = Detections(frame.stamp, [Detection(face, 'driver')])
        recorded_frames.append(RecordedFrame(frame_index, frame, detections))
    return recorded_frames


def get_face_box(recorded_frame):
    return recorded_frame.detections.people[0].box


def replace_detections(recorded_frames, get_detections):
    """Give each frame the list `get_detections(recorded_frame)`, or no message for `None`."""
    for recorded_frame in recorded_frames:
        detections = get_detections(recorded_frame)
        message = None if detections is None else Detections(recorded_frame.frame.stamp, detections)
        yield recorded_frame._replace(detections=message)


def add_still_photograph(recorded_frames):
    """Yield frames with the person 'talker' on the left, and the first frame as 'still' beside."""
    first_frame = recorded_frames[0]
    still_face = get_face_box(first_frame).translate(first_frame.frame.bounds.width, 0)
    for recorded_frame in recorded_frames:
        stamp = recorded_frame.frame.stamp
        pixels = np.hstack([recorded_frame.frame.pixels, first_frame.frame.pixels])
        detections = [
            Detection(get_face_box(recorded_frame), 'talker'),
            Detection(still_face, 'still'),
        ]
        yield RecordedFrame(
            recorded_frame.frame_index, Frame(stamp, pixels), Detections(stamp, detections)
        )


def create_detector(*, backend=None, **settings):
    """Return a detector that defaults to face boxes and the CPU."""
    all_settings = {'box_kind': 'face', 'device': 'cpu', **settings}
    return SpeakingDetector(Settings(**all_settings), backend=backend)


def run_detector(recorded_frames, **settings):
    """Return the decisions of a new detector on `recorded_frames`."""
    with create_detector(**settings) as detector:
        return list(replay_recording(detector, recorded_frames))


def collect_results(recorded_frames, **settings):
    """Return the `DetectorResult` of a new detector for each of `recorded_frames`."""
    with create_detector(**settings) as detector:
        return [
            detector.process_input(recorded_frame.to_sensor_input())
            for recorded_frame in recorded_frames
        ]


def compute_state_fraction(decisions, state=State.SPEAKING, person_id=None):
    """Return the fraction of `decisions` with `state`, for one person or by default for all."""
    states = [status.state for _, status in decisions if person_id in (None, status.person_id)]
    return states.count(state) / len(states)


def detects_speech_onset(decisions, person_id=None, deadline_s=2.3):
    """Return whether the demo's speaker is never SPEAKING at first, and is from `deadline_s` on."""
    silent_decisions = [
        decision for decision in decisions if decision.status.stamp < SILENCE_END_S * SECOND
    ]
    speech_decisions = [
        decision
        for decision in decisions
        if deadline_s < decision.status.stamp / SECOND < SPEECH_END_S
    ]
    return (
        compute_state_fraction(silent_decisions, person_id=person_id) == 0
        and compute_state_fraction(speech_decisions, person_id=person_id) > 0.9
    )
