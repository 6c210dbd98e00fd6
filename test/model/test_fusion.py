from dataclasses import replace

import numpy as np
import pytest
from clips import add_still_photograph, collect_results, get_face_box, run_detector

from vad_ros import Detection, Detections, Reason
from vad_ros.cues.base import Cue, CueOutput, CuePrediction, FusionTerm
from vad_ros.cues.mouth.cue import MouthCue
from vad_ros.model import presets
from vad_ros.model.bundle import load_model
from vad_ros.model.fusion import WEIGHT_SIGNS


def test_default_model_weights_have_the_declared_signs():
    for name, weight in load_model().fusion_weights.items():
        assert WEIGHT_SIGNS[name] * weight >= 0, name
    assert WEIGHT_SIGNS['seen_mouth'] == 1
    assert WEIGHT_SIGNS['rival'] == -1
    assert WEIGHT_SIGNS['unmeasured'] == 0


def duplicate_speaker(recorded_frame):
    """Return the frame beside a copy of itself, with the people 'a' and 'b'."""
    frame = recorded_frame.frame
    face = get_face_box(recorded_frame)
    detections = [Detection(face, 'a'), Detection(face.translate(frame.bounds.width, 0), 'b')]
    return recorded_frame._replace(
        frame=replace(frame, pixels=np.hstack([frame.pixels, frame.pixels])),
        detections=Detections(frame.stamp, detections),
    )


def compute_competitor_margins(recorded_frames):
    """Return each person's `rival` fusion feature at the last decision."""
    results = collect_results(recorded_frames, cues='mouth')
    last_decision = [result for result in results if result.statuses][-1]
    return [features['rival'] for features in last_decision.fusion_features.values()]


def test_competitor_margin_applies_only_to_the_less_probable_speaker(talking_clip):
    speaker_margin, photograph_margin = compute_competitor_margins(
        add_still_photograph(talking_clip[:100])
    )
    assert speaker_margin == 0
    assert photograph_margin > 1
    equal_margins = compute_competitor_margins(map(duplicate_speaker, talking_clip[:100]))
    assert equal_margins == pytest.approx([0, 0], abs=0.3)


class BrightnessCue(Cue):
    name = 'light'
    fusion_terms = (FusionTerm('light', 1),)
    filenames = ()

    def __init__(self, context):
        pass

    def extract_features(self, cue_input):
        tracked_frame = cue_input.tracked_frame
        if not tracked_frame.is_sample_frame:
            return {}
        return dict.fromkeys(tracked_frame.tracks, tracked_frame.frame.pixels.mean())

    def predict(self, tracked_frame, features, primary_outputs):
        return CuePrediction(
            [CueOutput({'light': features[track]}, Reason.NONE) for track in tracked_frame.tracks]
        )

    def reset(self):
        pass


class BrightnessPreset(presets.Preset):
    def __init__(self, model, settings):
        super().__init__(model, settings)
        self.cue_types = [MouthCue, BrightnessCue]
        self.fusion_weights = {'light': -0.01}


def test_new_cue_needs_only_the_cue_interface(talking_clip, monkeypatch):
    monkeypatch.setitem(presets.PRESETS, 'default', BrightnessPreset)
    frame_index, status = run_detector(talking_clip[:20])[-1]
    brightness = talking_clip[frame_index].frame.pixels.mean()
    assert status.cues == ('light', 'mouth')
    assert status.probability == pytest.approx(1 / (1 + np.exp(brightness / 100)))
