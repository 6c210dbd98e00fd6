"""Support for scoring each training clip with the mouth network whose fold held it out."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from vad_ros.benchmarks.video_perturbations import get_detections
from vad_ros.core import Box, Frame
from vad_ros.cues.mouth.network import MouthNetworkConfig
from vad_ros.evaluation.blocks import BLOCK_FRAMES
from vad_ros.faces.detectors import FaceDetector, load_face_detector
from vad_ros.model.bundle import ModelBundle, save_model
from vad_ros.recordings.corpus import Clip
from vad_ros.recordings.recording import read_annotated_frames
from vad_ros.training.config import TrainingConfig, select_training_clips
from vad_ros.training.cross_validation import FOLD_COUNT, assign_folds

_PROFILE_YAW_RATIO = 0.2  # Above this magnitude, a face counts as a profile.
_FACE_DETECTOR_INPUT_PX = 96
_MIN_FACE_SCORE = 0.6


@contextmanager
def export_fold_models(model: ModelBundle, corpus: Sequence[Clip]) -> Iterator[dict[Clip, str]]:
    """Yield a mapping from each training clip to a temporary model directory.

    That model is `model` with the mouth network of the cross-validation fold that held the clip
    out. The mapping is empty if `model` was fine-tuned or trained on a different corpus, since the
    folds cannot be reconstructed then.
    """
    training_record = model.manifest['training']
    config = TrainingConfig(held_out_groups=tuple(training_record['held_out']))
    clips, labeled_seconds = select_training_clips(corpus, config, min_group_count=0)
    # Equal labeled durations identify the corpus as the one that the model was trained on.
    if labeled_seconds != training_record['seconds'] or 'fine_tuning' in model.manifest:
        yield {}
        return
    from vad_ros.training.mouth.ensemble import MouthEnsemble  # Imports torch.

    network_config = MouthNetworkConfig.from_manifest(model.manifest)
    ensemble = MouthEnsemble.from_directory(model.directory, network_config)
    model_files = model.read_files()
    with tempfile.TemporaryDirectory() as temporary_directory:
        fold_directories = [Path(temporary_directory, str(fold)) for fold in range(FOLD_COUNT)]
        for fold, fold_directory in enumerate(fold_directories):
            save_model(fold_directory, model_files | ensemble.export_files(fold), model.manifest)
        clip_folds = zip(clips, assign_folds(clips), strict=True)
        yield {clip: str(fold_directories[fold]) for clip, fold in clip_folds}


def find_profile_blocks(clip: Clip) -> set[tuple[str, int]]:
    """Return each `(person_id, block_index)` at which that person's face is seen from the side.

    Evaluation splits `clip` into blocks of `BLOCK_FRAMES` (10) consecutive frames, numbered from 0.
    Only the middle frame of each block is tested, by estimating the head yaw at each annotated face
    box.
    """
    face_detector = load_face_detector()
    side_view_blocks = set()
    for recorded_frame in read_annotated_frames(clip.open_recording(), clip.read_annotations()):
        block_index, index_in_block = divmod(recorded_frame.frame_index, BLOCK_FRAMES)
        if index_in_block != BLOCK_FRAMES // 2:
            continue
        for annotated_face in get_detections(recorded_frame):
            if _is_side_view(face_detector, recorded_frame.frame, annotated_face.box):
                side_view_blocks.add((annotated_face.id, block_index))
    return side_view_blocks


def _is_side_view(face_detector: FaceDetector, frame: Frame, face_box: Box) -> bool:
    """Return whether a face detected around `face_box` is seen from the side.

    The search region is a square, twice as high as `face_box`. A face's `yaw_ratio` is the nose's
    horizontal offset from the eyes and mouth, in face widths.
    """
    region = Box.from_center(face_box.x, face_box.y, 2 * face_box.height, 2 * face_box.height)
    faces = face_detector.detect_faces(frame, region, _FACE_DETECTOR_INPUT_PX, _MIN_FACE_SCORE)
    return any(abs(face.yaw_ratio) > _PROFILE_YAW_RATIO for face in faces)
