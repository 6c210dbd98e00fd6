"""Select where a recording's boxes come from, and report problems with its inputs."""

import logging
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from tqdm import tqdm

from vad_ros.core import Frame, InputError, Settings
from vad_ros.detector import SpeakingDetector
from vad_ros.detector_result import DetectorResult
from vad_ros.evaluation.replay import (
    DecisionCallback,
    FrameCallback,
    InputStatistics,
    replay_recording,
)
from vad_ros.inputs.diagnostics import (
    FRAME_LOSS_WARNING_FRACTION,
    diagnose_detections,
    diagnose_images,
    estimate_frame_loss,
)
from vad_ros.recordings.audio_replay import attach_audio_inputs
from vad_ros.recordings.calibration import attach_depth, read_camera
from vad_ros.recordings.labels.annotations import Annotations
from vad_ros.recordings.options import RecordingOptions
from vad_ros.recordings.recording import RecordedFrame, Recording, read_annotated_frames
from vad_ros.recordings.results import Decision
from vad_ros.utils.process import prefetch_items

if TYPE_CHECKING:
    from vad_ros.recordings.bags.reader import Bag, BagDetectionSource

_AUDIO_FAULT_WARNING_FRACTION = 0.1  # An audio fault is logged if it affects more of the decisions.
_PROGRESS_BAR_DELAY_S = 1
_BUILTIN_SOURCE_NAME = 'the face finder'  # A value of `people_from` in evaluation.json.
_logger = logging.getLogger(__name__)


