"""Evaluate the detector's decisions, or a bag's recorded statuses, against one clip's labels."""

import logging
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vad_ros.core import SECOND, InputError, Reason, Settings
from vad_ros.evaluation.blocks import BLOCK_FRAMES, Block, build_blocks
from vad_ros.evaluation.clip_result import MAX_ERROR_CASE_COUNT, ClipResult, ErrorCase
from vad_ros.evaluation.detection_source import DetectionSource
from vad_ros.evaluation.offline_adaptation import create_detector
from vad_ros.evaluation.state_counter import StateCounter
from vad_ros.evaluation.threshold_search import (
    LabeledTrack,
    build_candidate_settings,
    run_grid_search,
)
from vad_ros.evaluation.timing import measure_turn_timing
from vad_ros.evaluation.track_matching import (
    LabelsByPerson,
    assign_annotated_ids,
    fill_detection_gaps,
    get_detection_frames,
    match_labels_by_id,
)
from vad_ros.model.bundle import load_model
from vad_ros.recordings.bags.paths import list_bag_files
from vad_ros.recordings.corpus import Clip
from vad_ros.recordings.labels.annotations import Annotations
from vad_ros.recordings.labels.intervals import Intervals
from vad_ros.recordings.recording import Timeline
from vad_ros.recordings.results import Decision
from vad_ros.turns.hysteresis import EvidenceStep

_MIN_ERROR_CASE_SPACING_S = 2  # Between two reported errors of the same person.


class _EvaluationInput(NamedTuple):
    """A clip's decisions and labels. `timeline` is complete only once `decisions` is exhausted."""

    decisions: Iterator[Decision]
    ground_truth: Annotations | Intervals
    timeline: Timeline
    source_name: str
    detector_boxes: Annotations | None  # The annotations that the detector received, if any.


