"""Generate augmented videos of each annotated face: one or more for each `SequenceType`."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from vad_ros.core import MILLISECOND, Box, Detection, Detections, Frame
from vad_ros.cues.mouth.features import extract_mouth_features
from vad_ros.recordings.labels.annotations import Annotations
from vad_ros.recordings.recording import RecordedFrame
from vad_ros.tracking.snapshots import MIN_SAMPLING_INTERVAL_NS
from vad_ros.training.feature_replay import FeatureFrame, FeatureRecorder
from vad_ros.training.labels import Labels
from vad_ros.training.mouth.camera_simulation import SimulatedCamera, generate_smooth_noise
from vad_ros.training.mouth.sequences import (
    ImageQuality,
    MouthSequence,
    SequenceType,
    build_mouth_sequences,
)
from vad_ros.training.occlusion_augmentation import SyntheticMask, SyntheticOccluder

_PERSON_ID = 'face'  # The id of the only person in an augmented video.
_MAX_FACE_HEIGHT_PX = 96  # Larger faces are downscaled.
_MIN_FACE_HEIGHT_PX = 8  # The `min_face` setting, low enough for the farthest simulated camera.
_CROP_MARGIN_FACE_HEIGHTS = 0.45
# Longer tracks are split, which bounds memory and gives each part its own simulated cameras.
_MAX_SEGMENT_FRAMES = 500

# A video's frame interval is the minimum, or else uniform up to the slow or the very slow limit.
_FULL_RATE_PROBABILITY = 0.6
_VERY_SLOW_RATE_PROBABILITY = 0.12
_MAX_SLOW_INTERVAL_NS = 110 * MILLISECOND
_MAX_VERY_SLOW_INTERVAL_NS = 200 * MILLISECOND

_DEGRADED_CAMERA_PROBABILITY = 0.3  # For the sequence types that do not imply a camera quality.
_ROTATED_FACE_PROBABILITY = 0.5  # Otherwise a misaligned box is shifted off the face.
_MAX_FRAME_COUNTS = {  # Videos of the other types are as long as their segment.
    SequenceType.FROZEN: 24,
    SequenceType.MASKED: 16,
    SequenceType.FACE_OCCLUDED: 6,
    SequenceType.MISALIGNED_BOX: 6,
}
_MIN_BACKGROUND_FRACTION_IN_IMAGE = 0.5
_BACKGROUND_SIDE_OFFSET_FACE_HEIGHTS = 1.1
_BACKGROUND_CROP_COUNT = 3 * _MAX_FRAME_COUNTS[SequenceType.MISALIGNED_BOX]


class AugmentedVideo(NamedTuple):
    """The recorded features of one face through one simulated camera."""

    sequence_type: SequenceType
    quality: ImageQuality
    labels: Labels
    feature_frames: list[FeatureFrame]

    def build_sequences(self) -> list[MouthSequence]:
        """Return the video's mouth features and labels, split wherever tracking was reset."""
        return build_mouth_sequences(
            self.feature_frames, self.labels, self.sequence_type, self.quality
        )


class _FaceCrop(NamedTuple):
    """A grayscale crop of one frame, and the face box in the crop's coordinates."""

    frame_index: int
    stamp: int
    pixels: np.ndarray
    face: Box


class _BoxMisalignment(NamedTuple):
    """Rotates the image if `quarter_turns` is not 0, and otherwise shifts the box."""

    quarter_turns: int
    offset_face_heights: np.ndarray

    def transform_detection(self, frame: Frame, face: Box) -> tuple[Frame, Box]:
        """Return `frame` and the `face` box, changed so that the box contains no upright face.

        This simulates a false detection. Both are rotated by `quarter_turns` or, if `quarter_turns`
        is 0, the box is shifted off the face.
        """
        if self.quarter_turns == 0:
            return frame, face.translate(*self.offset_face_heights * face.height)
        return frame.rotate_90(self.quarter_turns), face.rotate_90(self.quarter_turns, frame.bounds)


