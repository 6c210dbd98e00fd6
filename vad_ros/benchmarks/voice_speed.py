"""Measure the CPU time of the voice cue alone."""

import itertools
import time
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from vad_ros.benchmarks.audio_perturbations import split_into_chunks
from vad_ros.benchmarks.synthetic_scenes import generate_crowd_scene, load_sample_clip
from vad_ros.benchmarks.tables import Table
from vad_ros.core import SECOND, Settings
from vad_ros.core.audio import Audio
from vad_ros.cues.base import CueContext, CueInput
from vad_ros.cues.voice.cue import VoiceCue
from vad_ros.detector import SpeakingDetector
from vad_ros.model.bundle import load_model
from vad_ros.recordings.audio_replay import attach_audio
from vad_ros.recordings.recording import RecordedFrame
from vad_ros.utils.async_executor import DeferredExecutor

_FRAME_RATE_HZ = 25
_MAX_DURATION_S = 20


def build_voice_cpu_table(video_path: Path, audio: Audio, visual_settings: Settings) -> Table:
    """Return the CPU time per second of input of the voice cue, the detector's audio stage.

    One row has the cue disabled with 1 person, and two have it enabled with 1 and 16 people. The
    input is up to `_MAX_DURATION_S` of `audio`, and tiled copies of the first face in `video_path`.
    """
    face_frames = load_sample_clip(video_path, visual_settings).recorded_frames
    duration_s = min((audio.end_stamp - audio.stamp) // SECOND, _MAX_DURATION_S)
    voice_settings = visual_settings.enable_voice_cue()
    rows = []
    for person_count, settings in ((1, visual_settings), (1, voice_settings), (16, voice_settings)):
        scene = generate_crowd_scene(
            face_frames, '480p', person_count, frame_rate_hz=_FRAME_RATE_HZ
        )
        recorded_frames = attach_audio(
            itertools.islice(scene, duration_s * _FRAME_RATE_HZ),
            split_into_chunks(replace(audio, stamp=0)),
        )
        with closing(DeferredExecutor()) as executor, SpeakingDetector(visual_settings) as detector:
            cpu_time_s = _time_voice_cue(
                _create_voice_cue(settings, executor), detector, recorded_frames
            )
        rows.append(
            {
                'Voice cue': 'on' if VoiceCue.name in settings.cues else 'off',
                'People': str(person_count),
                'CPU ms a second': f'{1000 * cpu_time_s / duration_s:.1f}',
            }
        )
    return rows


def _create_voice_cue(settings: Settings, executor: DeferredExecutor) -> VoiceCue:
    model = load_model(settings.model)
    context = CueContext(model.directory, model.manifest, settings, executor, model.fusion_weights)
    return VoiceCue(context)


def _time_voice_cue(
    voice_cue: VoiceCue, visual_detector: SpeakingDetector, recorded_frames: Iterable[RecordedFrame]
) -> float:
    """Return this thread's CPU seconds in `voice_cue`, excluding those of `visual_detector`.

    The detector only supplies the tracks and the visual outputs. Features are extracted on every
    tracked frame, and a prediction is made only on frames for which the detector reports statuses.
    """
    cpu_time_s = 0.0
    for recorded_frame in recorded_frames:
        result = visual_detector.process_input(recorded_frame.to_sensor_input())
        if result.tracked_frame is None:
            continue
        cue_input = CueInput(result.tracked_frame, audio=recorded_frame.audio)
        start_time_s = time.thread_time()
        features = voice_cue.extract_features(cue_input)
        if result.statuses is not None:
            voice_cue.predict(result.tracked_frame, features, result.visual_outputs)
        cpu_time_s += time.thread_time() - start_time_s
    return cpu_time_s
