"""Run both papers' experiments with leave-one-person-out cross-validation, and save the results."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from vad_ros.cues.body.window import BodyWindow
from vad_ros.evaluation.metrics import compute_f1
from vad_ros.evaluation.track_matching import ensure_face_annotations
from vad_ros.recordings.corpus import Clip
from vad_ros.recordings.labels.annotations import Annotations, write_annotations
from vad_ros.recordings.tables import format_markdown_table
from vad_ros.studies.dataset import StudyDataset, iterate_samples
from vad_ros.studies.grad_cam import render_grad_cam_grid
from vad_ros.studies.methods import FoldResult, evaluate_fold
from vad_ros.studies.published import COLUMBIA_SPEAKERS
from vad_ros.studies.tables import ABLATION_TABLE, PRIMITIVES_TABLE, create_fold_titles
from vad_ros.utils.cache import compute_cache_key
from vad_ros.utils.filesystem import write_atomically, write_json
from vad_ros.utils.parallel import run_in_parallel

FORMAT_VERSION = 1  # Of study.json.

_TABLES_BY_JSON_KEY = {'primitives': PRIMITIVES_TABLE, 'ablation': ABLATION_TABLE}
_GRAD_CAM_WINDOWS_PER_LABEL = 2


@dataclass(frozen=True)
class StudyConfig:
    """The options of a study.

    A `step_scale` below 1 shortens the autoencoders' training. `backbone_weights` locates the
    PyTorch weights of the backbone, which only Grad-CAM uses.
    """

    seed: int = 0
    step_scale: float = 1.0
    renders_grad_cam: bool = False
    backbone_weights: str = ''


def select_study_clips(clips: Sequence[Clip], cache_directory: Path) -> list[Clip]:
    """Return the multi-person upper-body clips with speech, or else the single-person ones.

    If a clip is the Columbia active speaker dataset, its labels are restricted to the five speakers
    that the published results cover. Generated label files are written to `cache_directory`.
    """
    multi_person_clips = []
    single_person_clips = []
    for clip in clips:
        if clip.framing != 'upper_body':
            continue
        clip = ensure_face_annotations(clip, cache_directory)
        annotations = clip.read_annotations()
        if COLUMBIA_SPEAKERS.keys() <= annotations.labels.keys():
            annotations.labels = {name: annotations.labels[name] for name in COLUMBIA_SPEAKERS}
            clip = _cache_columbia_labels(clip, annotations, cache_directory)
        if not any(any(frame_labels.values()) for frame_labels in annotations.labels.values()):
            continue
        if len(annotations.labels) > 1:
            multi_person_clips.append(clip)
        else:
            single_person_clips.append(clip)
    return multi_person_clips or single_person_clips


def _cache_columbia_labels(clip: Clip, annotations: Annotations, cache_directory: Path) -> Clip:
    """Write `annotations` to the cache, and return a copy of `clip` that reads them."""
    labels_path = cache_directory / f'{compute_cache_key("Columbia", clip.labels_path)}.csv'
    with write_atomically(labels_path) as temporary_path:
        write_annotations(temporary_path, annotations)
    return replace(clip, labels_path=labels_path)


def run_study(
    dataset: StudyDataset,
    clips: Sequence[Clip],
    config: StudyConfig,
    output_directory: Path,
    job_count: int,
) -> str:
    """Run leave-one-person-out cross-validation, save the results, and return the report.

    This creates `output_directory` with tables.md (the report), study.json and, optionally,
    grad_cam.png. `clips` are those that `dataset` was built from. Only Grad-CAM reads them.
    """
    fold_names = sorted(set(dataset.fold_names.tolist()))
    # Label 1 is speaking.
    labels_by_fold = {name: dataset.labels[dataset.fold_names == name] == 1 for name in fold_names}
    grad_cam_fold = _select_grad_cam_fold(dataset, fold_names) if config.renders_grad_cam else None
    evaluate = partial(evaluate_fold, dataset, seed=config.seed, step_scale=config.step_scale)
    tasks = [partial(evaluate, name, keep_heads=name == grad_cam_fold) for name in fold_names]
    fold_results = run_in_parallel('Folds', job_count, tasks)

    record = _build_study_record(fold_results, labels_by_fold)
    report = _format_report(record, labels_by_fold)
    with write_atomically(output_directory) as temporary_directory:
        temporary_directory.mkdir()
        (temporary_directory / 'tables.md').write_text(report, encoding='utf-8')
        write_json(temporary_directory / 'study.json', record)
        if grad_cam_fold is not None:
            labeled_windows = _sample_grad_cam_windows(dataset, clips, grad_cam_fold, config.seed)
            heads = fold_results[fold_names.index(grad_cam_fold)].heads
            image = render_grad_cam_grid(labeled_windows, heads, config.backbone_weights)
            _, png_buffer = cv2.imencode('.png', image)
            (temporary_directory / 'grad_cam.png').write_bytes(png_buffer.tobytes())
    return report


def _build_study_record(
    fold_results: Sequence[FoldResult], labels_by_fold: Mapping[str, np.ndarray]
) -> dict[str, Any]:
    """Return the contents of study.json: the folds, and two tables' F1 statistics.

    `primitives` compares types of input image, and `ablation` compares classifiers.
    `labels_by_fold` is True for each speaking window (10-frame sample), by held-out fold, in the
    order of `fold_results`.
    """
    fold_titles = create_fold_titles(list(labels_by_fold))
    fold_rows = [
        {
            'Column': fold_title,
            'Left out': fold_name,
            'Windows': len(labels),
            'Speaking': int(np.count_nonzero(labels)),
        }
        for fold_title, (fold_name, labels) in zip(fold_titles, labels_by_fold.items(), strict=True)
    ]
    primitive_scores = [result.primitive_scores for result in fold_results]
    ablation_scores = [result.ablation_scores for result in fold_results]
    return {
        'format_version': FORMAT_VERSION,
        'people': fold_rows,
        'primitives': PRIMITIVES_TABLE.compute_statistics(primitive_scores, labels_by_fold),
        'ablation': ABLATION_TABLE.compute_statistics(ablation_scores, labels_by_fold),
    }


def _format_report(record: Mapping[str, Any], labels_by_fold: Mapping[str, np.ndarray]) -> str:
    """Return tables.md: the cross-validation folds, a trivial baseline, and the two F1 tables.

    `record` is the contents of study.json. `labels_by_fold` is True for each speaking sample, by
    held-out fold.
    """
    baseline_f1 = np.mean(
        [100 * compute_f1(labels, np.ones_like(labels)) for labels in labels_by_fold.values()]
    )
    sections = [
        format_markdown_table(record['people']),
        f'Always answering "speaking" has a mean F1 of {baseline_f1:.1f}.',
    ]
    fold_titles = create_fold_titles(list(labels_by_fold))
    for json_key, table in _TABLES_BY_JSON_KEY.items():
        sections.append(f'## {table.title}')
        sections.append(format_markdown_table(table.format_rows(record[json_key], fold_titles)))
        sections.append(table.format_caption(fold_titles))
    return '\n\n'.join(sections) + '\n'


def _select_grad_cam_fold(dataset: StudyDataset, fold_names: Sequence[str]) -> str:
    """Return the cross-validation fold with the most samples of its rarer label.

    The Grad-CAM figure shows examples of both speaking and silence from this fold.
    """

    def count_minority_windows(fold_name: str) -> int:
        return int(np.bincount(dataset.labels[dataset.fold_names == fold_name]).min())

    return max(fold_names, key=count_minority_windows)


def _sample_grad_cam_windows(
    dataset: StudyDataset, clips: Sequence[Clip], fold_name: str, seed: int
) -> list[tuple[int, BodyWindow]]:
    """Return random `(label, window)` pairs of one fold, the speaking ones first.

    A window is 10 consecutive frames of one person, with label 1 for speaking and 0 for silent. The
    dataset holds no pixels, so the windows are extracted from `clips` again.
    """
    rng = np.random.default_rng(seed)
    selected_samples = set()
    for label in (0, 1):
        candidates = np.flatnonzero((dataset.fold_names == fold_name) & (dataset.labels == label))
        for sample_index in rng.choice(candidates, _GRAD_CAM_WINDOWS_PER_LABEL, replace=False):
            selected_samples.add(dataset.samples[int(sample_index)])

    clip_names = {sample.clip_name for sample in selected_samples}
    selected_clips = [clip for clip in clips if clip.name in clip_names]
    labeled_windows = []
    for sample, window in itertools.chain.from_iterable(map(iterate_samples, selected_clips)):
        if sample in selected_samples:
            labeled_windows.append((sample.label, window))
        if len(labeled_windows) == len(selected_samples):
            break
    return sorted(labeled_windows, key=lambda labeled_window: labeled_window[0], reverse=True)
