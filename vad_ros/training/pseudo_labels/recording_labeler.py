"""Write the face tracks, interval sheet and review video of a pseudo-labeled recording."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from vad_ros.core import InputError, Status
from vad_ros.core.math import compute_logit
from vad_ros.detector import SpeakingDetector
from vad_ros.drawing.overlay import compute_canvas_size, draw_labeled_detections
from vad_ros.evaluation.detection_source import DetectionSource
from vad_ros.evaluation.replay import InputStatistics
from vad_ros.evaluation.timing import find_segments
from vad_ros.evaluation.track_matching import (
    fill_detection_gaps,
    get_detection_frames,
    get_face_detections,
)
from vad_ros.recordings.audio_reader import (
    read_audio,
    read_available_audio,
    read_robot_speech_intervals,
)
from vad_ros.recordings.corpus import INTERVALS_SUFFIX
from vad_ros.recordings.labels.annotations import Annotations, write_annotations
from vad_ros.recordings.labels.intervals import Interval, write_interval_sheet
from vad_ros.recordings.results import Decision
from vad_ros.recordings.video_writer import AUDIO_SAMPLE_RATE_HZ, open_video_writer
from vad_ros.training.pseudo_labels.speaker_labels import assign_speaker_labels, smooth_logits
from vad_ros.training.pseudo_labels.voice_activity import (
    SILENCE,
    UNSURE,
    VOICE,
    detect_voice_activity,
)
from vad_ros.utils.process import prefetch_items

MODEL_LABELED_MARKER = 'model-labelled'

_ROBOT_ECHO_MARGIN_S = 0.3  # Frames this close to the robot's own speech are left unlabeled.
_SHEET_VALUES = {SILENCE: False, VOICE: True, UNSURE: None}
_VOICE_ACTIVITY_CAPTIONS = {SILENCE: 'silence', VOICE: 'VOICE', UNSURE: 'unsure'}
_SUMMARY_COLUMNS = {VOICE: 'Speaking, s', SILENCE: 'Silent, s', UNSURE: 'Unlabelled, s'}


def label_recording(source: DetectionSource, output_stem: Path) -> dict[str, float]:
    """Pseudo-label who speaks, and write the results to `output_stem` with suffixes added.

    The files are the face tracks, an editable sheet of labeled time intervals and, if several
    people are ever in view together, a review video. Return a summary by column title: the person
    count and each label's person-seconds.
    """
    recording = source.recording
    times_s = recording.get_frame_times_s()
    robot_speech = read_robot_speech_intervals(
        recording, source.options.audio.robot_speaking_source
    )
    audio_chunks = read_audio(recording, source.options)
    voice_activity = detect_voice_activity(audio_chunks, times_s, recording.origin_stamp)
    if (voice_activity == UNSURE).all():
        raise InputError(f'the audio of {recording.path} overlaps no frame, or is all muted')

    face_annotations, decisions = _run_detector(source)
    detection_frames = get_detection_frames(face_annotations, len(times_s))
    visible_frames = fill_detection_gaps(detection_frames, recording.frame_rate)
    if not visible_frames:
        raise InputError(f'no person was detected in {recording.path}')
    logits = _compute_frame_logits(decisions, visible_frames, len(times_s), recording.frame_rate)
    labels = assign_speaker_labels(voice_activity, logits)
    # The robot's own voice must not be attributed to a person.
    for start_s, end_s, _ in robot_speech:
        span_s = (start_s - _ROBOT_ECHO_MARGIN_S, end_s + _ROBOT_ECHO_MARGIN_S)
        start_index, stop_index = np.searchsorted(times_s, span_s)
        for frame_labels in (voice_activity, *labels.values()):
            frame_labels[start_index:stop_index] = UNSURE

    frame_period_s = 1 / recording.frame_rate
    sheet, frame_counts = _build_label_intervals(labels, visible_frames, times_s, frame_period_s)
    write_annotations(Path(f'{output_stem}.csv'), face_annotations)
    write_interval_sheet(Path(f'{output_stem}{INTERVALS_SUFFIX}'), sheet, MODEL_LABELED_MARKER)
    if any(len(faces) > 1 for faces in face_annotations.boxes.values()):
        _write_review_video(
            Path(f'{output_stem}.ids.mp4'), source, face_annotations, voice_activity, labels
        )

    summary: dict[str, float] = {'People': len(sheet)}
    for label, column_title in _SUMMARY_COLUMNS.items():
        summary[column_title] = frame_counts[label] * frame_period_s
    return summary


def _run_detector(source: DetectionSource) -> tuple[Annotations, list[Decision]]:
    """Run the detector with the voice cue, and return each frame's faces and every decision.

    The voice cue stays enabled in `source.settings` afterwards.
    """
    source.settings = source.settings.enable_voice_cue()
    face_annotations = Annotations()
    decisions = []
    statistics = InputStatistics()
    newest_frame = None
    with SpeakingDetector(replace(source.settings, device='cpu')) as detector:
        for recorded_frame in source.read_frames(include_audio_and_depth=True):
            stamp = recorded_frame.frame.stamp
            result = detector.process_input(recorded_frame.to_sensor_input())
            statistics.add_result(result)
            # A frame that is rejected for a repeated stamp gets the faces of the frame before it.
            newest_frame = result.tracked_frame or newest_frame
            if newest_frame is not None and newest_frame.stamp == stamp:
                face_annotations.boxes[recorded_frame.frame_index] = get_face_detections(
                    newest_frame
                )
            for status in result.statuses or ():
                if status.stamp == stamp:
                    decisions.append(Decision(recorded_frame.frame_index, status))
    source.check_inputs(statistics.counters, statistics.detection_skew_s)
    return face_annotations, decisions


def _compute_frame_logits(
    decisions: Iterable[Decision], person_ids: Iterable[str], frame_count: int, frame_rate: float
) -> dict[str, np.ndarray]:
    """Return each person's smoothed speech logits, of shape (`frame_count`,), NaN if unknown."""
    frame_indices = defaultdict(list)
    logits = defaultdict(list)
    for frame_index, status in decisions:
        frame_indices[status.person_id].append(frame_index)
        logits[status.person_id].append(_compute_status_logit(status))
    return {
        person_id: smooth_logits(
            frame_indices[person_id], logits[person_id], frame_count, frame_rate
        )
        for person_id in person_ids
    }


