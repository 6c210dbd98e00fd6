"""The accuracy tables of the voice cue, with the visual cues alone as each case's baseline."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from vad_ros.benchmarks.accuracy import (
    group_validation_clips,
    has_upper_body_framing,
    select_word_aligned_clips,
)
from vad_ros.benchmarks.accuracy_cases import CLEAR_CASE_NAME
from vad_ros.benchmarks.audio_perturbations import (
    add_noise,
    delay_audio,
    mute_audio,
    split_into_chunks,
)
from vad_ros.benchmarks.event_latency import build_latency_table
from vad_ros.benchmarks.tables import Table, build_metrics_row
from vad_ros.benchmarks.video_corruptions import add_face_masks, dim_lighting, shrink_faces
from vad_ros.benchmarks.video_perturbations import convert_to_person_boxes, get_detections
from vad_ros.benchmarks.voice_speed import build_voice_cpu_table
from vad_ros.core import Detections, Settings
from vad_ros.core.audio import Audio
from vad_ros.core.settings import VISUAL_CUES
from vad_ros.cues.voice.silero import SAMPLE_RATE_HZ
from vad_ros.detector import SpeakingDetector
from vad_ros.evaluation.blocks import Block, build_blocks
from vad_ros.evaluation.replay import replay_recording
from vad_ros.recordings.audio_reader import read_full_audio
from vad_ros.recordings.audio_replay import attach_audio
from vad_ros.recordings.corpus import Clip
from vad_ros.recordings.recording import RecordedFrame, read_annotated_frames
from vad_ros.utils.parallel import run_in_parallel

AudioVariants = Mapping[str, Callable[[Audio], Audio] | None]
"""Audio perturbations by name. `None` runs the detector without audio or the voice cue."""

_BASIC_AUDIO_VARIANTS: AudioVariants = {'by sight': None, 'with sound': lambda audio: audio}
_ALL_AUDIO_VARIANTS: AudioVariants = {
    **_BASIC_AUDIO_VARIANTS,
    'noise at 5 dB': add_noise,
    'sound 200 ms early': partial(delay_audio, delay_s=-0.2),
    'sound 200 ms late': partial(delay_audio, delay_s=0.2),
    'microphone muted': mute_audio,
}


class VoiceCase(NamedTuple):
    """A video perturbation, which is evaluated with each of `audio_variants`.

    With `is_per_person`, the clip is replayed once for each person: `perturbation` also receives
    the `person_id`, and only that person's blocks are scored. With `scores_only_listeners`, only
    the silent blocks during which another person speaks are scored.
    """

    perturbation: Callable[..., Iterator[RecordedFrame]]
    audio_variants: AudioVariants = _BASIC_AUDIO_VARIANTS
    is_per_person: bool = False
    scores_only_listeners: bool = False


def _isolate_person(recording: Iterable[RecordedFrame], person_id: str) -> Iterator[RecordedFrame]:
    """Yield a person box for `person_id` only, as if the other people were out of view."""
    for recorded_frame in convert_to_person_boxes(recording):
        detections = [
            detection for detection in get_detections(recorded_frame) if detection.id == person_id
        ]
        yield recorded_frame._replace(detections=Detections(recorded_frame.frame.stamp, detections))


CONVERSATION_CASES = {
    CLEAR_CASE_NAME: VoiceCase(convert_to_person_boxes, _ALL_AUDIO_VARIANTS),
    'One masked among others': VoiceCase(add_face_masks, is_per_person=True),
    'Listeners, speaker out of view': VoiceCase(
        _isolate_person, is_per_person=True, scores_only_listeners=True
    ),
    'Everyone masked': VoiceCase(add_face_masks),
    'Dim': VoiceCase(dim_lighting),
    '17 px faces': VoiceCase(partial(shrink_faces, face_height_px=17)),
}
CLOSE_UP_CASES = {CLEAR_CASE_NAME: VoiceCase(convert_to_person_boxes)}
WORD_ALIGNED_CASES = {**CLOSE_UP_CASES, 'Masked and alone': VoiceCase(add_face_masks)}


def generate_voice_tables(
    corpus: Sequence[Clip], settings: Settings, *, job_count: int
) -> Iterator[Table]:
    """Yield the accuracy, latency and CPU tables of the voice cue, which adds audio to the video.

    There is an accuracy table for each source (corpus subdirectory) of the validation split. Tables
    whose labels are independent of the cue's audio VAD come first: upper-body conversations, and
    then clips labeled from word timings. Close-ups follow.
    """
    visual_cues = tuple(cue_name for cue_name in settings.cues if cue_name in VISUAL_CUES)
    settings = replace(settings, cues=visual_cues)  # Runs with audio enable the voice cue again.
    clips_by_source = group_validation_clips(corpus)

    conversation_clips = []
    for source, clips in clips_by_source.items():
        if has_upper_body_framing(clips):
            conversation_clips += clips
            yield build_voice_table(source, clips, settings, CONVERSATION_CASES, job_count)

    if clips := select_word_aligned_clips(corpus, settings):
        yield build_voice_table('Word alignments', clips, settings, WORD_ALIGNED_CASES, job_count)
        yield build_latency_table(settings.enable_voice_cue(), clips, 'With sound, median delay to')

    for source, clips in clips_by_source.items():
        if not has_upper_body_framing(clips):
            yield build_voice_table(source, clips, settings, CLOSE_UP_CASES, job_count)

    # CPU time is measured once, on the first conversation that has audio.
    for clip in conversation_clips:
        audio = read_full_audio(clip.open_recording(), SAMPLE_RATE_HZ)
        if audio is not None:
            yield build_voice_cpu_table(clip.recording_path, audio, settings)
            break


def build_voice_table(
    source: str,
    clips: Sequence[Clip],
    visual_settings: Settings,
    cases: Mapping[str, VoiceCase],
    job_count: int,
) -> Table:
    """Return a row of metrics for each video perturbation and each of its audio variants.

    `cases` holds the perturbations by name, and `source` is the name of `clips` in the table title.
    `visual_settings` excludes the voice cue. A combination with no blocks (labeled 10-frame spans
    of one person) has no row.
    """
    rows = []
    for case_name, case in cases.items():
        tasks = [partial(_compute_variant_blocks, clip, visual_settings, case) for clip in clips]
        clip_results = run_in_parallel(f'{case_name}, with audio', job_count, tasks)
        for variant_name in case.audio_variants:
            blocks = []
            for blocks_by_variant in clip_results:
                blocks += blocks_by_variant[variant_name]
            if blocks:
                row_name = f'{case_name}, {variant_name}'
                rows.append(build_metrics_row(f'{source}, voice cue', row_name, blocks))
    return rows


def _compute_variant_blocks(
    clip: Clip, visual_settings: Settings, case: VoiceCase
) -> dict[str, list[Block]]:
    """Run the detector on the perturbed `clip` with each audio variant of `case`.

    Return the blocks by variant name, with empty lists if the clip has no audio. A block is one
    person's label and prediction over 10 frames. A variant of `None` runs without audio. If
    `case.is_per_person`, each person is perturbed and evaluated in a separate run.
    """
    annotations = clip.read_annotations()
    blocks_by_variant: dict[str, list[Block]] = {name: [] for name in case.audio_variants}
    audio = read_full_audio(clip.open_recording(), SAMPLE_RATE_HZ)
    if audio is None:
        return blocks_by_variant

    person_ids: Iterable[str | None] = annotations.labels if case.is_per_person else [None]
    for person_id in person_ids:
        annotated_frames = read_annotated_frames(clip.open_recording(), annotations)
        if person_id is None:
            recorded_frames = list(case.perturbation(annotated_frames))
        else:
            recorded_frames = list(case.perturbation(annotated_frames, person_id))
        for variant_name, perturb_audio in case.audio_variants.items():
            variant_audio = None if perturb_audio is None else perturb_audio(audio)
            blocks = _compute_blocks(
                recorded_frames, variant_audio, visual_settings, annotations.labels
            )
            if case.scores_only_listeners:
                blocks = _select_listener_blocks(blocks)
            if person_id is not None:
                blocks = [block for block in blocks if block.person_id == person_id]
            blocks_by_variant[variant_name] += blocks
    return blocks_by_variant


def _compute_blocks(
    recorded_frames: Iterable[RecordedFrame],
    audio: Audio | None,
    visual_settings: Settings,
    labels: Mapping[str, Mapping[int, bool]],
) -> list[Block]:
    """Run a new detector, with the voice cue if there is `audio`, and return its blocks.

    A block is one person's label and prediction over 10 frames. `labels` is True for speaking, by
    person id and frame index.
    """
    settings = visual_settings
    if audio is not None:
        settings = visual_settings.enable_voice_cue()
        recorded_frames = attach_audio(recorded_frames, split_into_chunks(audio))
    with SpeakingDetector(settings) as detector:
        return build_blocks(replay_recording(detector, recorded_frames), labels)


def _select_listener_blocks(blocks: Sequence[Block]) -> list[Block]:
    """Return the blocks (10 frames of one person) that are silent while another person speaks.

    Both conditions use the ground truth, `block.label`.
    """
    speech_block_indices = {block.block_index for block in blocks if block.label}
    return [
        block for block in blocks if not block.label and block.block_index in speech_block_indices
    ]
