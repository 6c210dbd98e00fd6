"""Fine-tune a model on a few minutes of labeled recordings from one robot."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from vad_ros.core import InputError, Settings
from vad_ros.core.settings import VISUAL_CUES
from vad_ros.cues.body.backends import BACKBONE_FILENAME
from vad_ros.cues.body.classifier import BodyClassifier
from vad_ros.cues.body.dynamic_images import BodyGeometry
from vad_ros.cues.mouth.network import MouthNetworkConfig
from vad_ros.evaluation.clip_evaluation import evaluate_clip
from vad_ros.evaluation.comparison import compare_results
from vad_ros.model.bundle import ModelBundle, save_model, update_manifest
from vad_ros.recordings.corpus import Clip
from vad_ros.training.body.dataset import BodyExample
from vad_ros.training.body.train import SOURCE_SAMPLE_COUNT, fit_source_only_svm
from vad_ros.training.config import TrainingConfig, select_training_clips
from vad_ros.training.feature_extraction import extract_corpus_samples
from vad_ros.training.labels import list_labeled_frames
from vad_ros.training.mouth.dataset import MouthDataset
from vad_ros.training.mouth.ensemble import MouthEnsemble
from vad_ros.training.mouth.train import fine_tune_mouth_ensemble
from vad_ros.training.scene_fusion import ensure_enough_groups, refit_to_scene
from vad_ros.utils.filesystem import write_atomically
from vad_ros.utils.parallel import run_in_parallel

_HOLD_OUT_DIVISOR = 4  # One in this many groups, or of each clip's labels, is held out.


def fine_tune_model(
    model: ModelBundle,
    corpus: Sequence[Clip],
    output_directory: Path,
    config: TrainingConfig,
    *,
    refit_fusion: bool,
    cache_directory: Path,
    job_count: int,
) -> dict[str, Any]:
    """Write the fine-tuned model to `output_directory`, and return its `fine_tuning` record.

    The mouth networks continue training, and the body cue's SVM is refitted to a mix of new and
    stored examples. With `refit_fusion`, the SVM is fitted to the new examples alone, and fusion
    weights for an occluded or unobserved mouth are refitted. The record compares the base and tuned
    models on held-out clips, and is also appended to the manifest.
    """
    candidate_clips, held_out_clips = _split_corpus(corpus)
    if refit_fusion:
        candidate_clips = ensure_enough_groups(candidate_clips)
    clips, labeled_seconds = select_training_clips(candidate_clips, config, min_group_count=1)
    mouth_config = MouthNetworkConfig.from_manifest(model.manifest)
    mouth_ensemble = MouthEnsemble.from_directory(model.directory, mouth_config)
    samples = extract_corpus_samples(
        clips,
        BodyGeometry.from_manifest(model.manifest),
        model.directory.absolute() / BACKBONE_FILENAME,
        seed=config.seed,
        cache_directory=cache_directory,
        job_count=job_count,
    )

    record = {
        **config.to_manifest(),
        'seconds': labeled_seconds,
        'held_back': [clip.name for clip in held_out_clips],
    }
    manifest = dict(model.manifest)
    manifest.pop('validation', None)  # Those metrics describe the base model.
    if refit_fusion:
        scene_fit = refit_to_scene(model, clips, samples, seed=config.seed, job_count=job_count)
        classifier = scene_fit.classifier
        manifest['fusion'] = scene_fit.fusion_weights
        record['scene_auc'] = scene_fit.auc
    else:
        examples = [example for clip_samples in samples for example in clip_samples.body_examples]
        base_classifier = BodyClassifier.from_directory(model.directory)
        classifier = _refit_svm(base_classifier, examples, config.seed)

    mouth_sequences = [clip_samples.mouth_sequences for clip_samples in samples]
    mouth_dataset = MouthDataset.from_sequences(clips, mouth_sequences)
    mouth_ensemble = fine_tune_mouth_ensemble(mouth_ensemble, mouth_dataset, config, job_count)

    files = model.read_files() | classifier.to_files() | mouth_ensemble.export_files()
    with write_atomically(output_directory) as tuned_directory:
        save_model(tuned_directory, files, manifest)
        compare_models = functools.partial(
            _compare_models, held_out_clips, model.directory, tuned_directory, job_count=job_count
        )
        comparison = compare_models(cue_names=VISUAL_CUES)
        record['comparison'] = comparison
        record['before'] = comparison['first']
        record['after'] = comparison['second']
        if refit_fusion:
            record['body_comparison'] = compare_models(cue_names=('body',))
        earlier_records = model.manifest.get('fine_tuning', ())
        update_manifest(tuned_directory, fine_tuning=[*earlier_records, record])
    return record


def _compare_models(
    clips: Sequence[Clip],
    base_directory: Path,
    tuned_directory: Path,
    *,
    cue_names: tuple[str, ...],
    job_count: int,
) -> dict[str, Any]:
    """Evaluate both models on `clips` with only `cue_names`, and return their comparison.

    In the result, `first` is the base model and `second` is the tuned one.
    """
    results = {}
    for stage, model_directory in (('before', base_directory), ('after', tuned_directory)):
        settings = Settings(model=str(model_directory.absolute()), cues=cue_names, device='cpu')
        tasks = [functools.partial(evaluate_clip, clip, settings) for clip in clips]
        results[stage] = run_in_parallel(f'Held-out evaluation, {stage}', job_count, tasks)
    return compare_results(results['before'], results['after'])


def _split_corpus(corpus: Sequence[Clip]) -> tuple[list[Clip], list[Clip]]:
    """Return (training clips, held-out clips), omitting clips without labels.

    Clips are held out by group, a set of clips that may share people: the groups of the validation
    split or, if there is no such split, every fourth group. If neither rule selects a group, the
    end of each clip is held out.
    """
    clips = [clip for clip in corpus if clip.read_annotations().labels]
    if not clips:
        raise InputError('no person in any clip is labelled as speaking or as silent')
    held_out_groups = {clip.group for clip in clips if clip.split == 'validation'}
    if not held_out_groups:
        groups = list(dict.fromkeys(clip.group for clip in clips))
        held_out_groups = set(groups[_HOLD_OUT_DIVISOR - 1 :: _HOLD_OUT_DIVISOR])
    if not held_out_groups:
        return _split_clips_in_time(clips)
    training_clips = [clip for clip in clips if clip.group not in held_out_groups]
    held_out_clips = [clip for clip in clips if clip.group in held_out_groups]
    return training_clips, held_out_clips


def _split_clips_in_time(clips: Sequence[Clip]) -> tuple[list[Clip], list[Clip]]:
    """Return each clip's start for training, and its last quarter of labels to hold out."""
    training_clips = []
    held_out_clips = []
    for clip in clips:
        frame_indices = list_labeled_frames(clip.read_annotations().labels)
        held_out_count = len(frame_indices) // _HOLD_OUT_DIVISOR + 1
        split_index = frame_indices[-held_out_count]
        training_clips.append(replace(clip, frame_range=range(split_index)))
        held_out_clips.append(replace(clip, frame_range=range(split_index, frame_indices[-1] + 1)))
    return training_clips, held_out_clips


