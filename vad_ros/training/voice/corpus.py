"""Train the voice network on a corpus's audio and the fold models' out-of-fold visual outputs."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from vad_ros.core import SECOND
from vad_ros.cues.voice.network import VOICE_NETWORK_FILENAME
from vad_ros.cues.voice.silero import SAMPLE_RATE_HZ
from vad_ros.recordings.audio_reader import read_full_audio
from vad_ros.recordings.corpus import Clip
from vad_ros.training.config import TrainingConfig
from vad_ros.training.feature_replay import FeatureFrame
from vad_ros.training.labels import Labels, get_source_key
from vad_ros.training.out_of_fold import OutOfFoldReplay
from vad_ros.training.voice.dataset import VoiceExample, build_voice_examples
from vad_ros.training.voice.scenes import AudioVisualClip
from vad_ros.training.voice.train import train_voice_network
from vad_ros.utils.parallel import run_in_parallel

_MIN_AUDIO_DURATION_NS = 600 * SECOND  # With less audio, the default model's network is better.


class _ClipFeatures(NamedTuple):
    """The part of a clip's samples that a worker process needs."""

    clip: Clip
    labels: Labels
    original_frames: Sequence[FeatureFrame]
    masked_frames: Sequence[FeatureFrame]


def train_voice_files(replay: OutOfFoldReplay, config: TrainingConfig) -> dict[str, bytes]:
    """Train the voice network, and return its ONNX file's contents by filename.

    With less than `_MIN_AUDIO_DURATION_NS` of audio or no examples, the result is empty, and the
    model uses the default network.
    """
    clips_by_fold: list[list[_ClipFeatures]] = [[] for _ in replay.model_directories]
    for fold, clip, samples in replay.iterate_clips():
        clips_by_fold[fold].append(
            _ClipFeatures(clip, samples.labels, samples.original_frames, samples.masked_frames)
        )
    tasks = [
        functools.partial(
            _build_fold_examples, str(model_directory), clips_by_fold[fold], config.seed + fold
        )
        for fold, model_directory in enumerate(replay.model_directories)
    ]

    examples = []
    audio_duration_ns = 0
    for fold_examples, fold_duration_ns in run_in_parallel('Audio', replay.job_count, tasks):
        examples += fold_examples
        audio_duration_ns += fold_duration_ns
    if audio_duration_ns < _MIN_AUDIO_DURATION_NS or not examples:
        return {}
    network = train_voice_network(examples, seed=config.seed, step_scale=config.step_scale)
    return {VOICE_NETWORK_FILENAME: network.to_onnx()}


def _build_fold_examples(
    model_directory: str, fold_clips: Sequence[_ClipFeatures], seed: int
) -> tuple[list[VoiceExample], int]:
    """Return one fold's training examples, and its total audio duration in nanoseconds.

    Clips without audio or without a sample frame (one on which faces are tracked) are skipped.
    """
    clips_with_audio = []
    for clip, labels, original_frames, masked_frames in fold_clips:
        if not any(frame.is_sample_frame for frame in original_frames):
            continue
        audio = read_full_audio(clip.open_recording(), SAMPLE_RATE_HZ)
        if audio is not None:
            clips_with_audio.append(
                AudioVisualClip(get_source_key(clip), labels, original_frames, masked_frames, audio)
            )
    examples = build_voice_examples(model_directory, clips_with_audio, seed)
    duration_ns = sum(clip.audio.end_stamp - clip.audio.stamp for clip in clips_with_audio)
    return examples, duration_ns
