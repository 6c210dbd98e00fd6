"""The accuracy tables of the visual cues, for each source of a corpus separately."""

import importlib.util
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from vad_ros.benchmarks.accuracy_cases import (
    ACCURACY_CASES,
    CLEAR_CASE_NAME,
    FACE_BOXES_CASE_NAME,
    AccuracyCase,
)
from vad_ros.benchmarks.detr_detections import load_detr_detections
from vad_ros.benchmarks.event_latency import build_latency_table
from vad_ros.benchmarks.out_of_fold import export_fold_models, find_profile_blocks
from vad_ros.benchmarks.tables import Table, build_metrics_row
from vad_ros.benchmarks.video_perturbations import replace_detections
from vad_ros.core import InputError, Settings, State
from vad_ros.detector import SpeakingDetector
from vad_ros.evaluation.blocks import (
    Block,
    build_blocks,
    compute_calibration_error,
    compute_state_fraction,
)
from vad_ros.evaluation.replay import replay_recording
from vad_ros.evaluation.track_matching import assign_annotated_ids
from vad_ros.model.bundle import load_model
from vad_ros.recordings.corpus import Clip
from vad_ros.recordings.recording import read_annotated_frames
from vad_ros.utils.parallel import run_in_parallel

_HALF_SECOND_FRAMES = 13  # At the corpus's 24 to 25 fps.


def compute_clip_blocks(clip: Clip, settings: Settings, case: AccuracyCase) -> list[Block]:
    """Run a new detector over `clip` as perturbed by `case`, and return its blocks.

    A block is one person's label and prediction over 10 frames. If `case.is_silent`, the
    perturbation has removed all speech, so every frame is labeled silent.
    """
    annotations = clip.read_annotations()
    with SpeakingDetector(replace(settings, **case.setting_overrides)) as detector:
        recorded_frames = read_annotated_frames(clip.open_recording(), annotations)
        decisions = list(replay_recording(detector, case.perturbation(recorded_frames)))
    if case.is_silent:
        silent_labels = dict.fromkeys(range(decisions[-1].end_frame), False)
        labels = {decision.status.person_id: silent_labels for decision in decisions}
        return build_blocks(decisions, labels)
    # If the detections have no ids, the detector generates ids. Map those to the annotated ids.
    if any(decision.status.person_id not in annotations.labels for decision in decisions):
        decisions = list(assign_annotated_ids(decisions, annotations))
    return build_blocks(decisions, annotations.labels)


def group_validation_clips(corpus: Sequence[Clip]) -> dict[str, list[Clip]]:
    """Return the validation clips by source: their corpus subdirectory, or `.` at the top level."""
    clips_by_source: dict[str, list[Clip]] = {}
    for clip in corpus:
        if clip.split == 'validation':
            clips_by_source.setdefault(clip.source or '.', []).append(clip)
    if not clips_by_source:
        raise InputError('no clip has the split "validation" in clips.csv')
    return clips_by_source


def select_word_aligned_clips(corpus: Sequence[Clip], settings: Settings) -> list[Clip]:
    """Return the clips that were held out from the model's training and have word-level labels.

    Such labels come from the timing of each word, so their speech boundaries are precise.
    """
    held_out_groups = load_model(settings.model).manifest['training']['held_out']
    return [
        clip
        for clip in corpus
        if clip.label_source == 'word_alignment' and clip.group in held_out_groups
    ]


def has_upper_body_framing(clips: Iterable[Clip]) -> bool:
    """Return whether every clip shows upper bodies, rather than close-ups of faces."""
    return all(clip.framing == 'upper_body' for clip in clips)


def generate_visual_tables(
    corpus: Sequence[Clip], settings: Settings, *, cache_directory: Path, job_count: int
) -> Iterator[Table]:
    """Yield the accuracy tables of the detector without audio.

    Each source (corpus subdirectory) of the validation split has a table with a row per
    perturbation, and one with further metrics on the unperturbed video. The cross-validation table
    of the training split and the event latency table follow, if the corpus has clips for them.
    """
    for source, clips in group_validation_clips(corpus).items():
        blocks_by_case = _evaluate_cases(clips, settings, cache_directory, job_count)
        yield [build_metrics_row(source, name, blocks) for name, blocks in blocks_by_case.items()]
        yield _build_details_table(source, blocks_by_case[CLEAR_CASE_NAME])
    if out_of_fold_table := _build_out_of_fold_table(corpus, settings, job_count):
        yield out_of_fold_table
    if word_aligned_clips := select_word_aligned_clips(corpus, settings):
        yield build_latency_table(settings, word_aligned_clips, table_title='Median delay to')