def _refit_svm(
    classifier: BodyClassifier, examples: Sequence[BodyExample], seed: int
) -> BodyClassifier:
    """Return `classifier` with its SVM refitted to a mix of stored features and new `examples`.

    The mix has at most `SOURCE_SAMPLE_COUNT` random samples, of which at most half are unaugmented
    `examples`. It replaces the classifier's `source_features` and `source_labels`.
    """
    if not examples:
        return classifier
    rng = np.random.default_rng(seed)
    new_indices = rng.permutation(len(examples))[: SOURCE_SAMPLE_COUNT // 2]
    new_examples = [examples[int(index)] for index in new_indices]
    stored_count = SOURCE_SAMPLE_COUNT - len(new_examples)
    stored_indices = rng.permutation(len(classifier.source_labels))[:stored_count]

    new_features = [example.feature_variants[0] for example in new_examples]
    new_labels = [example.label for example in new_examples]
    classifier = replace(
        classifier,
        source_features=np.concatenate([classifier.source_features[stored_indices], new_features]),
        source_labels=np.concatenate([classifier.source_labels[stored_indices], new_labels]),
    )
    hyperplane = fit_source_only_svm(classifier, classifier.subspace_dimension, classifier.svm_c)
    return replace(classifier, hyperplane=hyperplane)