class _PredictionLog:
    """A compact record of a recording's decisions. Each dictionary is keyed by person id."""

    def __init__(self, *, record_evidence: bool) -> None:
        """If `record_evidence` is set, also fill `evidence_steps`, for a threshold search."""
        self._record_evidence = record_evidence
        self.newest_decisions: dict[tuple[str, int], Decision] = {}  # By id and 10-frame block.
        # Typed arrays of frame indices ('i') and of `State` values ('b') save memory.
        self.decision_frames = defaultdict[str, 'array[int]'](lambda: array('i'))
        self.decision_states = defaultdict[str, 'array[int]'](lambda: array('b'))
        # The subset of `decision_frames` whose reason is not NOT_DETECTED.
        self.detection_frames = defaultdict[str, 'array[int]'](lambda: array('i'))
        self.evidence_steps = defaultdict[str, list[EvidenceStep]](list)
        self.state_counter = StateCounter()

    def add_decision(self, decision: Decision) -> None:
        """Append one person's decision, which becomes the newest of its 10-frame block."""
        frame_index, status = decision
        person_id = status.person_id
        # Only the face box is read later, so the person box need not stay in memory.
        compact_decision = Decision(frame_index, replace(status, box=status.face))
        self.newest_decisions[person_id, frame_index // BLOCK_FRAMES] = compact_decision
        self.decision_frames[person_id].append(frame_index)
        self.decision_states[person_id].append(status.state)
        if status.reason is not Reason.NOT_DETECTED:
            self.detection_frames[person_id].append(frame_index)
        if self._record_evidence:
            self.evidence_steps[person_id].append(EvidenceStep.from_status(status))
        self.state_counter.add_status(status)


class _WarningCollector(logging.Handler):
    """Collects the messages of log records at WARNING level and above."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())


def evaluate_clip(
    clip: Clip,
    settings: Settings,
    status_topic: str | None = None,
    *,
    source_only: bool = False,
    search_thresholds: bool = False,
) -> ClipResult:
    """Run the detector on `clip`, and compare its decisions with the clip's labels.

    If `status_topic` is not `None`, evaluate the statuses that the bag recorded on it instead; an
    empty string selects the topic by its type. `source_only` disables the paper preset's domain
    adaptation. `search_thresholds` fills the result's `grid_search_counts`. Warnings that are
    logged meanwhile are copied to the result's `warnings`, without duplicates.
    """
    logger = logging.getLogger('vad_ros')
    warning_collector = _WarningCollector()
    logger.addHandler(warning_collector)
    try:
        result = _compute_clip_result(
            clip,
            settings,
            status_topic,
            source_only=source_only,
            search_thresholds=search_thresholds,
        )
    finally:
        logger.removeHandler(warning_collector)
    result.warnings = list(dict.fromkeys(warning_collector.messages))
    return result


def _compute_clip_result(
    clip: Clip,
    settings: Settings,
    status_topic: str | None,
    *,
    source_only: bool,
    search_thresholds: bool,
) -> ClipResult:
    """Compare the decisions with the labels, in blocks of 10 frames and by turn timing.

    The decisions are those recorded on `status_topic`, or the detector's if it is `None`.
    `source_only` disables domain adaptation. `search_thresholds` also counts each person's errors
    under a grid of thresholds.
    """
    external_boxes = clip.read_external_boxes()
    if status_topic is None:
        inputs = _open_detector_input(clip, settings, external_boxes, source_only=source_only)
    else:
        inputs = _open_recorded_input(clip, status_topic)

    log = _PredictionLog(record_evidence=search_thresholds)
    for decision in _match_decisions_by_position(inputs, external_boxes):
        log.add_decision(decision)
    if not log.newest_decisions:
        raise InputError(
            f'no person labelled in {clip.labels_path} was detected in {clip.recording_path}'
        )

    timeline = inputs.timeline
    frame_period_s = 1 / timeline.frame_rate
    times_s = _compute_frame_times(inputs)
    labels = _build_frame_labels(clip, inputs, external_boxes, log, times_s)
    blocks = build_blocks(log.newest_decisions.values(), labels)
    last_frame_time_s = float(times_s[-1])
    result = ClipResult(
        name=clip.name,
        source_name=inputs.source_name,
        blocks=blocks,
        error_cases=_select_error_cases(blocks, log, times_s),
        remediation_hints=log.state_counter.get_remediation_hints(),
        gaps=timeline.find_gaps(),
        duration_s=last_frame_time_s + frame_period_s,
        has_images=timeline.width > 0,
        # The recording's last frame ends any incomplete final block.
        block_end_times_s=[*times_s[BLOCK_FRAMES - 1 :: BLOCK_FRAMES].tolist(), last_frame_time_s],
        # Older bags do not record who holds the conversational floor.
        has_floor_data=status_topic is None or any(block.has_floor for block in blocks),
    )
    for person_id, frame_labels in labels.items():
        result.timings[person_id] = measure_turn_timing(
            frame_labels,
            log.decision_frames[person_id],
            log.decision_states[person_id],
            times_s,
            frame_period_s,
        )
    if search_thresholds:
        candidates = build_candidate_settings(settings)
        decision_thresholds = load_model(settings.model).thresholds
        for person_id, track in _build_labeled_tracks(labels, blocks, log).items():
            result.grid_search_counts[person_id] = run_grid_search(
                track, candidates, decision_thresholds, times_s, frame_period_s
            )
    return result


def _open_detector_input(
    clip: Clip, settings: Settings, external_boxes: Annotations | None, *, source_only: bool
) -> _EvaluationInput:
    """Open the clip for a replay. The detector runs as the decisions are consumed.

    `external_boxes` come from a file other than the labels, and take precedence over any boxes in
    the bag or the labels. `source_only` disables domain adaptation.
    """
    recording = clip.open_recording()
    ground_truth = clip.read_labels(recording)
    fallback = ground_truth if isinstance(ground_truth, Annotations) else None
    source = DetectionSource(recording, settings, external_boxes, fallback, clip.options)

    def generate_decisions() -> Iterator[Decision]:
        with create_detector(source, source_only=source_only) as detector:
            yield from source.run_detector(detector)

    return _EvaluationInput(
        generate_decisions(), ground_truth, recording, source.name, source.boxes
    )


def _open_recorded_input(clip: Clip, status_topic: str) -> _EvaluationInput:
    """Return the statuses that a bag recorded on `status_topic` as decisions, with the labels.

    Frame indices count the bag's camera images. If the bag has no images other than debug images,
    the indices count evenly spaced synthetic frames, and the timeline's width is 0.
    """
    from vad_ros.recordings.bags.reader import IMAGE_TYPES
    from vad_ros.recordings.bags.statuses import RecordedStatuses
    from vad_ros.recordings.bags.storage import BagStorage

    path = clip.recording_path
    if not list_bag_files(path):
        raise InputError(f'{path} is not a bag, so it contains no recorded statuses')
    storage = BagStorage(path)
    statuses = RecordedStatuses(storage, status_topic)
    has_camera_images = any(
        topic.type in IMAGE_TYPES and 'debug' not in topic.name for topic in storage.message_counts
    )
    timeline = clip.open_recording() if has_camera_images else statuses.create_timeline()
    decisions = statuses.read_decisions(timeline)
    ground_truth = clip.read_labels(timeline)
    if isinstance(ground_truth, Annotations) and not timeline.width:
        raise InputError(f'{path} has no images, so its labels must be in seconds, not frames')
    return _EvaluationInput(decisions, ground_truth, timeline, 'recorded statuses', None)


def _match_decisions_by_position(
    inputs: _EvaluationInput, external_boxes: Annotations | None
) -> Iterator[Decision]:
    """Return the decisions with the person ids of the nearest annotated boxes.

    The boxes come from the labels file if it has any, and otherwise from `external_boxes` (a
    separate file). The decisions are unchanged if there are no boxes, or if the boxes were the
    detector's input, whose ids the decisions already have.
    """
    reference_boxes = external_boxes
    if isinstance(inputs.ground_truth, Annotations) and inputs.ground_truth.boxes:
        reference_boxes = inputs.ground_truth
    if reference_boxes is None or reference_boxes is inputs.detector_boxes:
        return inputs.decisions
    return assign_annotated_ids(inputs.decisions, reference_boxes)


def _compute_frame_times(inputs: _EvaluationInput) -> np.ndarray:
    """Return each frame's time in seconds from the first frame.

    `Intervals` labels are in seconds, so they need the recording's own times. With labels by frame
    index, a backward jump in the stamps counts as one frame period, so that delays can be measured
    across it.
    """
    timeline = inputs.timeline
    if isinstance(inputs.ground_truth, Intervals):
        return timeline.get_frame_times_s()
    intervals_s = np.diff(timeline.stamps, prepend=timeline.stamps[0]) / SECOND
    return np.where(intervals_s < 0, 1 / timeline.frame_rate, intervals_s).cumsum()


def _build_frame_labels(
    clip: Clip,
    inputs: _EvaluationInput,
    external_boxes: Annotations | None,
    log: _PredictionLog,
    times_s: np.ndarray,
) -> LabelsByPerson:
    """Return whether each person speaks, by person id and frame index, in the clip's frame range.

    Labels in seconds (`Intervals`) apply to the frames in which the person has a box: in
    `external_boxes` if there are any, or else according to the decisions in `log`. `times_s` has
    the time of each frame.
    """
    ground_truth = inputs.ground_truth
    frame_count = len(times_s)
    if isinstance(ground_truth, Intervals):
        detection_frames = (
            log.detection_frames
            if external_boxes is None
            else get_detection_frames(external_boxes, frame_count)
        )
        visible_frames = fill_detection_gaps(detection_frames, inputs.timeline.frame_rate)
        labels = ground_truth.to_frame_labels(times_s, visible_frames)
    elif ground_truth.boxes:
        # The decisions were matched to these boxes, so they already have the labels' ids.
        labels = ground_truth.labels
    else:
        person_ids = list(log.decision_frames)
        labels = match_labels_by_id(clip.labels_path, ground_truth.labels, person_ids)

    frame_range = clip.frame_range or range(frame_count)
    labels = Annotations(labels=labels).select_frames(frame_range).labels
    if not labels:
        raise InputError(f'{clip.labels_path} labels no person as speaking or silent')
    return labels


def _build_labeled_tracks(
    labels: LabelsByPerson, blocks: Sequence[Block], log: _PredictionLog
) -> dict[str, LabeledTrack]:
    """Return each labeled person's logged evidence and ground truth, for the threshold search.

    `blocks` are the labeled 10-frame blocks of all people.
    """
    return {
        person_id: LabeledTrack(
            steps=log.evidence_steps[person_id],
            decision_frames=log.decision_frames[person_id],
            frame_labels=frame_labels,
            blocks=[block for block in blocks if block.person_id == person_id],
        )
        for person_id, frame_labels in labels.items()
    }


def _select_error_cases(
    blocks: Iterable[Block], log: _PredictionLog, times_s: np.ndarray
) -> list[ErrorCase]:
    """Return up to `MAX_ERROR_CASE_COUNT` misclassified 10-frame blocks, largest error first.

    The selected errors of one person are at least `_MIN_ERROR_CASE_SPACING_S` apart. `times_s` has
    the time of each frame.
    """
    error_cases = []
    for block in blocks:
        if block.is_misclassified:
            frame_index, status = log.newest_decisions[block.person_id, block.block_index]
            time_s = float(times_s[frame_index])
            error_cases.append(ErrorCase(block, frame_index, time_s, status.face))

    selected_cases: list[ErrorCase] = []
    for error_case in sorted(error_cases, key=lambda case: -case.absolute_error):
        if not any(
            _are_near_duplicates(error_case, selected_case) for selected_case in selected_cases
        ):
            selected_cases.append(error_case)
        if len(selected_cases) == MAX_ERROR_CASE_COUNT:
            break
    return selected_cases


def _are_near_duplicates(first_case: ErrorCase, second_case: ErrorCase) -> bool:
    """Return whether two errors are of one person and under `_MIN_ERROR_CASE_SPACING_S` apart."""
    if first_case.block.person_id != second_case.block.person_id:
        return False
    return abs(first_case.time_s - second_case.time_s) < _MIN_ERROR_CASE_SPACING_S
