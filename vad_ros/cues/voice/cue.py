"""The voice cue: a late-fusion stage that revises each track's visual logit with audio."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vad_ros.core import MILLISECOND, Reason
from vad_ros.core.audio import Sound
from vad_ros.cues.base import (
    AUDIO_VISUAL,
    FUSED_LOGIT,
    Cue,
    CueContext,
    CueInput,
    CueOutput,
    CuePrediction,
)
from vad_ros.cues.voice.features import (
    EXTERNAL_VAD_FEATURES,
    AudioFault,
    AudioFeatureExtractor,
    AudioFeatures,
)
from vad_ros.cues.voice.late_fusion import fuse_audio
from vad_ros.cues.voice.network import (
    VOICE_NETWORK_FILENAME,
    VoiceNetwork,
    build_visual_inputs,
    has_face,
)
from vad_ros.tracking.snapshots import TrackedFrame, TrackSnapshot
from vad_ros.tracking.state_store import TrackStateStore
from vad_ros.utils.filesystem import get_data_directory

_EXTERNAL_SILENCE_LOGIT = -99.0  # An external VAD flag that reports silence is taken as certain.
_HIDDEN_STATE_TIMEOUT_NS = 1000 * MILLISECOND  # After a longer gap, the network starts from zero.

# During playback, audio above this speech probability is the robot's voice, which may be faint.
_ROBOT_VOICE_PROBABILITY = 0.2
_ROBOT_VOICE_HOLD_NS = 600 * MILLISECOND  # Bridges the pauses in the robot's speech.

# The values of the `audio` diagnostic when there is no `AudioFault` to report.
_SOUND_DIAGNOSTIC_VALUES = {
    Sound.UNKNOWN: 'unknown',
    Sound.SILENCE: 'silence',
    Sound.VOICE: 'voice',
    Sound.ROBOT: 'robot',
    Sound.PLAYBACK: 'playback',
    Sound.IGNORED: 'ignored',
}


@dataclass
class _VoiceState:
    """The voice network's newest output for one track."""

    hidden_state: np.ndarray | None = None
    logit: float = 0.0
    last_sample_stamp: int | None = None

    def get_hidden_state(self, stamp: int) -> np.ndarray | None:
        """Return the hidden state, or `None` if there is none or it has expired at `stamp`."""
        if self.last_sample_stamp is None:
            return None
        if stamp - self.last_sample_stamp > _HIDDEN_STATE_TIMEOUT_NS:
            return None
        return self.hidden_state


