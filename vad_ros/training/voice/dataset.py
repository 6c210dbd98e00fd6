"""Build the voice network's examples: out-of-fold visual outputs, with several audio variants."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from vad_ros.core import MILLISECOND, SECOND, Settings
from vad_ros.core.audio import Audio
from vad_ros.cues.voice.features import (
    EXTERNAL_VAD_FEATURES,
    AudioFault,
    AudioFeatureExtractor,
    AudioFeatures,
)
from vad_ros.cues.voice.network import build_audio_inputs, build_visual_inputs, has_face
from vad_ros.cues.voice.silero import SAMPLE_RATE_HZ
from vad_ros.detector import SpeakingDetector
from vad_ros.training.feature_replay import FeatureFrame, create_replay_detector, replay_features
from vad_ros.training.labels import Labels, get_label
from vad_ros.training.voice.augmentation import simulate_room
from vad_ros.training.voice.scenes import (
    GUEST_ID_SUFFIX,
    AudioVisualClip,
    Participant,
    SceneType,
    generate_scenes,
)


class AudioVariant(Enum):
    """How a clip's audio is augmented."""

    RECORDED = auto()
    ROOM = auto()  # A simulated room and microphone.
    OFFSCREEN_VOICE = auto()  # The same, with a voice from another clip.
    EXTERNAL_VAD = auto()  # Either of those, reduced to an external voice activity flag.


AUDIO_VARIANTS = (
    AudioVariant.RECORDED,
    AudioVariant.ROOM,
    AudioVariant.ROOM,
    AudioVariant.OFFSCREEN_VOICE,
    AudioVariant.OFFSCREEN_VOICE,
    AudioVariant.EXTERNAL_VAD,
)

_MIN_EXAMPLE_STEPS = 6
_MAX_GUEST_COUNT = 2
_MIN_VOICE_DONOR_SPEAKING_FRACTION = 0.5  # For a clip's audio to serve as an offscreen voice.
_AUDIO_OFFSET_PROBABILITY = 0.5
_MAX_AUDIO_OFFSET_NS = 250 * MILLISECOND
_EXTERNAL_VAD_OFFSCREEN_VOICE_PROBABILITY = 0.4
_EXTERNAL_VAD_THRESHOLD = 0.5
_MAX_EXTERNAL_VAD_HANGOVER_S = 0.6


class VoiceExample(NamedTuple):
    """Consecutive steps of one person in one scene. A step is a sample frame.

    `labels` has shape (steps,), and `visual_inputs` (steps, len(VISUAL_INPUTS)). `audio_inputs` has
    shape (steps, len(AUDIO_VARIANTS), features), and is NaN where the audio has a fault.
    """

    source: str
    scene_type: SceneType
    labels: np.ndarray
    visual_inputs: np.ndarray
    audio_inputs: np.ndarray


class _Step(NamedTuple):
    """One row of a `VoiceExample`."""

    label: int
    visual_inputs: np.ndarray
    audio_inputs: np.ndarray


def build_voice_examples(
    model_directory: str, clips: Sequence[AudioVisualClip], seed: int
) -> list[VoiceExample]:
    """Return the voice network's training sequences: visual outputs, audio inputs and labels.

    Each clip gives several scenes, in which people are removed, masked, or added from other clips
    (guests). The model computes the visual outputs, and must not have been trained on `clips`.
    """
    rng = np.random.default_rng(seed)
    extractor = AudioFeatureExtractor()
    voice_donors = [
        clip
        for clip in clips
        if _compute_max_speaking_fraction(clip.labels) > _MIN_VOICE_DONOR_SPEAKING_FRACTION
    ]
    listeners = _find_listeners(clips)

    examples = []
    settings = Settings(model=model_directory, box_kind='face', device='cpu')
    with create_replay_detector(settings) as detector:
        for clip in clips:
            other_voices = [donor.audio.samples for donor in voice_donors if donor is not clip]
            audio_inputs = _extract_audio_inputs(
                extractor, clip, other_voices or [clip.audio.samples], rng
            )
            guest_indices = rng.permutation(len(listeners))[:_MAX_GUEST_COUNT]
            guests = [listeners[index] for index in guest_indices]
            for scene_type, feature_frames in generate_scenes(clip, guests, rng):
                for steps in _replay_scene(detector, feature_frames, clip.labels, audio_inputs):
                    columns = map(np.array, zip(*steps, strict=True))
                    examples.append(VoiceExample(clip.source, scene_type, *columns))
    return examples


def _compute_max_speaking_fraction(labels: Labels) -> float:
    """Return the maximum over people of speaking frames / labeled frames, or 0 without labels."""
    fractions = [
        list(person_labels.values()).count(True) / len(person_labels)
        for person_labels in labels.values()
        if person_labels
    ]
    return max(fractions, default=0)


def _find_listeners(clips: Iterable[AudioVisualClip]) -> list[Participant]:
    """Return the people who are labeled silent throughout a clip in which someone else speaks."""
    listeners = []
    for clip in clips:
        if _compute_max_speaking_fraction(clip.labels) == 0:
            continue
        for person_id, person_labels in clip.labels.items():
            if person_labels and not any(person_labels.values()):
                listeners.append(Participant(clip, person_id))
    return listeners


