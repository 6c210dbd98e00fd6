"""The paper's domain adaptation, fitted to each person's complete recording before the replay."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from vad_ros.cues.base import InferenceBackend
from vad_ros.cues.body.adaptation import adapt_classifier
from vad_ros.cues.body.backends import (
    RecordedFeatureBackend,
    compute_window_features,
    create_backend,
)
from vad_ros.cues.body.classifier import BodyClassifier
from vad_ros.cues.body.dynamic_images import BodyGeometry
from vad_ros.cues.body.frame_buffer import ConsecutiveFrameBuffer
from vad_ros.cues.body.window import BodyWindow
from vad_ros.detector import SpeakingDetector
from vad_ros.evaluation.detection_source import DetectionSource
from vad_ros.evaluation.replay import TrackingReplay
from vad_ros.model.bundle import load_model

MIN_WINDOW_COUNT = 6  # Per person: one more than the paper's smallest subspace dimension.
_logger = logging.getLogger(__name__)


class _WindowFeatures(NamedTuple):
    person_id: str
    backbone_features: np.ndarray


def create_detector(source: DetectionSource, *, source_only: bool = False) -> SpeakingDetector:
    """Return a detector for an offline replay of `source`.

    With the `paper` preset (the published body-motion method), a first pass over the recording
    adapts a classifier to each person, unless `source_only` disables this domain adaptation. The
    detector reuses that pass's backbone features, so it can replay only this recording, only once.
    """
    settings = source.settings
    if source_only or settings.preset != 'paper':
        return SpeakingDetector(settings)

    model = load_model(settings.model)
    geometry = BodyGeometry.from_manifest(model.manifest)
    backend = create_backend(model.directory, geometry.image_size, settings)
    classifier = BodyClassifier.from_directory(model.directory)
    windows = _extract_window_features(source, geometry, backend)
    recorded_backend = RecordedFeatureBackend(
        [window.backbone_features for window in windows], geometry.images_per_window
    )
    return SpeakingDetector(
        settings,
        backend=recorded_backend,
        adapted_classifiers=_adapt_classifiers(classifier, windows),
    )


def _extract_window_features(
    source: DetectionSource, geometry: BodyGeometry, backend: InferenceBackend
) -> list[_WindowFeatures]:
    """Read the whole recording, and return the backbone features of every valid window.

    A window is a short sequence of consecutive frames of one person. The list is ordered as
    `PaperCue` requests the features during a replay.
    """
    frame_buffer = ConsecutiveFrameBuffer(geometry)
    window_features = []
    for _, tracked_frame in TrackingReplay(source.settings).track_frames(source.read_frames()):
        windows_by_person = {
            track.person_id: window
            for track, window in frame_buffer.extract_windows(tracked_frame).items()
            if isinstance(window, BodyWindow)
        }
        feature_rows = compute_window_features(backend, windows_by_person.values())
        for person_id, feature_row in zip(windows_by_person, feature_rows, strict=True):
            window_features.append(_WindowFeatures(person_id, feature_row))
    return window_features


def _adapt_classifiers(
    classifier: BodyClassifier, windows: Sequence[_WindowFeatures]
) -> dict[str, BodyClassifier]:
    """Return, by person id, a copy of `classifier` that is adapted to that person's `windows`.

    A window is a short frame sequence of one person. A person with fewer than `MIN_WINDOW_COUNT`
    windows is omitted, with a warning.
    """
    rows_by_person = defaultdict[str, list[np.ndarray]](list)
    for window in windows:
        rows_by_person[window.person_id].append(window.backbone_features)

    adapted_classifiers = {}
    for person_id, feature_rows in tqdm(rows_by_person.items(), desc='Adapting', disable=None):
        if len(feature_rows) >= MIN_WINDOW_COUNT:
            adapted_classifiers[person_id] = adapt_classifier(classifier, np.stack(feature_rows))
        else:
            _logger.warning(
                'The classifier is not adapted to %s, who has %d of the required %d windows',
                person_id,
                len(feature_rows),
                MIN_WINDOW_COUNT,
            )
    return adapted_classifiers
