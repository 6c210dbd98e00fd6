"""The base class of both presets' body cues."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from vad_ros.cues.base import Cue, CueContext, CueInput, DebugImages, InferenceBackend
from vad_ros.cues.body.backends import BACKBONE_FILENAME, DisabledBackend, create_backend
from vad_ros.cues.body.classifier import CLASSIFIER_FILENAME, BodyClassifier
from vad_ros.cues.body.dynamic_images import BodyGeometry
from vad_ros.cues.body.frame_buffer import FrameBuffer
from vad_ros.cues.body.window import WindowOrReason
from vad_ros.tracking.snapshots import TrackedFrame, TrackSnapshot

SVM_SCORE = 'body'
"""The fusion term of the SVM's decision value. It is part of the weight names in the manifest."""


class WindowCue(Cue[WindowOrReason]):
    """Extracts body windows, and loads the backbone and the classifier if they are needed.

    They are needed if the fusion gives `SVM_SCORE` a weight. They are also loaded if the device is
    `cuda`, so that an unusable GPU is reported with every model.
    """

    name = 'body'
    filenames = (BACKBONE_FILENAME, CLASSIFIER_FILENAME)
    frame_buffer_type: ClassVar[type[FrameBuffer]]

    def __init__(self, context: CueContext) -> None:
        """Create the frame buffer, and load the backbone and the classifier if they are needed.

        Both are loaded if the SVM's score has a nonzero fusion weight, or if the device is `cuda`,
        so that an unusable GPU is always reported. `context.backend`, if set,
        is used instead of loading the backbone.
        """
        geometry = BodyGeometry.from_manifest(context.manifest)
        self._frame_buffer = self.frame_buffer_type(geometry)
        self._has_svm_fusion_weight = any(
            weight != 0
            for weight_name, weight in context.fusion_weights.items()
            if weight_name.endswith(SVM_SCORE)
        )
        needs_backbone = self._has_svm_fusion_weight or context.settings.device == 'cuda'

        self._backend: InferenceBackend = DisabledBackend()
        if context.backend is not None:
            self._backend = context.backend
        elif needs_backbone:
            self._backend = create_backend(
                context.model_directory, geometry.image_size, context.settings
            )
        self._classifier: BodyClassifier | None = None
        if needs_backbone:
            self._classifier = BodyClassifier.from_directory(context.model_directory)

    @property
    def backend(self) -> InferenceBackend:
        return self._backend

    @classmethod
    def validate_manifest(cls, manifest: Mapping[str, Any]) -> None:
        BodyGeometry.from_manifest(manifest)
        parse_quality_weights(manifest)

    def extract_features(self, cue_input: CueInput) -> Mapping[TrackSnapshot, WindowOrReason]:
        """Buffer the frame, and return the windows (short frame sequences) that end on it.

        A track maps to a `Reason` if its window is unusable, and is absent if none ends now.
        """
        window_rates = cue_input.sampling_request.window_rates
        return self._frame_buffer.extract_windows(cue_input.tracked_frame, window_rates)

    def reset(self) -> None:
        self._frame_buffer.reset()

    def get_debug_images(self, tracked_frame: TrackedFrame) -> DebugImages:
        return self._frame_buffer.get_debug_images(tracked_frame)

    def get_diagnostics(self) -> dict[str, str]:
        return {'engine': self._backend.name}


def parse_quality_weights(manifest: Mapping[str, Any]) -> np.ndarray:
    """Return the image-quality classifier's weights. They are empty if the model has none."""
    return np.array(manifest['body_readability'], float)
