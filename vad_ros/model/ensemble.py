"""Run the enabled cues in order, and fuse their outputs into one probability for each track."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from vad_ros.core.math import compute_sigmoid
from vad_ros.cues.base import (
    FUSED_LOGIT,
    Cue,
    CueContext,
    CueInput,
    CueOutput,
    CuePrediction,
    DebugImages,
    SamplingRequest,
)
from vad_ros.cues.registry import PRIMARY_CUE_NAME
from vad_ros.model.fusion import (
    FusionFeatures,
    compute_fused_logit,
    compute_fusion_features,
    create_fused_output,
    select_condition,
)
from vad_ros.tracking.snapshots import TrackedFrame, TrackSnapshot
from vad_ros.turns.state_machine import Evidence

FeaturesByCue = Mapping[str, Mapping[TrackSnapshot, Any]]
"""Maps each cue's name to the features that it extracted for each track."""


class EnsemblePrediction(NamedTuple):
    """The result of all cues for one frame. Each list is in the order of `TrackedFrame.tracks`."""

    evidence: list[Evidence]  # The final speech probability, as input to the state machine.
    visual_outputs: list[CueOutput]  # After fusing mouth and body, and before the voice cue.
    fusion_features: dict[str, FusionFeatures]  # The fusion's input, by `person_id`.
    sampling_request: SamplingRequest  # The tracks that later frames may process at a lower rate.
    is_voice_active: bool  # Whether the audio contains speech, from whatever source.


class CueEnsemble:
    """Owns one instance of each of `cue_types`, which are ordered strongest first."""

    def __init__(self, cue_types: Sequence[type[Cue[Any]]], context: CueContext) -> None:
        """Construct each cue (a source of speech evidence: mouth, body or voice) from `context`.

        The late-fusion cue, voice, runs after the visual cues have been fused.
        """
        self._cues = [cue_type(context) for cue_type in cue_types]
        self._visual_cues = [cue for cue in self._cues if not cue.is_late_fusion]
        self._fusion_weights = context.fusion_weights

    def extract_features(self, cue_input: CueInput) -> FeaturesByCue:
        """Return each cue's new features on this frame, by cue name and then by track."""
        return {cue.name: cue.extract_features(cue_input) for cue in self._cues}

    def find_updated_tracks(self, features: FeaturesByCue) -> list[TrackSnapshot]:
        """Return the tracks for which a visual cue has new features, once for each such cue.

        `features` is keyed by cue name, and then by track.
        """
        return [track for cue in self._visual_cues for track in features.get(cue.name, ())]

    def predict(self, tracked_frame: TrackedFrame, features: FeaturesByCue) -> EnsemblePrediction:
        """Return each track's speech probability, with the intermediate results.

        The visual cues (mouth, body) predict from `features`, which is keyed by cue name and then
        by track, and their outputs are fused. The late-fusion cue (voice) may then replace a
        track's fused output. The cues' requests to process tracks at a lower rate are merged.
        """
        predictions = self._predict_visual_cues(tracked_frame, features)
        fusion_features, visual_outputs = self._fuse_visual_cues(tracked_frame, predictions)

        final_outputs = visual_outputs
        for cue in self._cues:
            if cue.is_late_fusion:
                prediction = cue.predict(tracked_frame, features.get(cue.name, {}), final_outputs)
                predictions[cue.name] = prediction
                final_outputs = _apply_late_fusion(final_outputs, prediction.outputs)

        sampling_request = SamplingRequest()
        for prediction in predictions.values():
            sampling_request = sampling_request.merge_request(prediction.sampling_request)
        return EnsemblePrediction(
            evidence=_collect_evidence(predictions, visual_outputs, final_outputs),
            visual_outputs=visual_outputs,
            fusion_features=fusion_features,
            sampling_request=sampling_request,
            is_voice_active=any(prediction.is_voice_active for prediction in predictions.values()),
        )

    def reset(self) -> None:
        """Discard every cue's per-track state."""
        for cue in self._cues:
            cue.reset()

    def close(self) -> None:
        """Free the cues, and with them their networks and buffered frames."""
        self._cues = []
        self._visual_cues = []

    def get_debug_images(self, tracked_frame: TrackedFrame) -> DebugImages:
        """Return, by `person_id`, a function that renders a cue's input image for that person."""
        debug_images: dict[str, Callable[[], np.ndarray]] = {}
        for cue in self._cues:
            debug_images.update(cue.get_debug_images(tracked_frame))
        return debug_images

    def get_fault(self) -> str:
        """Return the faults of the cues' sensors, or an empty string."""
        return ''.join([cue.get_fault() for cue in self._cues])

    def get_diagnostics(self) -> dict[str, str]:
        """Return all cues' key-value pairs for the diagnostics topic, in a new dictionary."""
        values: dict[str, str] = {}
        for cue in self._cues:
            values.update(cue.get_diagnostics())
        return values

    def _predict_visual_cues(
        self, tracked_frame: TrackedFrame, features: FeaturesByCue
    ) -> dict[str, CuePrediction]:
        """Run each visual cue on its entry of `features`, and return the predictions by cue name.

        The primary cue (mouth) runs first, and the later cues receive its per-track outputs. They
        receive None if it is disabled.
        """
        predictions = {}
        primary_outputs = None
        for cue in self._visual_cues:
            prediction = cue.predict(tracked_frame, features.get(cue.name, {}), primary_outputs)
            predictions[cue.name] = prediction
            if cue.name == PRIMARY_CUE_NAME:
                primary_outputs = prediction.outputs
        return predictions

    def _fuse_visual_cues(
        self, tracked_frame: TrackedFrame, predictions: Mapping[str, CuePrediction]
    ) -> tuple[dict[str, FusionFeatures], list[CueOutput]]:
        """Combine the visual cues' `predictions`, keyed by cue name, by logistic regression.

        Return the regression's input features by `person_id`, and the outputs with the fused speech
        logit in the order of `tracked_frame.tracks`.
        """
        features_by_person = {}
        fused_outputs = []
        for track_index, track in enumerate(tracked_frame.tracks):
            outputs = [predictions[cue.name].outputs[track_index] for cue in self._visual_cues]
            fusion_features = compute_fusion_features(self._visual_cues, outputs)
            fused_logit = compute_fused_logit(self._fusion_weights, fusion_features)
            features_by_person[track.person_id] = fusion_features
            fused_outputs.append(create_fused_output(outputs, fused_logit))
        return features_by_person, fused_outputs


