"""The body cue within the detector: background scoring, unusable images and window rates."""

import threading
import weakref

import numpy as np
import pytest
from clips import create_detector, run_detector

from vad_ros import Frame, Reason
from vad_ros.benchmarks.video_corruptions import dim_lighting, shake_camera
from vad_ros.benchmarks.video_perturbations import cover_mouths, replace_pixels, restamp_frames
from vad_ros.core import MILLISECOND
from vad_ros.cues.body.backends import BACKBONE_FILENAME, OnnxBackend
from vad_ros.evaluation.replay import replay_recording
from vad_ros.model.bundle import get_default_model_directory

TIMEOUT_S = 60
SVM_WEIGHT_NAME = 'unmeasured_body'
# After this many frames of the clip, the second scored window's result is not yet due.
PENDING_SCORE_FRAME_COUNT = 48


class GatedBackend:
    """Counts its images, and passes them to `backend` once `gate` is set."""

    name = 'gated'

    def __init__(self, backend):
        self.gate = threading.Event()
        self.image_count = 0
        self._backend = backend

    def compute_features(self, images):
        self.image_count += len(images)
        assert self.gate.wait(TIMEOUT_S), 'a frame waited for the backbone'
        return self._backend.compute_features(images)


class SecondCallFailingBackend:
    """Passes its images to `backend`, except on the second call, which raises an error."""

    name = 'failing'

    def __init__(self, backend):
        self.has_failed = threading.Event()
        self._call_count = 0
        self._backend = backend

    def compute_features(self, images):
        self._call_count += 1
        if self._call_count == 2:
            self.has_failed.set()
            raise RuntimeError('the result of a cancelled task was delivered')
        return self._backend.compute_features(images)


@pytest.fixture(scope='module')
def onnx_backend():
    return OnnxBackend(get_default_model_directory() / BACKBONE_FILENAME)


def collect_decision_results(detector, recorded_frames, **options):
    """Return the `DetectorResult` of each frame on which a decision falls."""
    results = [
        detector.process_input(recorded_frame.to_sensor_input(), **options)
        for recorded_frame in recorded_frames
    ]
    return [result for result in results if result.statuses is not None]


def test_rewind_with_pending_score_repeats_same_decisions(talking_clip, model_with_svm_weight):
    recorded_frames = talking_clip[:PENDING_SCORE_FRAME_COUNT]
    with create_detector(cues='body', model=model_with_svm_weight) as detector:
        first_results = collect_decision_results(detector, recorded_frames)
        second_results = collect_decision_results(detector, recorded_frames)

    assert first_results[-1].fusion_features['driver'][SVM_WEIGHT_NAME] != 0
    assert [(result.tracked_frame.stamp, result.statuses) for result in second_results] == [
        (result.tracked_frame.stamp, result.statuses) for result in first_results
    ]


def test_slow_backbone_blocks_no_frame_and_changes_no_decision(
    talking_clip, model_with_svm_weight, onnx_backend
):
    settings = {'cues': 'body', 'model': model_with_svm_weight}
    expected_decisions = run_detector(talking_clip[:60], **settings)
    first_window_index = next(index for index, status in expected_decisions if status.cues)
    score_due_index = first_window_index + 8
    backend = GatedBackend(onnx_backend)

    with create_detector(backend=backend, **settings) as detector:
        decisions = list(replay_recording(detector, talking_clip[:score_due_index]))
        backend.gate.set()
        decisions += replay_recording(detector, talking_clip[score_due_index:60])

    assert decisions == expected_decisions
    assert backend.image_count == 2


def test_stalled_backbone_is_skipped_after_timeout_and_gets_no_more_tasks(
    talking_clip, model_with_svm_weight, onnx_backend
):
    backend = GatedBackend(onnx_backend)
    with create_detector(backend=backend, cues='body', model=model_with_svm_weight) as detector:
        result = collect_decision_results(detector, talking_clip, result_timeout_s=0.0)[-1]
        assert result.statuses[-1].cues == ('body',)
        assert detector.get_diagnostics().is_backend_late
        assert result.fusion_features['driver'][SVM_WEIGHT_NAME] == 0

        backend.gate.set()
        # Without new features, this only delivers the results of the submitted tasks.
        while detector.get_diagnostics().is_backend_late:
            result = detector.process_features(result.tracked_frame, {})
        assert backend.image_count == 1


def test_rewind_cancels_pending_backbone_task(talking_clip, model_with_svm_weight, onnx_backend):
    backend = SecondCallFailingBackend(onnx_backend)
    with create_detector(backend=backend, cues='body', model=model_with_svm_weight) as detector:
        assert list(replay_recording(detector, talking_clip[:PENDING_SCORE_FRAME_COUNT]))
        assert backend.has_failed.wait(TIMEOUT_S)
        # This passes the failed task's due stamp, and would raise its error if it were delivered.
        assert list(replay_recording(detector, talking_clip[:60]))


@pytest.mark.parametrize(
    ('corrupt_video', 'allowed_reasons'),
    [
        (dim_lighting, {Reason.TOO_DARK}),
        (shake_camera, {Reason.MOVING, Reason.TOO_BLURRED}),
    ],
)
def test_dim_or_shaking_video_gives_no_body_evidence(talking_clip, corrupt_video, allowed_reasons):
    widened_frames = []
    for recorded_frame in talking_clip[:60]:
        pixels = np.pad(recorded_frame.frame.pixels, [(0, 0), (0, 600), (0, 0)], 'reflect')
        widened_frames.append(replace_pixels(recorded_frame, pixels))

    decisions = run_detector(corrupt_video(widened_frames), box_kind='person', cues='body')

    reasons = {status.reason for frame_index, status in decisions if frame_index > 20}
    assert reasons
    assert reasons <= allowed_reasons


@pytest.mark.parametrize('preset', ['default', 'paper'])
def test_detector_retains_at_most_one_window_of_frames(talking_clip, preset):
    """From a camera at 1000 fps, the buffer keeps no more than one window at 36 fps."""
    recorded_frames = [talking_clip[0]._replace(detections=None)] * 2000
    live_frames = weakref.WeakSet()
    with create_detector(preset=preset) as detector:
        for recorded_frame in restamp_frames(recorded_frames, MILLISECOND):
            frame = Frame(recorded_frame.frame.stamp, recorded_frame.frame.pixels)
            live_frames.add(frame)
            detector.process(frame)
        assert 10 <= len(live_frames) <= 18


def test_default_model_disables_backbone_and_skips_windows_of_lone_visible_mouth(talking_clip):
    recorded_frames = [*talking_clip[:45], *cover_mouths(talking_clip[45:70])]
    with create_detector() as detector:
        decisions = list(replay_recording(detector, recorded_frames))
        assert detector.get_diagnostics().values['engine'].startswith('none')

    assert {status.cues for index, status in decisions if 30 < index < 45} == {('mouth',)}
    assert all(status.cues for index, status in decisions if index > 10)
    assert decisions[-1].status.cues == ('body',)
