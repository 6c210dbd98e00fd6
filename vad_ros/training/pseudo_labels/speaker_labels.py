"""Combine voice activity with each person's smoothed speech logits into pseudo-labels."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from scipy.ndimage import gaussian_filter1d

from vad_ros.training.pseudo_labels.voice_activity import SILENCE, UNSURE, VOICE

_DETECTOR_LATENCY_S = 0.15
_SMOOTHING_SIGMA_S = 0.45
_MAX_ABSOLUTE_LOGIT = 5.0
_MIN_VALID_FRACTION = 0.15  # Of the decisions around a frame, for that frame to get a logit.

_MIN_SPEAKING_LOGIT = 0.5
_MAX_SILENT_LOGIT = -2.1
_MAX_SILENT_LOGIT_BESIDE_SPEAKER = -1.5
_MAX_SILENT_LOGIT_WITH_UNEXPLAINED_VOICE = -3.6
_OTHER_SPEAKER_LOGIT = 2.0  # Above this, another person is certainly speaking.
_NO_OTHER_SPEAKER_LOGIT = -1.0  # Below this, no other person can explain a voice.


def smooth_logits(
    frame_indices: Sequence[int], logits: Sequence[float], frame_count: int, frame_rate: float
) -> np.ndarray:
    """Return one person's latency-corrected, Gaussian-smoothed logit for each frame.

    `logits` has the speech logit at each of `frame_indices`, or NaN where no cue was usable. The
    result has shape (`frame_count`,). It is NaN where valid logits make up at most
    `_MIN_VALID_FRACTION` of the Gaussian window's logits, by weight.
    """
    latency_frames = round(_DETECTOR_LATENCY_S * frame_rate)
    corrected_indices = np.maximum(np.array(frame_indices, int) - latency_frames, 0)

    def sum_neighborhoods(values: np.ndarray) -> np.ndarray:
        """Return the Gaussian-weighted sum of the decisions' `values` around each frame."""
        sums = np.bincount(corrected_indices, values, frame_count).astype(float)
        return np.asarray(gaussian_filter1d(sums, _SMOOTHING_SIGMA_S * frame_rate, mode='constant'))

    clipped_logits = np.clip(logits, -_MAX_ABSOLUTE_LOGIT, _MAX_ABSOLUTE_LOGIT)
    logit_sums = sum_neighborhoods(np.nan_to_num(clipped_logits))
    valid_counts = sum_neighborhoods(np.where(np.isfinite(clipped_logits), 1.0, 0.0))
    decision_counts = sum_neighborhoods(np.ones(len(corrected_indices)))
    has_enough_valid = valid_counts > _MIN_VALID_FRACTION * decision_counts
    return np.asarray(logit_sums / np.where(has_enough_valid, valid_counts, np.nan))


def assign_speaker_labels(
    voice_activity: np.ndarray, logits_by_person: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Return `VOICE`, `SILENCE` or `UNSURE` for each person and frame.

    `voice_activity` has the same three values for the audio alone. Every array has one element per
    frame, and a speech logit is NaN where it is unknown.
    """
    largest, second_largest = _compute_two_largest_logits(
        logits_by_person.values(), len(voice_activity)
    )
    labels_by_person = {}
    for person_id, logits in logits_by_person.items():
        max_other_logits = np.where(logits == largest, second_largest, largest)
        labels_by_person[person_id] = _label_person(voice_activity, logits, max_other_logits)
    return labels_by_person


def _compute_two_largest_logits(
    per_person_logits: Iterable[np.ndarray], frame_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each frame's two largest logits, ignoring NaN. A missing one is -inf."""
    largest = np.full(frame_count, -np.inf)
    second_largest = np.full(frame_count, -np.inf)
    for logits in per_person_logits:
        second_largest = np.fmax(second_largest, np.minimum(largest, logits))
        largest = np.fmax(largest, logits)
    return largest, second_largest


def _label_person(
    voice_activity: np.ndarray, logits: np.ndarray, max_other_logits: np.ndarray
) -> np.ndarray:
    """Return `VOICE`, `SILENCE` or `UNSURE` for each frame of one person.

    `voice_activity` has the same three values for the audio alone. `logits` are the person's speech
    logits, and `max_other_logits` the largest of anyone else, or -inf where there is none.
    Lip motion without a voice is `SILENCE` for a person who is alone. In a group it is `UNSURE`,
    because the VAD easily misses a quiet voice among louder ones.
    """
    has_voice = voice_activity == VOICE
    is_speaking = has_voice & (logits > _MIN_SPEAKING_LOGIT)

    max_silent_logits = np.where(
        max_other_logits > _OTHER_SPEAKER_LOGIT, _MAX_SILENT_LOGIT_BESIDE_SPEAKER, _MAX_SILENT_LOGIT
    )
    is_voice_unexplained = has_voice & (max_other_logits < _NO_OTHER_SPEAKER_LOGIT)
    max_silent_logits[is_voice_unexplained] = _MAX_SILENT_LOGIT_WITH_UNEXPLAINED_VOICE
    is_visually_silent = logits < max_silent_logits
    has_lip_motion_in_group = (logits > 0) & np.isfinite(max_other_logits)
    is_audibly_silent = (voice_activity == SILENCE) & ~has_lip_motion_in_group

    is_silent = is_audibly_silent | is_visually_silent
    return np.select([is_speaking, is_silent], [VOICE, SILENCE], UNSURE).astype(np.int8)
