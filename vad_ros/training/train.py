"""Train a complete model directory from a corpus."""

import functools
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vad_ros.core import Settings
from vad_ros.cues.body.backends import BACKBONE_FILENAME
from vad_ros.cues.body.dynamic_images import BodyGeometry
from vad_ros.evaluation.blocks import Block, compute_block_metrics
from vad_ros.evaluation.clip_evaluation import evaluate_clip
from vad_ros.model.bundle import save_model, update_manifest
from vad_ros.recordings.corpus import Clip
from vad_ros.training.body.quality import fit_quality_weights
from vad_ros.training.body.train import BodyFit, train_body_classifier
from vad_ros.training.config import TrainingConfig, select_training_clips
from vad_ros.training.cross_validation import FOLD_COUNT
from vad_ros.training.feature_extraction import build_int8_backbone, extract_corpus_samples
from vad_ros.training.fusion import build_fusion_datasets, create_unit_weights, fit_fusion_weights
from vad_ros.training.labels import get_source_key
from vad_ros.training.mouth.dataset import MouthDataset
from vad_ros.training.mouth.train import train_mouth_ensemble
from vad_ros.training.out_of_fold import OutOfFoldReplay
from vad_ros.training.thresholds import fit_abstention_bands
from vad_ros.training.voice.corpus import train_voice_files
from vad_ros.utils.filesystem import write_atomically
from vad_ros.utils.parallel import run_in_parallel
from vad_ros.utils.pretrained_weights import RESNET50

# The settings under which a new model is validated, by their key in the manifest.
_VALIDATION_SETTINGS: dict[str, dict[str, Any]] = {
    'default': {},
    'body': {'cues': ('body',)},
    'paper_source_only': {'preset': 'paper'},
}


def train_model(
    corpus: Sequence[Clip],
    output_directory: Path,
    config: TrainingConfig,
    primitive: str,
    backbone_weights: str,
    *,
    cache_directory: Path,
    job_count: int,
) -> dict[str, Any]:
    """Write a new model to `output_directory`, and return its metrics on the validation split.

    The visual cues are trained first, with one extra model per fold. The fusion, the thresholds and
    the voice network are then fitted to those models' out-of-fold outputs.

    `primitive` is the body cue's input image type: RGB or optical flow (see `BodyGeometry`).
    `backbone_weights` is the path of the ResNet50 weights, or empty to download them.
    """
    clips, labeled_seconds = select_training_clips(corpus, config, min_group_count=FOLD_COUNT)
    geometry = BodyGeometry(primitive=primitive)
    calibration_clips = [clip for clip in corpus if clip.split == 'train']
    backbone_path = build_int8_backbone(
        calibration_clips, geometry, backbone_weights, cache_directory
    )
    samples = extract_corpus_samples(
        clips,
        geometry,
        backbone_path,
        seed=config.seed,
        cache_directory=cache_directory,
        job_count=job_count,
    )

    body_examples = [clip_samples.body_examples for clip_samples in samples]
    body_fit = train_body_classifier(clips, body_examples, config, job_count)
    mouth_sequences = [clip_samples.mouth_sequences for clip_samples in samples]
    mouth_dataset = MouthDataset.from_sequences(
        clips, mouth_sequences, config.occluded_mouth_sources
    )
    mouth_ensemble = train_mouth_ensemble(mouth_dataset, config, job_count)

    backbone_files = {BACKBONE_FILENAME: backbone_path.read_bytes()}
    manifest: dict[str, Any] = {
        'geometry': geometry.to_manifest_entry(),
        'backbone': _describe_backbone(),
        'mouth': mouth_ensemble.config.to_manifest_entry(),
        'body_readability': fit_quality_weights(mouth_dataset, config.seed),
        # The next two entries are placeholders until they are fitted to the fold models' outputs.
        'fusion': create_unit_weights(),
        'limits': {},
        'paper_slope': body_fit.logit_slope,
    }
    with tempfile.TemporaryDirectory(dir=cache_directory) as temporary_directory:
        fold_directories = [Path(temporary_directory, str(fold)) for fold in range(FOLD_COUNT)]
        for fold, fold_directory in enumerate(fold_directories):
            body_files = body_fit.fold_classifiers[fold].to_files()
            mouth_files = mouth_ensemble.export_files(fold)
            save_model(fold_directory, backbone_files | body_files | mouth_files, manifest)
        replay = OutOfFoldReplay(clips, samples, fold_directories, job_count)
        manifest |= _fit_fusion_entries(replay, config)
        for fold_directory in fold_directories:
            update_manifest(fold_directory, **manifest)
        voice_files = train_voice_files(replay, config)
        manifest['training'] = {
            **config.to_manifest(),
            'seconds': labeled_seconds,
            'body': _describe_body_fit(body_fit),
            'out_of_fold': replay.compute_metrics(),
        }

    body_files = body_fit.classifier.to_files()
    files = backbone_files | body_files | mouth_ensemble.export_files() | voice_files
    with write_atomically(output_directory) as model_directory:
        save_model(model_directory, files, manifest)
        validation_metrics = _validate_model(corpus, model_directory, job_count)
        update_manifest(model_directory, validation=validation_metrics)
    return validation_metrics


def _describe_backbone() -> dict[str, str]:
    """Return the manifest entry that identifies the pretrained backbone weights."""
    return {
        'repository': RESNET50.repository,
        'revision': RESNET50.revision,
        'sha256': RESNET50.sha256,
    }


def _describe_body_fit(body_fit: BodyFit) -> dict[str, float]:
    """Return the manifest entry with the SVM's selected hyperparameters and their AUC."""
    return {
        'dimension': body_fit.classifier.subspace_dimension,
        'c': body_fit.classifier.svm_c,
        'out_of_fold_auc': round(body_fit.auc, 3),
    }


def _fit_fusion_entries(replay: OutOfFoldReplay, config: TrainingConfig) -> dict[str, Any]:
    """Return the manifest entries `fusion` and `limits`, fitted to out-of-fold outputs.

    `fusion` has the fusion weights. `limits` has each observation condition's abstention band: the
    logit range in which the state is UNKNOWN.
    """
    datasets = build_fusion_datasets(replay)
    fusion_weights = fit_fusion_weights(datasets)
    bands = fit_abstention_bands(datasets, fusion_weights, config.occluded_mouth_sources)
    return {'fusion': fusion_weights, 'limits': bands}


def _validate_model(
    corpus: Sequence[Clip], model_directory: Path, job_count: int
) -> dict[str, Any]:
    """Return `{source: {settings name: metrics}}` for the labeled validation clips, if any.

    A source is a directory of the corpus. Metrics are computed over blocks of 10 frames, without
    domain adaptation (`source_only`).
    """
    clips = [
        clip for clip in corpus if clip.split == 'validation' and clip.read_annotations().labels
    ]
    if not clips:
        return {}
    metrics_by_source: dict[str, Any] = defaultdict(dict)
    for settings_name, overrides in _VALIDATION_SETTINGS.items():
        settings = Settings(model=str(model_directory), device='cpu', **overrides)
        tasks = [
            functools.partial(evaluate_clip, clip, settings, source_only=True) for clip in clips
        ]
        results = run_in_parallel(f'Validating {settings_name}', job_count, tasks)
        blocks_by_source = defaultdict[str, list[Block]](list)
        for clip, result in zip(clips, results, strict=True):
            blocks_by_source[get_source_key(clip)] += result.blocks
        for source, blocks in blocks_by_source.items():
            metrics_by_source[source][settings_name] = compute_block_metrics(blocks)
    return dict(metrics_by_source)