def _evaluate_cases(
    clips: Sequence[Clip], settings: Settings, cache_directory: Path, job_count: int
) -> dict[str, list[Block]]:
    """Run the detector on `clips` under each applicable case, and return the blocks by case name.

    A case is a video perturbation with detector settings. A block is one person's label and
    prediction over 10 frames. If `transformers` is installed, upper-body clips also run with the
    DETR object detector's boxes, which are cached in `cache_directory`.
    """
    shows_upper_bodies = has_upper_body_framing(clips)
    # Close-ups of faces lack the image area that most of the perturbations need.
    case_names = ACCURACY_CASES if shows_upper_bodies else (CLEAR_CASE_NAME, FACE_BOXES_CASE_NAME)
    blocks_by_case = {}
    for case_name in case_names:
        clip_cases = [(clip, ACCURACY_CASES[case_name]) for clip in clips]
        blocks_by_case[case_name] = _evaluate_clips(case_name, clip_cases, settings, job_count)
    if shows_upper_bodies and importlib.util.find_spec('transformers'):
        clip_cases = _create_detr_cases(clips, cache_directory)
        detr_blocks = _evaluate_clips('DETR', clip_cases, settings, job_count)
        blocks_by_case['Person boxes from DETR at 3 Hz'] = detr_blocks
    return blocks_by_case


def _create_detr_cases(
    clips: Sequence[Clip], cache_directory: Path
) -> list[tuple[Clip, AccuracyCase]]:
    """Pair each clip with a case that replaces its annotated boxes with DETR's person boxes."""
    video_paths = [clip.recording_path for clip in clips]
    cases = [
        AccuracyCase(partial(replace_detections, detections_by_frame=detections_by_frame))
        for detections_by_frame in load_detr_detections(video_paths, cache_directory)
    ]
    return list(zip(clips, cases, strict=True))


def _evaluate_clips(
    description: str,
    clip_cases: Sequence[tuple[Clip, AccuracyCase]],
    settings: Settings,
    job_count: int,
) -> list[Block]:
    """Run the detector on each clip under its case (perturbation and settings), in parallel.

    Return the blocks of all clips in order. A block is one person's label and prediction over 10
    frames. `description` labels the progress bar.
    """
    tasks = [partial(compute_clip_blocks, clip, settings, case) for clip, case in clip_cases]
    return list(itertools.chain.from_iterable(run_in_parallel(description, job_count, tasks)))


def _build_details_table(source: str, clear_blocks: Sequence[Block]) -> Table:
    """Return a table of the false-alarm rate, the UNKNOWN rate and the probability calibration.

    `clear_blocks` are the labels and predictions, per person and 10 frames, on the unperturbed
    clips of the corpus subdirectory `source`. A listener never speaks in the clip.
    """
    listener_blocks = [block for block in clear_blocks if block.is_listener]
    steady_state_blocks = [
        block for block in clear_blocks if block.age_frames >= _HALF_SECOND_FRAMES
    ]
    false_alarm_rate = compute_state_fraction(listener_blocks, State.SPEAKING)
    unknown_rate = compute_state_fraction(steady_state_blocks, State.UNKNOWN)
    cells = {
        'Listeners: blocks called speaking': f'{false_alarm_rate:.1%}',
        'UNKNOWN after the first half second': f'{unknown_rate:.1%}',
        'Calibration error': f'{compute_calibration_error(clear_blocks):.3f}',
    }
    return [{f'{source}, clear': row_name, 'Value': cell} for row_name, cell in cells.items()]


def _build_out_of_fold_table(corpus: Sequence[Clip], settings: Settings, job_count: int) -> Table:
    """Return the metrics of training clips, each run with a mouth network not trained on it.

    Each source (corpus subdirectory) has one row for all of its blocks, and one for those with a
    face in side view. A block is one person's label and prediction over 10 frames. Only clips with
    audio-visual labels count. The table is empty if the training folds cannot be reconstructed.
    """
    clear_case = ACCURACY_CASES[CLEAR_CASE_NAME]
    with export_fold_models(load_model(settings.model), corpus) as model_by_clip:
        # Only audio-visual labels say who speaks, rather than only that there is a voice.
        clips = [clip for clip in model_by_clip if clip.label_source == 'model_audiovisual']
        evaluation_tasks = []
        for clip in clips:
            fold_settings = replace(settings, model=model_by_clip[clip])
            evaluation_tasks.append(partial(compute_clip_blocks, clip, fold_settings, clear_case))
        clip_blocks = run_in_parallel('Out of fold', job_count, evaluation_tasks)
    profile_tasks = [partial(find_profile_blocks, clip) for clip in clips]
    clip_profile_keys = run_in_parallel('Profiles', job_count, profile_tasks)

    blocks_by_row = defaultdict[str, list[Block]](list)
    for clip, blocks, profile_keys in zip(clips, clip_blocks, clip_profile_keys, strict=True):
        for block in blocks:
            blocks_by_row[clip.source or '.'].append(block)
            if (block.person_id, block.block_index) in profile_keys:
                blocks_by_row[f'{clip.source}, profiles'].append(block)
    return [
        build_metrics_row('Out of fold', row_name, blocks_by_row[row_name])
        for row_name in sorted(blocks_by_row)
    ]