def _compute_status_logit(status: Status) -> float:
    """Return the logit of the status's probability, or NaN if it has no usable evidence."""
    if not status.condition:  # The observation condition is empty if no cue was usable.
        return math.nan
    return compute_logit(status.probability)


def _build_label_intervals(
    labels: Mapping[str, np.ndarray],
    visible_frames: Mapping[str, Sequence[int]],
    times_s: np.ndarray,
    frame_period_s: float,
) -> tuple[dict[str, list[Interval]], Counter[int]]:
    """Return each person's intervals of constant label, and each label's count of person-frames.

    `labels` has each person's `VOICE`, `SILENCE` or `UNSURE` for every frame, and `visible_frames`
    the indices of the frames in which that person is in view. Zero-length intervals are dropped.
    """
    sheet: dict[str, list[Interval]] = {}
    frame_counts = Counter[int]()
    for person_id, frame_indices in visible_frames.items():
        sheet[person_id] = []
        index_array = np.array(frame_indices)
        visible_labels = labels[person_id][index_array]
        for segment in find_segments(index_array, visible_labels, times_s, frame_period_s):
            frame_counts[segment.value] += segment.stop_index - segment.start_index
            if segment.end_s > segment.start_s:
                interval = Interval(segment.start_s, segment.end_s, _SHEET_VALUES[segment.value])
                sheet[person_id].append(interval)
    return sheet, frame_counts


def _write_review_video(
    path: Path,
    source: DetectionSource,
    face_annotations: Annotations,
    voice_activity: np.ndarray,
    labels: Mapping[str, np.ndarray],
) -> None:
    """Write the recording with its audio, and with each face's id and pseudo-label drawn on."""
    recording = source.recording
    audio_chunks = read_available_audio(recording, source.options, AUDIO_SAMPLE_RATE_HZ)
    canvas_size = compute_canvas_size(recording.width, recording.height)
    times_s = recording.get_frame_times_s()
    with open_video_writer(
        path, recording.frame_rate, canvas_size, audio_chunks, draft=True
    ) as write_frame:
        recorded_frames = tqdm(
            prefetch_items(recording.read_frames()),
            desc=path.name,
            total=len(times_s),
            leave=False,
            disable=None,
            delay=1,
        )
        for frame_index, frame, *_ in recorded_frames:
            caption = _VOICE_ACTIVITY_CAPTIONS[voice_activity[frame_index]]
            title = f'{times_s[frame_index]:.2f} s   {caption}'
            labeled_faces = [
                (face, _SHEET_VALUES[labels[face.id][frame_index]])
                for face in face_annotations.boxes.get(frame_index, ())
            ]
            canvas = draw_labeled_detections(frame, labeled_faces, title, canvas_size)
            write_frame(frame.stamp - recording.origin_stamp, canvas)
