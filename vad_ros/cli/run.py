"""Run the detector on a video or a bag, as the node would, and write one row per decision."""

import argparse
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from vad_ros.cli.input_arguments import (
    add_audio_arguments,
    add_detector_arguments,
    add_recording_arguments,
)
from vad_ros.cli.input_loading import open_detection_source
from vad_ros.core import Frame, Status
from vad_ros.detector_result import DetectorResult
from vad_ros.evaluation.annotated_video import open_annotated_video
from vad_ros.evaluation.detection_source import DetectionSource
from vad_ros.evaluation.offline_adaptation import create_detector
from vad_ros.evaluation.replay import DecisionCallback
from vad_ros.evaluation.state_counter import StateCounter
from vad_ros.recordings.recording import Recording
from vad_ros.recordings.results import Decision, write_results, write_rttm
from vad_ros.turns.events import TurnEvent, find_turn_events
from vad_ros.utils.filesystem import (
    check_output_file,
    decode_filename,
    prepare_output_directory,
    write_atomically,
)


class _OutputPaths(NamedTuple):
    """Where to write each output. `None` marks an output that was not requested."""

    csv: Path
    video: Path | None
    rttm: Path | None
    bag: Path | None


class _TurnEventCollector:
    """Collects the turn events of a replay."""

    def __init__(self) -> None:
        self._events: list[TurnEvent] = []
        self._newest_statuses: Sequence[Status] = ()

    def add_result(self, _frame: Frame, result: DetectorResult) -> None:
        """Append one decision's turn events, and keep its statuses to know which turns are open."""
        self._events.extend(result.events)
        self._newest_statuses = result.statuses or ()

    def get_events(self) -> list[TurnEvent]:
        """Return the events so far, followed by an end event for each turn that is still open."""
        return self._events + find_turn_events(self._newest_statuses, ())


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('input', type=Path, help='A video or a bag.')
    parser.add_argument('--output', type=Path, required=True, help='CSV file for the results.')
    parser.add_argument('--video', type=Path, help='Also write an annotated .mp4 file.')
    parser.add_argument('--rttm', type=Path, help='Also write the turns as an RTTM file.')
    parser.add_argument('--bag', type=Path, help='Also write a new bag of statuses and events.')
    parser.add_argument('--overwrite', action='store_true', help='Replace existing output files.')
    add_detector_arguments(parser)
    add_recording_arguments(parser)
    add_audio_arguments(parser)


def run_command(arguments: argparse.Namespace) -> None:
    """Run the detector, write the requested outputs, and print a summary per person."""
    for path in (arguments.output, arguments.video, arguments.rttm):
        if path is not None:
            check_output_file(path, overwrite=arguments.overwrite)
    if arguments.bag is not None:
        prepare_output_directory(arguments.bag)

    source = open_detection_source(arguments, arguments.input)
    output_paths = _OutputPaths(arguments.output, arguments.video, arguments.rttm, arguments.bag)
    with _stage_outputs(output_paths) as temporary_paths:
        state_counter = _write_outputs(source, temporary_paths, source_only=arguments.source_only)

    summary_lines = state_counter.format_summary_lines()
    if summary_lines:
        print('\n'.join(summary_lines))
    else:
        print('Nobody was seen for long enough to decide on.')


@contextmanager
def _stage_outputs(output_paths: _OutputPaths) -> Iterator[_OutputPaths]:
    """Yield temporary paths, and move them into place only after all have been written.

    A failure while writing any output therefore replaces no existing file.
    """
    with ExitStack() as stack:

        def stage_optional_output(path: Path | None) -> Path | None:
            return None if path is None else stack.enter_context(write_atomically(path))

        yield _OutputPaths(
            csv=stack.enter_context(write_atomically(output_paths.csv)),
            video=stage_optional_output(output_paths.video),
            rttm=stage_optional_output(output_paths.rttm),
            bag=stage_optional_output(output_paths.bag),
        )


def _write_outputs(
    source: DetectionSource, paths: _OutputPaths, *, source_only: bool
) -> StateCounter:
    """Write all requested outputs in one replay, and return the counts of the decided states.

    A path of `None` is an output that was not requested. `source_only` disables the paper preset's
    domain adaptation.
    """
    recording = source.recording
    state_counter = StateCounter()
    event_collector = _TurnEventCollector()
    on_frame = None
    on_decision: list[DecisionCallback] = [event_collector.add_result]
    with ExitStack() as stack:
        detector = stack.enter_context(create_detector(source, source_only=source_only))
        if paths.video is not None:
            on_frame = stack.enter_context(open_annotated_video(paths.video, source, detector))
        if paths.bag is not None:
            on_decision.append(stack.enter_context(_open_status_bag(paths.bag, recording)))
        decisions = source.run_detector(detector, on_frame, on_decision)
        write_results(paths.csv, _count_states(decisions, state_counter), recording.origin_stamp)
    if paths.rttm is not None:
        recording_name = decode_filename(recording.path.stem)
        write_rttm(paths.rttm, recording_name, event_collector.get_events(), recording.origin_stamp)
    return state_counter


@contextmanager
def _open_status_bag(path: Path, recording: Recording) -> Iterator[DecisionCallback]:
    """Yield a callback that writes a decision's output messages to a new bag at `path`."""
    from vad_ros.recordings.bags.writer import open_bag_writer

    with open_bag_writer(path, recording) as writer:

        def write_decision(frame: Frame, result: DetectorResult) -> None:
            writer.write_statuses(frame, result.statuses or (), result.floor_state)

        yield write_decision


def _count_states(decisions: Iterable[Decision], state_counter: StateCounter) -> Iterator[Decision]:
    """Yield `decisions` unchanged, adding each to `state_counter`."""
    for decision in decisions:
        state_counter.add_status(decision.status)
        yield decision