class VoiceCue(Cue[AudioFeatures]):
    """Uses an external voice activity flag if there is one, and otherwise the microphone.

    Without either, it has no outputs. The microphone is used only if `settings.cues` lists it.
    """

    name = 'voice'
    fusion_terms = ()
    filenames = (VOICE_NETWORK_FILENAME,)
    is_late_fusion = True

    def __init__(self, context: CueContext) -> None:
        self._network = VoiceNetwork(_get_network_path(context))
        self._extractor = AudioFeatureExtractor() if self.name in context.settings.cues else None
        self._states = TrackStateStore(_VoiceState)
        self._last_robot_voice_stamp = -math.inf
        # The state of the audio as of the newest frame on which head motion was sampled.
        self._last_sample_stamp = 0
        self._sound = Sound.UNKNOWN  # From the external VAD and robot speech flags.
        self._audio_features: AudioFeatures | None = None
        self._fault: AudioFault | None = None

    def extract_features(self, cue_input: CueInput) -> Mapping[TrackSnapshot, AudioFeatures]:
        """Queue the frame's audio, and on a sample frame update the audio state for `predict`.

        Audio features are computed on the same frames as the visual ones (`is_sample_frame`), and
        every track maps to the same features. The result is empty on other frames, or without
        usable audio. `cue_input.sound` is an enum: the state of the external VAD and robot speech
        flags. `PLAYBACK` becomes `ROBOT` if the microphone detects a voice, and else `UNKNOWN`.
        """
        tracked_frame = cue_input.tracked_frame
        stamp = tracked_frame.stamp
        if self._extractor is not None:
            if tracked_frame.is_first:
                self._extractor.reset()
            self._extractor.add_chunks(stamp, cue_input.audio)
        if not tracked_frame.is_sample_frame:
            return {}

        microphone_features = self._sample_microphone(stamp)
        self._last_sample_stamp = stamp
        if cue_input.sound is Sound.PLAYBACK:
            self._sound = self._classify_playback(stamp, microphone_features)
        else:
            self._sound = cue_input.sound
        self._audio_features = _select_audio_features(self._sound, microphone_features)
        if self._audio_features is None:
            return {}
        return dict.fromkeys(tracked_frame.tracks, self._audio_features)

    def predict(
        self,
        tracked_frame: TrackedFrame,
        features: Mapping[TrackSnapshot, AudioFeatures],
        primary_outputs: Sequence[CueOutput] | None,
    ) -> CuePrediction:
        """Revise each track's fused visual output, in `primary_outputs`, with the newest audio.

        Every track is `ROBOT_SPEAKING` while the robot's own voice is audible, and there are no
        outputs without usable audio. The network advances only if there are new `features`.
        """
        assert primary_outputs is not None
        self._states.prune(tracked_frame.tracks)
        if self._sound is Sound.ROBOT:
            return CuePrediction([CueOutput({}, Reason.ROBOT_SPEAKING) for _ in primary_outputs])
        audio_features = self._audio_features
        if audio_features is None:
            return CuePrediction([])

        states = [self._states.get_state(track) for track in tracked_frame.tracks]
        if features:
            self._run_network(tracked_frame.stamp, states, primary_outputs, audio_features)
        is_alone = len(primary_outputs) == 1
        outputs = [
            self._compute_track_output(state, visual_output, audio_features, is_alone=is_alone)
            for state, visual_output in zip(states, primary_outputs, strict=True)
        ]
        return CuePrediction(outputs, is_voice_active=_is_voice_active(audio_features))

    def reset(self) -> None:
        self._states.clear()

    def get_fault(self) -> str:
        """Return a message about the microphone's fault and its fix, or an empty string."""
        return '' if self._fault is None else self._fault.hint

    def get_diagnostics(self) -> dict[str, str]:
        """Return the `audio` diagnostic.

        Its value describes the external VAD and robot speech flags. If their state is
        `Sound.UNKNOWN`, it describes the microphone's voice activity or fault instead.
        """
        sound = self._sound
        if sound is Sound.UNKNOWN:
            if self._audio_features is not None:
                sound = Sound.VOICE if _is_voice_active(self._audio_features) else Sound.SILENCE
            elif self._fault is not None:
                return {'audio': self._fault.value}
        return {'audio': _SOUND_DIAGNOSTIC_VALUES[sound]}

    def _sample_microphone(self, stamp: int) -> AudioFeatures | None:
        """Consume the audio up to `stamp`, update `_fault`, and return the audio's features.

        The result is `None` if the microphone is disabled or faulty.
        """
        if self._extractor is None:
            return None
        features_or_fault = self._extractor.extract_features(stamp)
        if isinstance(features_or_fault, AudioFault):
            self._fault = features_or_fault
            return None
        self._fault = None
        return features_or_fault

    def _classify_playback(self, stamp: int, microphone_features: AudioFeatures | None) -> Sound:
        """Return whether the robot's voice is audible (`ROBOT`) or not (`UNKNOWN`) during playback.

        Any voice at the microphone counts as the robot's. The result stays `ROBOT` for
        `_ROBOT_VOICE_HOLD_NS` after the last voice. `microphone_features` is `None` without a
        usable microphone.
        """
        if microphone_features is None:
            return Sound.UNKNOWN
        if microphone_features.speech_probability > _ROBOT_VOICE_PROBABILITY:
            self._last_robot_voice_stamp = stamp
        if 0 <= stamp - self._last_robot_voice_stamp < _ROBOT_VOICE_HOLD_NS:
            return Sound.ROBOT
        return Sound.UNKNOWN

    def _run_network(
        self,
        stamp: int,
        states: Sequence[_VoiceState],
        visual_outputs: Sequence[CueOutput],
        audio_features: AudioFeatures,
    ) -> None:
        """Run one network step for the tracks that have a face, and update their `states` in place.

        `states` and `visual_outputs` have one element per track, in the same order.
        """
        track_indices = [index for index, output in enumerate(visual_outputs) if has_face(output)]
        if not track_indices:
            return
        batch_states = [states[index] for index in track_indices]
        network_outputs = self._network.run_step(
            build_visual_inputs(visual_outputs)[track_indices],
            audio_features,
            [state.get_hidden_state(stamp) for state in batch_states],
        )
        for state, (logit, hidden_state) in zip(batch_states, network_outputs, strict=True):
            state.logit = logit
            state.hidden_state = hidden_state
            state.last_sample_stamp = stamp

    def _compute_track_output(
        self,
        state: _VoiceState,
        visual_output: CueOutput,
        audio_features: AudioFeatures,
        *,
        is_alone: bool,
    ) -> CueOutput:
        """Return one track's audio-visual speech logit, or no values to keep the visual logit.

        The output's `reason` is `Reason.NONE` if the voice network ran for this track, even if the
        visual logit is kept. `state.logit` is that network's logit, and silence from an external
        VAD overrides it. `is_alone` says whether this is the only track.
        """
        if state.last_sample_stamp != self._last_sample_stamp:
            # The network did not run for this track on the newest audio features.
            if visual_output.reason is Reason.NONE:
                return CueOutput({}, Reason.STARTING)
            return CueOutput({}, visual_output.reason)

        logit: float | None
        if self._sound is Sound.SILENCE:
            logit = _EXTERNAL_SILENCE_LOGIT
        else:
            logit = fuse_audio(state.logit, visual_output, audio_features, is_alone=is_alone)
        if logit is None:
            return CueOutput({}, Reason.NONE)
        # The audio-visual condition selects the thresholds that suit this logit.
        return CueOutput({FUSED_LOGIT: logit}, Reason.NONE, conditions={AUDIO_VISUAL: 1.0})


def _get_network_path(context: CueContext) -> Path:
    """Return the path of the model's voice network, falling back to the default model's network.

    A model trained without audio has no voice network among the filenames in `manifest['sha256']`.
    """
    if VOICE_NETWORK_FILENAME in context.manifest['sha256']:
        return context.model_directory / VOICE_NETWORK_FILENAME
    return get_data_directory() / 'models' / 'default' / VOICE_NETWORK_FILENAME


def _select_audio_features(
    sound: Sound, microphone_features: AudioFeatures | None
) -> AudioFeatures | None:
    """Return constant features if `sound` is SILENCE or VOICE, the microphone's if UNKNOWN.

    The result is `None` if the robot speaks, the audio is ignored, or neither source is available.
    """
    if sound in (Sound.SILENCE, Sound.VOICE):
        return EXTERNAL_VAD_FEATURES[sound is Sound.VOICE]
    if sound is Sound.UNKNOWN:
        return microphone_features
    return None


def _is_voice_active(audio_features: AudioFeatures) -> bool:
    return audio_features.speech_probability > 0.5