class DetectionSource:
    """A recording, together with the source of its people's boxes.

    The source is the first available of `boxes`, a bag's detections, the boxes in `fallback`, and
    the built-in face detector. If `settings.detector` is 'builtin', it is always the last.

    `self.name` describes the selected source, and `self.settings` has the matching `detector` and
    `box_kind`. `self.boxes` is `None` unless the source is `boxes` or `fallback`.
    """

    def __init__(
        self,
        recording: Recording,
        settings: Settings,
        boxes: Annotations | None = None,
        fallback: Annotations | None = None,
        options: RecordingOptions | None = None,
    ) -> None:
        """Select the source of the person or face boxes for `recording`.

        The order of precedence is `boxes` (from a file), a bag's detections, `fallback` (the boxes
        in the labels), and the built-in face detector. If `settings.detector` is 'builtin', the
        face detector is always selected.
        """
        self.recording = recording
        self.options = options or RecordingOptions()
        # These four describe the built-in face detector, until another source replaces it below.
        self.name = _BUILTIN_SOURCE_NAME
        self.settings = replace(settings, detector='builtin')
        self.boxes: Annotations | None = None
        self._bag: Bag | None = None  # Set only if the bag's detections are used.
        self._frame_stamps = array('q')  # Of the newest pass over the recording.
        if settings.detector != 'builtin':
            self._select_external_source(boxes, fallback)

    def _select_external_source(
        self, boxes: Annotations | None, fallback: Annotations | None
    ) -> None:
        """Switch to the first available of `boxes`, a bag's detections and `fallback`.

        `fallback` has the boxes of the label file. If no source is available, the built-in face
        detector remains selected.
        """
        if boxes is not None:
            self._use_annotations(boxes)
        # An isinstance check would import the optional bag libraries for videos too.
        elif bag_source := getattr(self.recording, 'detection_source', None):
            self._use_bag_detections(bag_source)
        elif fallback is not None and fallback.boxes:
            self._use_annotations(fallback)

    def _use_annotations(self, annotations: Annotations) -> None:
        """Select a file's boxes as the source, and configure the detector to receive them."""
        box_kind = annotations.box_kind
        self.boxes = annotations
        self.name = f'{box_kind} boxes'
        self.settings = replace(self.settings, detector='vision_msgs', box_kind=box_kind)

    def _use_bag_detections(self, bag_source: 'BagDetectionSource') -> None:
        """Select the bag's detection topics as the source, with their message type and box kind."""
        self._bag = cast('Bag', self.recording)
        self.name = ', '.join(bag_source.topics)
        self.settings = replace(
            self.settings,
            detector=bag_source.settings.detector,
            box_kind=bag_source.settings.box_kind,
        )

    def read_frames(self, *, include_audio_and_depth: bool = False) -> Iterator[RecordedFrame]:
        """Yield the frames with the selected source's detections, and show a progress bar.

        Each call also replaces the stored frame stamps, from which `check_inputs` estimates frame
        loss.
        """
        recording = self.recording
        if self._bag is not None:
            recorded_frames = self._bag.read_frames_with_detections()
        else:
            recorded_frames = read_annotated_frames(recording, self.boxes)
        if include_audio_and_depth:
            if self.options.depth_topic:
                recorded_frames = attach_depth(recorded_frames, recording)
            has_voice_cue = 'voice' in self.settings.cues
            recorded_frames = attach_audio_inputs(
                recorded_frames, recording, self.options, include_audio=has_voice_cue
            )

        self._frame_stamps = array('q')
        for recorded_frame in tqdm(
            prefetch_items(recorded_frames),
            desc=recording.path.name,
            total=recording.frame_count,
            leave=False,
            disable=None,  # Show the bar only on a terminal.
            unit='frame',
            delay=_PROGRESS_BAR_DELAY_S,
        ):
            self._frame_stamps.append(recorded_frame.frame.stamp)
            yield recorded_frame

    def run_detector(
        self,
        detector: SpeakingDetector,
        on_frame: FrameCallback | None = None,
        on_decision: Sequence[DecisionCallback] = (),
    ) -> Iterator[Decision]:
        """Replay the recording through `detector`, yield its decisions, and log input problems.

        This first sets the detector's camera calibration from the recording. `on_frame` is called
        for every frame, and each of `on_decision` for every frame that produces statuses.
        """
        audio_fault_counts = Counter[str]()  # The empty string counts decisions without a fault.

        def count_audio_fault(_frame: Frame, _result: DetectorResult) -> None:
            audio_fault_counts[detector.fault] += 1

        input_statistics = InputStatistics()
        detector.set_camera(read_camera(self.recording, self.options))
        yield from replay_recording(
            detector,
            self.read_frames(include_audio_and_depth=True),
            on_frame,
            [*on_decision, count_audio_fault],
            input_statistics=input_statistics,
        )
        self.check_inputs(input_statistics.counters, input_statistics.detection_skew_s)
        # This says why the `min_facing` or `max_distance` setting could not take effect.
        if floor_fault := detector.get_diagnostics().floor_fault:
            self._log_warning(floor_fault)
        self._log_audio_problems(audio_fault_counts)

    def check_inputs(self, counters: Counter[str], detection_skew_s: float) -> None:
        """Log the problems with the images and boxes of a complete pass over the recording.

        `counters` has that pass's counts of used and rejected inputs, by diagnostics key.
        `detection_skew_s` is the stamp offset of the last detections that matched no image. If no
        box was usable, raise `InputError`, so that wrong boxes are not reported as an empty scene.
        """
        recording = self.recording
        counters = counters + recording.counters + Counter(images=recording.frame_count)
        details = dict(recording.counter_details)
        details['detections_unmatched'] = f'{abs(detection_skew_s):.1f}'

        messages = [diagnostic.message for diagnostic in diagnose_images(counters, details)]
        lost_fraction = estimate_frame_loss(self._frame_stamps)
        if lost_fraction > FRAME_LOSS_WARNING_FRACTION:
            messages.append(f'About {lost_fraction:.0%} of frames were lost in recording.')
        if self.boxes is not None:
            messages += self._check_annotated_boxes(counters, len(self.boxes.boxes))
        elif self._bag is not None:
            messages += self._check_bag_detections(counters, details)
        for message in messages:
            self._log_warning(message)

    def _check_annotated_boxes(
        self, counters: Counter[str], annotated_frame_count: int
    ) -> list[str]:
        """Return warnings about boxes from a file, or raise `InputError` if none was usable.

        The file has boxes for `annotated_frame_count` frames, of which
        `counters['detections_matched']` were found in the recording.
        """
        recording = self.recording
        if not counters['detections_matched']:
            raise InputError(
                f'there is no box for any frame of {recording.path}; frame indices start at 0'
            )
        unusable_box_count = counters['boxes_outside'] + counters['boxes_invalid']
        if unusable_box_count and not counters['boxes_used']:
            raise InputError(
                f'no box fits the {recording.width}x{recording.height} image of '
                f'{recording.path}; specify the corners in pixels of that image'
            )
        messages = []
        unmatched_frame_count = annotated_frame_count - counters['detections_matched']
        if unmatched_frame_count:
            messages.append(
                f'There are boxes for {unmatched_frame_count} frames past the end of the recording.'
            )
        if unusable_box_count:
            messages.append(
                f'Skipped {unusable_box_count} boxes that are too small or outside the image.'
            )
        return messages

    def _check_bag_detections(self, counters: Counter[str], details: dict[str, str]) -> list[str]:
        """Return warnings about a bag's detections, or raise `InputError` if none was usable.

        `counters` has the counts of used and rejected inputs, and `details` has text for the
        warnings. Both are keyed by diagnostics key.
        """
        messages = [diagnostic.message for diagnostic in diagnose_detections(counters, details)]
        if messages and not counters['boxes_used']:
            causes = ' '.join(messages)
            raise InputError(f'no box on {self.name} in {self.recording.path} is usable. {causes}')
        return messages

    def _log_audio_problems(self, audio_fault_counts: Counter[str]) -> None:
        """Warn about undecodable audio, and about frequent audio faults.

        `audio_fault_counts` counts the decisions by fault message; the empty string means no fault.
        A frequent fault affects more than `_AUDIO_FAULT_WARNING_FRACTION` of the decisions.
        """
        if self.recording.counters['audio_invalid']:
            cause = self.recording.counter_details['audio_invalid']
            self._log_warning(f'Some audio cannot be decoded: {cause}.')
        for fault, decision_count in audio_fault_counts.items():
            fraction = decision_count / audio_fault_counts.total()
            if fault and fraction > _AUDIO_FAULT_WARNING_FRACTION:
                self._log_warning(f'{fault} {fraction:.0%} of decisions used only the visual cues.')

    def _log_warning(self, message: str) -> None:
        _logger.warning('%s: %s', self.recording.path, message)