class _TrackSegment:
    """Consecutive frames of one person, stored as small crops of a fixed region around the face."""

    def __init__(
        self,
        faces_by_frame: Mapping[int, Box],
        person_labels: Mapping[int, bool],
        rng: np.random.Generator,
    ) -> None:
        """Choose one crop box and scale that cover the person's face in all of the frames.

        `faces_by_frame` has the face box and `person_labels` whether the person speaks, both by
        frame index.
        """
        self.last_frame_index = max(faces_by_frame)
        self._faces_by_frame = faces_by_frame
        self._speech_labels = {
            index: person_labels[index] for index in faces_by_frame if index in person_labels
        }
        self._rng = rng

        corners = np.array(list(faces_by_frame.values()))
        heights_px: np.ndarray = corners[:, 3] - corners[:, 1]
        median_height_px = float(np.median(heights_px))
        margin_px = _CROP_MARGIN_FACE_HEIGHTS * median_height_px
        top_left = corners.min(axis=0)[:2] - margin_px
        bottom_right = corners.max(axis=0)[2:] + margin_px
        self._crop_box = Box(*top_left, *bottom_right)
        self._crop_scale = min(1.0, _MAX_FACE_HEIGHT_PX / median_height_px)
        self._scaled_face_height_px = min(median_height_px, _MAX_FACE_HEIGHT_PX)
        self._face_crops: list[_FaceCrop] = []

        # Non-face samples (chest or background) from the first `_BACKGROUND_CROP_COUNT` frames.
        self._background_crops: list[_FaceCrop] = []
        self._background_dx_px = median_height_px * rng.uniform(-1.5, 1.5)
        self._background_dy_px = median_height_px * rng.uniform(1.2, 2.2)

    def add_frame(self, frame_index: int, frame: Frame) -> None:
        """Store a gray face crop, and a background crop (`_BACKGROUND_CROP_COUNT` at most)."""
        region = self._crop_box
        size = (round(region.width * self._crop_scale), round(region.height * self._crop_scale))
        face = self._faces_by_frame[frame_index].translate(-region.x1, -region.y1)
        face = face.scale(self._crop_scale, self._crop_scale)
        pixels = frame.crop_region(region, size, grayscale=True)
        self._face_crops.append(_FaceCrop(frame_index, frame.stamp, pixels, face))
        if len(self._background_crops) < _BACKGROUND_CROP_COUNT:
            background_box = self._select_background_box(frame.bounds)
            pixels = frame.crop_region(background_box, size, grayscale=True)
            self._background_crops.append(_FaceCrop(frame_index, frame.stamp, pixels, face))

    def generate_videos(self) -> list[AugmentedVideo]:
        """Return all augmented videos of the segment, once its frames have been added."""
        videos = [
            self._generate_video(sequence_type, self._face_crops)
            for sequence_type in self._list_sequence_types()
        ]
        videos.append(self._generate_video(SequenceType.MISALIGNED_BOX, self._background_crops))
        return videos

    def _select_background_box(self, image_bounds: Box) -> Box:
        """Return an image region to crop as a negative (non-face) training sample.

        It is the face's crop box, moved down by the segment's random offset. If less than
        `_MIN_BACKGROUND_FRACTION_IN_IMAGE` of the moved box is in the image, the crop box is
        instead moved sideways, in the offset's horizontal direction.
        """
        box_below = self._crop_box.translate(self._background_dx_px, self._background_dy_px)
        if box_below.intersection_over_minimum(image_bounds) >= _MIN_BACKGROUND_FRACTION_IN_IMAGE:
            return box_below
        # Dividing by the crop's scale converts the face height to image pixels.
        distance_px = (
            _BACKGROUND_SIDE_OFFSET_FACE_HEIGHTS * self._scaled_face_height_px / self._crop_scale
        )
        return self._crop_box.translate(math.copysign(distance_px, self._background_dx_px), 0)

    def _list_sequence_types(self) -> list[SequenceType]:
        """Return the augmentation of each video to generate. A repeated type gives several videos.

        The types that only change the camera or add a moving occluder need speech labels. Silent
        frames are scarce, so a segment gets 0 to 2 extra videos, in proportion to its silent
        fraction.
        """
        sequence_types = []
        if self._speech_labels:
            camera_types = [SequenceType.SIMULATED_CAMERA, SequenceType.DEGRADED]
            silent_fraction = list(self._speech_labels.values()).count(False) / len(
                self._faces_by_frame
            )
            extra_types = camera_types[: round(2 * silent_fraction)]
            sequence_types = [*camera_types, SequenceType.MOVING_OCCLUDER, *extra_types]
        return [
            *sequence_types,
            SequenceType.MASKED,
            SequenceType.MASKED,
            SequenceType.FROZEN,
            SequenceType.FACE_OCCLUDED,
            SequenceType.MISALIGNED_BOX,
        ]

    def _generate_video(
        self, sequence_type: SequenceType, source_crops: Sequence[_FaceCrop]
    ) -> AugmentedVideo:
        """Subsample `source_crops`, and apply the `sequence_type` augmentation and a random camera.

        Return the mouth features that tracking extracts from the result, with their labels.
        """
        rng = self._rng
        crops = _subsample_crops(source_crops, _MAX_FRAME_COUNTS.get(sequence_type), rng)
        # The frozen crop, mask and occluder are always sampled, but only some types apply them.
        frozen_crop = source_crops[int(rng.integers(len(source_crops)))]
        is_degraded = _sample_camera_degradation(sequence_type, rng)
        camera = SimulatedCamera(
            rng, len(crops), frozen_crop.pixels.shape, self._scaled_face_height_px, is_degraded
        )
        mask = SyntheticMask(rng, covers_whole_face=sequence_type is SequenceType.FACE_OCCLUDED)
        occluder = SyntheticOccluder(rng, generate_smooth_noise(rng, len(crops), 2))
        # Background crops contain no face, so their box needs no misalignment.
        is_misaligned = (
            sequence_type is SequenceType.MISALIGNED_BOX and source_crops is self._face_crops
        )
        misalignment = _sample_misalignment(rng, allow_rotation=is_misaligned)

        recorder = FeatureRecorder({'mouth': extract_mouth_features}, min_face=_MIN_FACE_HEIGHT_PX)
        for step_index, (frame_index, stamp, pixels, face) in enumerate(crops):
            if sequence_type is SequenceType.FROZEN:
                pixels = frozen_crop.pixels
                face = frozen_crop.face
            elif sequence_type in (SequenceType.MASKED, SequenceType.FACE_OCCLUDED):
                pixels = pixels.copy()
                mask.paint_face(pixels, face)
            elif sequence_type is SequenceType.MOVING_OCCLUDER:
                pixels = pixels.copy()
                occluder.paint_face(pixels, face, step_index)
            pixels, face = camera.render_frame(step_index, pixels, face)
            frame = Frame(stamp, pixels, 'mono8')
            if is_misaligned:
                frame, face = misalignment.transform_detection(frame, face)
            detections = Detections(stamp, [Detection(face, _PERSON_ID)])
            recorder.record_frame(RecordedFrame(frame_index, frame, detections))

        labels = {_PERSON_ID: self._get_speech_labels(sequence_type)}
        quality = camera.compute_quality()
        return AugmentedVideo(sequence_type, quality, labels, recorder.feature_frames)

    def _get_speech_labels(self, sequence_type: SequenceType) -> Mapping[int, bool]:
        """Return whether the person speaks, by frame index, in a video with this augmentation.

        A `FROZEN` video repeats one frame, so it is silent throughout. A video whose box misses the
        face, or whose face is fully covered, has no labels. Others keep the annotated labels.
        """
        if sequence_type is SequenceType.FROZEN:
            return dict.fromkeys(self._faces_by_frame, False)
        if sequence_type in (SequenceType.MISALIGNED_BOX, SequenceType.FACE_OCCLUDED):
            return {}
        return self._speech_labels