def _apply_late_fusion(
    fused_outputs: list[CueOutput], late_outputs: Sequence[CueOutput]
) -> list[CueOutput]:
    """Replace each track's fused visual output with its late output, if that output has values.

    Both lists are in track order. `late_outputs`, from the late-fusion (voice) cue, is empty if
    that cue has no input.
    """
    if not late_outputs:
        return fused_outputs
    return [
        late_output if late_output.values else fused_output
        for fused_output, late_output in zip(fused_outputs, late_outputs, strict=True)
    ]


def _collect_evidence(
    predictions: Mapping[str, CuePrediction],
    visual_outputs: Sequence[CueOutput],
    final_outputs: Sequence[CueOutput],
) -> list[Evidence]:
    """Return each track's speech probability, reasons and condition for the state machine.

    `predictions` is keyed by cue name. `visual_outputs` and `final_outputs` are the fused outputs
    in track order, before and after the voice cue. A cue's reason says why it is unusable, and the
    condition (such as an occluded mouth) selects the decision thresholds.
    """
    evidence = []
    for track_index, final_output in enumerate(final_outputs):
        cue_reasons = {
            cue_name: prediction.outputs[track_index].reason
            for cue_name, prediction in predictions.items()
            if prediction.outputs
        }
        evidence.append(
            Evidence(
                probability=float(compute_sigmoid(final_output.values[FUSED_LOGIT])),
                cue_reasons=cue_reasons,
                abstention_reason=visual_outputs[track_index].abstention_reason,
                condition=select_condition(final_output.conditions),
            )
        )
    return evidence
