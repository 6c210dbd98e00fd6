"""Evaluate the body classifier on precomputed dynamic images, as the papers' authors publish."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from vad_ros.core import Settings, State
from vad_ros.core.math import compute_sigmoid
from vad_ros.cues.body.backends import create_backend
from vad_ros.cues.body.classifier import BodyClassifier
from vad_ros.cues.body.dynamic_images import BodyGeometry
from vad_ros.evaluation.blocks import BLOCK_FRAMES, Block
from vad_ros.evaluation.clip_result import ClipResult
from vad_ros.model.bundle import load_model
from vad_ros.recordings.labels.datasets import read_dynamic_image


def evaluate_dynamic_images(
    name: str, images_by_person: Mapping[str, Sequence[tuple[Path, bool]]], settings: Settings
) -> ClipResult:
    """Classify precomputed dynamic images (motion summaries) with the body classifier alone.

    `images_by_person` has (path, is speaking) pairs by person id. Each image counts as one block of
    10 frames. `name` is the dataset's name in the result.
    """
    model = load_model(settings.model)
    image_size_px = BodyGeometry.from_manifest(model.manifest).image_size
    classifier = BodyClassifier.from_directory(model.directory)
    backend = create_backend(model.directory, image_size_px, settings)
    blocks = []
    for person_id, labeled_images in images_by_person.items():
        is_listener = not any(label for _, label in labeled_images)
        for block_index, (image_path, label) in enumerate(labeled_images):
            image = read_dynamic_image(image_path, image_size_px)
            svm_score = classifier.compute_score(backend.compute_features([image])[0])
            # The SVM's decision value is positive for speech. `paper_slope` scales it to a logit.
            block = Block(
                label=label,
                probability=float(compute_sigmoid(model.paper_slope * svm_score)),
                state=State.SPEAKING if svm_score > 0 else State.SILENT,
                is_listener=is_listener,
                age_frames=block_index * BLOCK_FRAMES,
                person_id=person_id,
                block_index=block_index,
            )
            blocks.append(block)
    return ClipResult(name, 'dynamic images', blocks)