def _extract_audio_inputs(
    extractor: AudioFeatureExtractor,
    clip: AudioVisualClip,
    other_voices: Sequence[np.ndarray],
    rng: np.random.Generator,
) -> dict[int, np.ndarray]:
    """Return the audio inputs, of shape (len(`AUDIO_VARIANTS`), features), by frame stamp.

    Only sample frames, on which head motion is sampled, are included. `other_voices` are waveforms
    to mix in as offscreen speech. `extractor` is reset for each variant.
    """
    stamps = [frame.stamp for frame in clip.original_frames if frame.is_sample_frame]
    inputs_by_variant = []
    for variant in AUDIO_VARIANTS:
        audio = _augment_audio(clip.audio, variant, other_voices, rng)
        extractor.reset()
        extractor.add_chunks(audio.stamp, [audio])
        features = [extractor.extract_features(stamp) for stamp in stamps]
        if variant is AudioVariant.EXTERNAL_VAD:
            features = _simulate_external_vad(stamps, features, rng)
        inputs_by_variant.append(_stack_audio_inputs(features))
    return dict(zip(stamps, np.stack(inputs_by_variant, axis=1), strict=True))


def _augment_audio(
    audio: Audio,
    variant: AudioVariant,
    other_voices: Sequence[np.ndarray],
    rng: np.random.Generator,
) -> Audio:
    """Return `audio` with simulated room acoustics, or unchanged if `variant` is `RECORDED`.

    The stamp may get a random offset, to simulate an audio-video synchronization error.
    `OFFSCREEN_VOICE` mixes in one of `other_voices`, and `EXTERNAL_VAD` does so at random.
    """
    if variant is AudioVariant.RECORDED:
        return audio
    add_offscreen_voice = variant is AudioVariant.OFFSCREEN_VOICE
    if variant is AudioVariant.EXTERNAL_VAD:
        add_offscreen_voice = rng.random() < _EXTERNAL_VAD_OFFSCREEN_VOICE_PROBABILITY
    offset_ns = round(rng.uniform(-_MAX_AUDIO_OFFSET_NS, _MAX_AUDIO_OFFSET_NS))
    if rng.random() >= _AUDIO_OFFSET_PROBABILITY:
        offset_ns = 0
    samples = simulate_room(
        audio.samples, rng, other_voices, add_offscreen_voice=add_offscreen_voice
    )
    return Audio(audio.stamp + offset_ns, samples, SAMPLE_RATE_HZ)


def _simulate_external_vad(
    stamps: Sequence[int],
    features: Sequence[AudioFeatures | AudioFault],
    rng: np.random.Generator,
) -> list[AudioFeatures | AudioFault]:
    """Return the features that an external VAD's on/off flag would give at each of `stamps`.

    The flag is set where `features` indicate speech, and for a random hangover time afterwards.
    """
    speech_stamps = [
        stamp
        for stamp, step_features in zip(stamps, features, strict=True)
        if isinstance(step_features, AudioFeatures)
        and step_features.speech_probability > _EXTERNAL_VAD_THRESHOLD
    ]
    # Find the newest speech stamp up to each stamp, which is -inf before the first speech.
    speech_counts = np.searchsorted(speech_stamps, stamps, 'right')
    last_speech_stamps = np.array([-np.inf, *speech_stamps])[speech_counts]
    hangover_ns = rng.uniform(0, _MAX_EXTERNAL_VAD_HANGOVER_S) * SECOND
    flags = np.array(stamps) - last_speech_stamps <= hangover_ns
    return [EXTERNAL_VAD_FEATURES[bool(flag)] for flag in flags]


def _stack_audio_inputs(features: Iterable[AudioFeatures | AudioFault]) -> np.ndarray:
    """Return the network's audio inputs, of shape (steps, features), with NaN for each fault."""
    fault_inputs = np.full_like(build_audio_inputs(EXTERNAL_VAD_FEATURES[True]), np.nan)
    rows = []
    for step_features in features:
        if isinstance(step_features, AudioFeatures):
            rows.append(build_audio_inputs(step_features))
        else:
            rows.append(fault_inputs)
    return np.array(rows)


def _replay_scene(
    detector: SpeakingDetector,
    feature_frames: Sequence[FeatureFrame],
    labels: Labels,
    audio_inputs_by_stamp: Mapping[int, np.ndarray],
) -> list[list[_Step]]:
    """Run the detector, and return the steps of each track with at least `_MIN_EXAMPLE_STEPS`.

    There is a step for each sample frame (one on which head motion is sampled) with a usable face.
    A guest is a listener who was added from another clip, and is always labeled silent (0).
    """
    steps_by_track = defaultdict[tuple[str, int], list[_Step]](list)
    for frame, result in replay_features(detector, feature_frames):
        audio_inputs = audio_inputs_by_stamp.get(frame.stamp)
        if not frame.is_sample_frame or not frame.tracks or audio_inputs is None:
            continue
        for track, visual_output, visual_inputs in zip(
            frame.tracks.values(),
            result.visual_outputs,
            build_visual_inputs(result.visual_outputs),
            strict=True,
        ):
            if not has_face(visual_output):
                continue
            is_guest = track.person_id.endswith(GUEST_ID_SUFFIX)
            label = 0 if is_guest else get_label(labels, track.person_id, frame.frame_index)
            step = _Step(label, visual_inputs, audio_inputs)
            steps_by_track[track.person_id, track.state_start_stamp].append(step)
    return [steps for steps in steps_by_track.values() if len(steps) >= _MIN_EXAMPLE_STEPS]