def _subsample_crops(
    crops: Sequence[_FaceCrop], max_frame_count: int | None, rng: np.random.Generator
) -> list[_FaceCrop]:
    """Return up to `max_frame_count` crops, at a random frame rate and from a random start.

    Where possible, `2 * max_frame_count` crops follow the start, because a lower rate skips crops.
    If `max_frame_count` is `None`, there is no limit, and the start is crop 0 or 1.
    """
    min_interval_ns = _sample_frame_interval(rng)
    reserved_count = 2 * (max_frame_count or len(crops))
    start_index = int(rng.integers(max(len(crops) - reserved_count, 2)))
    selected_crops = [crops[min(start_index, len(crops) - 1)]]
    for crop in crops:
        if crop.stamp - selected_crops[-1].stamp >= min_interval_ns:
            selected_crops.append(crop)
    return selected_crops[:max_frame_count]


def _sample_frame_interval(rng: np.random.Generator) -> float:
    """Return a random minimum time between an augmented video's frames, in nanoseconds."""
    quantile = rng.random()
    if quantile < _FULL_RATE_PROBABILITY:
        return MIN_SAMPLING_INTERVAL_NS
    if quantile > 1 - _VERY_SLOW_RATE_PROBABILITY:
        return rng.uniform(MIN_SAMPLING_INTERVAL_NS, _MAX_VERY_SLOW_INTERVAL_NS)
    return rng.uniform(MIN_SAMPLING_INTERVAL_NS, _MAX_SLOW_INTERVAL_NS)


