"""The cases of the visual accuracy table: a perturbation and the settings for each row."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from vad_ros.benchmarks import video_corruptions as corruptions
from vad_ros.benchmarks import video_perturbations as perturbations
from vad_ros.recordings.recording import RecordedFrame

CLEAR_CASE_NAME = 'Clear'
FACE_BOXES_CASE_NAME = 'Face boxes'

_FACE_BOX_SETTINGS = {'box_kind': 'face'}
_DUSK_BRIGHTNESS = 0.15


class AccuracyCase(NamedTuple):
    """A perturbation of labeled frames, and the settings to evaluate it with.

    `is_silent` means that the perturbation removes all speech, so that every label becomes false.
    """

    perturbation: perturbations.Perturbation = iter
    setting_overrides: Mapping[str, Any] = {}
    is_silent: bool = False


def _dim_and_compress(recording: Iterable[RecordedFrame]) -> Iterator[RecordedFrame]:
    return corruptions.compress_h264(corruptions.dim_lighting(recording, _DUSK_BRIGHTNESS))


def _shrink_and_compress(recording: Iterable[RecordedFrame]) -> Iterator[RecordedFrame]:
    return corruptions.compress_h264(corruptions.shrink_faces(recording, face_height_px=17))


ACCURACY_CASES = {
    CLEAR_CASE_NAME: AccuracyCase(perturbations.convert_to_person_boxes),
    'Camera sideways': AccuracyCase(partial(corruptions.rotate_camera, quarter_turns=1)),
    'Camera upside down': AccuracyCase(partial(corruptions.rotate_camera, quarter_turns=2)),
    '10 bits in 16': AccuracyCase(corruptions.encode_as_10_bit),
    'Shaken and blurred': AccuracyCase(corruptions.shake_camera),
    'Heads tilted by 40 degrees': AccuracyCase(corruptions.tilt_heads),
    '17 px faces': AccuracyCase(partial(corruptions.shrink_faces, face_height_px=17)),
    '12 px faces': AccuracyCase(partial(corruptions.shrink_faces, face_height_px=12)),
    'Detections at 3 Hz, one in four missed': AccuracyCase(corruptions.drop_detections),
    'Everyone masked': AccuracyCase(corruptions.add_face_masks),
    'Dim': AccuracyCase(corruptions.dim_lighting),
    'Dusk, in H.264': AccuracyCase(_dim_and_compress),
    '17 px faces, in H.264': AccuracyCase(_shrink_and_compress),
    'Heads out of the picture': AccuracyCase(corruptions.crop_out_heads),
    'Backs turned': AccuracyCase(corruptions.cover_faces_with_hair),
    'Frozen after a second': AccuracyCase(corruptions.freeze_stream),
    '5 fps': AccuracyCase(corruptions.reduce_frame_rate),
    'Two cameras on one topic': AccuracyCase(corruptions.interleave_mirrored_frames),
    'No person in the box': AccuracyCase(corruptions.replace_people_with_cloth, is_silent=True),
    'Body cue alone': AccuracyCase(perturbations.convert_to_person_boxes, {'cues': ('body',)}),
    'Mouth cue alone': AccuracyCase(perturbations.convert_to_person_boxes, {'cues': ('mouth',)}),
    'Built-in face finder': AccuracyCase(
        partial(perturbations.replace_detections, detections_by_frame={}), {'detector': 'builtin'}
    ),
    FACE_BOXES_CASE_NAME: AccuracyCase(setting_overrides=_FACE_BOX_SETTINGS),
    'Face boxes, panning and shaking': AccuracyCase(perturbations.pan_camera, _FACE_BOX_SETTINGS),
    'Face boxes, half the frame rate': AccuracyCase(
        perturbations.halve_frame_rate, _FACE_BOX_SETTINGS
    ),
    'Face boxes, half the resolution': AccuracyCase(
        partial(perturbations.resize_frames, scale=0.5), _FACE_BOX_SETTINGS
    ),
    'Face boxes, a quarter of the resolution': AccuracyCase(
        partial(perturbations.resize_frames, scale=0.25), _FACE_BOX_SETTINGS
    ),
    'Face boxes, noise, flicker and jitter': AccuracyCase(
        perturbations.add_sensor_noise, _FACE_BOX_SETTINGS
    ),
    'Face boxes, lower face covered': AccuracyCase(perturbations.cover_mouths, _FACE_BOX_SETTINGS),
    'Face boxes, covered, with adapt': AccuracyCase(
        perturbations.cover_mouths, {**_FACE_BOX_SETTINGS, 'adapt': True}
    ),
    'Face boxes, a photograph': AccuracyCase(
        perturbations.simulate_photograph, _FACE_BOX_SETTINGS, is_silent=True
    ),
}
"""Each case by its row name, in the order of the table."""
