"""The rules that decide when the voice network's logit replaces a track's fused visual logit."""

from vad_ros.core import Reason
from vad_ros.cues.base import FUSED_LOGIT, PARTLY_OCCLUDED, CueOutput
from vad_ros.cues.voice.features import AudioFeatures
from vad_ros.cues.voice.network import compute_occlusion_probability

_MAX_QUIET_PROBABILITY = 0.3  # Up to this speech probability, the audio contains no voice.
_STILL_VISUAL_LOGIT = -0.6  # Below this fused visual logit, the lips count as still.

# The voice network's logit overrules a visible mouth above these thresholds...
_SPEECH_LOGIT_WITH_OTHERS = 1.4
_SPEECH_LOGIT_ALONE = 3.0
_SPEECH_LOGIT_PARTLY_OCCLUDED = 1.2
# ...and below this one if the audio is quiet.
_SILENCE_LOGIT = -2.0

_UNDECIDED_LOGIT = -1.4  # A lower bound on the logit that avoids a confident SILENT.
_OTHERS_LOGIT_PENALTY = 0.6  # Subtracted from an occluded mouth's speech logit if not alone.


def fuse_audio(
    voice_logit: float, visual_output: CueOutput, audio_features: AudioFeatures, *, is_alone: bool
) -> float | None:
    """Return the logit that replaces the fused visual logit, or `None` to keep the visual one.

    `voice_logit` is the voice network's output for the track. `is_alone` says whether it is the
    only track in the frame.
    """
    is_quiet = audio_features.speech_probability <= _MAX_QUIET_PROBABILITY
    if visual_output.reason is Reason.NONE and compute_occlusion_probability(visual_output) < 0.5:
        return _fuse_visible_mouth(voice_logit, visual_output, is_quiet=is_quiet, is_alone=is_alone)
    return _fuse_occluded_mouth(voice_logit, is_quiet=is_quiet, is_alone=is_alone)


def _fuse_visible_mouth(
    voice_logit: float, visual_output: CueOutput, *, is_quiet: bool, is_alone: bool
) -> float | None:
    """Return the speech logit of a track with a visible mouth, or `None` to keep the visual logit.

    `voice_logit` is the audio-visual network's speech logit for the track. `is_quiet` means that
    the audio contains no voice, and `is_alone` that there is no other track.
    """
    if is_alone and is_quiet:
        return min(voice_logit, 0.0)  # Without a voice, lip motion is not speech.

    speech_threshold = _SPEECH_LOGIT_ALONE if is_alone else _SPEECH_LOGIT_WITH_OTHERS
    if voice_logit > speech_threshold:
        return voice_logit
    if is_quiet and voice_logit < _SILENCE_LOGIT:
        return voice_logit

    are_lips_still = visual_output.values[FUSED_LOGIT] < _STILL_VISUAL_LOGIT
    if visual_output.conditions.get(PARTLY_OCCLUDED, 0.0) > 0.5:
        # A hand or object may hide lip motion, so still lips are weak evidence of silence.
        occluded_threshold = _SILENCE_LOGIT if are_lips_still else _SPEECH_LOGIT_PARTLY_OCCLUDED
        if voice_logit > occluded_threshold:
            return voice_logit

    # Lip motion that does not match the voice may be a smile at an off-screen speaker.
    if is_alone and voice_logit < 0 and not are_lips_still:
        return max(voice_logit, _UNDECIDED_LOGIT)
    return None


def _fuse_occluded_mouth(voice_logit: float, *, is_quiet: bool, is_alone: bool) -> float:
    """Return the speech logit of a track whose mouth is not observed.

    This is `voice_logit`, from the audio-visual network, made less confident where the voice may be
    attributed wrongly. `is_quiet` means that the audio contains no voice, and `is_alone` that there
    is no other track.
    """
    if not is_alone:
        # The voice may belong to another track whose lip motion was misclassified. The penalty
        # lowers a positive logit to 0 at most, and leaves a negative one unchanged.
        return max(voice_logit - _OTHERS_LOGIT_PENALTY, min(voice_logit, 0.0))
    if is_quiet:
        return voice_logit
    # The voice may be this track's, so the lower bound avoids a confident SILENT.
    return max(voice_logit, _UNDECIDED_LOGIT)