def _sample_camera_degradation(sequence_type: SequenceType, rng: np.random.Generator) -> bool:
    """Return whether a video of `sequence_type` gets a low-quality camera."""
    if sequence_type is SequenceType.DEGRADED:
        return True
    if sequence_type is SequenceType.SIMULATED_CAMERA:
        return False
    return rng.random() < _DEGRADED_CAMERA_PROBABILITY


def _sample_misalignment(rng: np.random.Generator, *, allow_rotation: bool) -> _BoxMisalignment:
    """Return a random way to make a face box miss the upright face.

    It is 1 to 3 quarter turns, or a shift of 0.7 face heights on one axis and less on the other.
    """
    quarter_turns = 0
    if allow_rotation and rng.random() < _ROTATED_FACE_PROBABILITY:
        quarter_turns = int(rng.integers(1, 4))
    major_offset = rng.choice([-0.7, 0.7])
    minor_offset = rng.uniform(-0.6, 0.6)
    return _BoxMisalignment(quarter_turns, rng.permutation([major_offset, minor_offset]))


class FaceAugmenter:
    """Collects the crops of each track segment, and augments a segment once it is complete."""

    def __init__(self, annotations: Annotations, rng: np.random.Generator) -> None:
        """Split the annotated tracks into segments of consecutive frames, indexed by frame."""
        self._segments_by_frame = defaultdict[int, list[_TrackSegment]](list)
        for person_id, faces_by_frame in _split_tracks(annotations):
            segment = _TrackSegment(faces_by_frame, annotations.labels.get(person_id, {}), rng)
            for frame_index in faces_by_frame:
                self._segments_by_frame[frame_index].append(segment)
        self._open_segments: list[_TrackSegment] = []

    def add_frame(self, recorded_frame: RecordedFrame) -> list[AugmentedVideo]:
        """Store the frame's face crops, and return the augmented videos of segments that end on it.

        A segment is a run of consecutive frames of one person. Frames must be passed in order.
        """
        frame_index = recorded_frame.frame_index
        for segment in self._segments_by_frame.pop(frame_index, ()):
            segment.add_frame(frame_index, recorded_frame.frame)
            if segment not in self._open_segments:
                self._open_segments.append(segment)

        videos = []
        for segment in self._open_segments.copy():
            if segment.last_frame_index <= frame_index:
                self._open_segments.remove(segment)
                videos += segment.generate_videos()
        return videos


def _split_tracks(annotations: Annotations) -> Iterator[tuple[str, dict[int, Box]]]:
    """Yield the `person_id` and the faces by frame index of each run of consecutive frames.

    A run is also split after `_MAX_SEGMENT_FRAMES` frames.
    """
    runs_by_person = defaultdict[str, list[dict[int, Box]]](list)
    for frame_index, detections in sorted(annotations.boxes.items()):
        for detection in detections:
            runs = runs_by_person[detection.id]
            if not runs or frame_index - 1 not in runs[-1] or len(runs[-1]) == _MAX_SEGMENT_FRAMES:
                runs.append({})
            runs[-1][frame_index] = detection.box
    for person_id, runs in runs_by_person.items():
        for faces_by_frame in runs:
            yield person_id, faces_by_frame
