"""Diagnoses faults in the image and detection streams, for both the node and the CLI."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol

from vad_ros.core.status import Reason
from vad_ros.core.time import SECOND

FRAME_LOSS_WARNING_FRACTION = 0.2  # A higher `estimate_frame_loss` deserves a warning.
_MAX_FRAME_INTERVAL_NS = SECOND  # A longer interval is a pause in the stream, not frame loss.
_MIN_FRAME_INTERVAL_COUNT = 10  # Fewer intervals give no estimate of frame loss.

# Each fault is reported when it affects more than one image in this many.
_MIN_IMAGES_PER_UNKNOWN_REASON = 2
_MIN_IMAGES_PER_OUT_OF_ORDER_STAMP = 4
_MIN_IMAGES_PER_TIME_JUMP = 50  # Rarer time jumps are reported, but are not blocking.

REMEDIATION_HINTS = {
    Reason.TOO_SMALL: 'Faces are too small: raise the resolution, move closer, or check box_kind.',
    Reason.TOO_DARK: 'The image is too dark or noisy: add light, or check the exposure and lens.',
    Reason.TOO_BLURRED: 'Faces are too blurred: check the focus, or shorten the exposure.',
    Reason.NO_FACE: (
        'No face is detected in a person box: the person faces away, or the box is a false '
        'positive. If they do face the camera, check box_kind, detector_fit and image_rotation.'
    ),
    Reason.OUT_OF_VIEW: 'Heads are outside the image: tilt the camera up, or move it back.',
    Reason.MOUTH_HIDDEN: (
        'Mouths are hidden, and the body cue alone is inconclusive: give the node a microphone, '
        'or ask people to uncover them.'
    ),
    Reason.MOUTH_BUSY: 'Hands or objects keep moving at mouths: give the node a microphone.',
    Reason.PROFILE: 'Faces are seen from the side: put the camera where people face it.',
    Reason.MOVING: 'No mouth is usable, and people or the camera keep moving: hold it still.',
    Reason.FROZEN: 'The image is frozen but its stamps advance: restart the camera or its driver.',
    Reason.MIXED_CAMERAS: 'Frames of several cameras share one topic: give each camera its own.',
    Reason.LOW_FRAME_RATE: 'The frame rate is too low: the camera should give 12 fps or more.',
    Reason.OVERLOAD: 'Overloaded, or past max_people: the farthest people are not processed.',
}
"""The cause and the fix for each persistent reason for UNKNOWN."""


class CounterCallback(Protocol):
    """A function that counts input events for the diagnostics."""

    def __call__(self, name: str, amount: int = 1, *, detail: str = '') -> None:
        """Add `amount` to the counter `name`. `detail` describes the newest event."""


@dataclass(frozen=True)
class Diagnostic:
    """A fault: its identifier, its cause and fix, and whether it prevents all useful output."""

    key: str
    message: str
    is_blocking: bool = True


def estimate_frame_loss(stamps: Sequence[int]) -> float:
    """Estimate the fraction of frames that never arrived, from the stamps of those that did.

    The camera's period is taken to be the lower quartile of the intervals between `stamps`, which
    are in nanoseconds. Only positive intervals below `_MAX_FRAME_INTERVAL_NS` count. Return 0 if
    there are fewer than `_MIN_FRAME_INTERVAL_COUNT`.
    """
    intervals_ns = [
        later - earlier
        for earlier, later in pairwise(stamps)
        if 0 < later - earlier < _MAX_FRAME_INTERVAL_NS
    ]
    if len(intervals_ns) < _MIN_FRAME_INTERVAL_COUNT:
        return 0.0
    frame_period_ns = statistics.quantiles(intervals_ns, n=4)[0]
    expected_frame_count = sum(round(interval_ns / frame_period_ns) for interval_ns in intervals_ns)
    return max(0.0, 1 - len(intervals_ns) / expected_frame_count)


def diagnose_images(
    counters: Mapping[str, int], details: Mapping[str, str]
) -> Iterator[Diagnostic]:
    """Yield the faults of the image stream.

    `counters` holds the event counts of a period, and must give 0 for a missing key, as `Counter`
    does. `details` describes the newest event of each counter.
    """
    image_count = counters['images']

    # A `Reason` says why a state is UNKNOWN. Tracking counts one only for frames without tracks,
    # where no status can carry it.
    for reason, hint in REMEDIATION_HINTS.items():
        if counters[reason.value] > image_count / _MIN_IMAGES_PER_UNKNOWN_REASON:
            yield Diagnostic(reason.value, hint)

    invalid_count = counters['images_invalid']
    if invalid_count:
        yield Diagnostic(
            'images_invalid',
            f'Skipped {invalid_count} of {image_count} images: {details["images_invalid"]}.',
            is_blocking=invalid_count >= image_count,
        )

    out_of_order_count = counters['images_out_of_order']
    if out_of_order_count > image_count / _MIN_IMAGES_PER_OUT_OF_ORDER_STAMP:
        yield Diagnostic(
            'images_out_of_order',
            'Image stamps repeat or run backwards: stamp each image, and publish from one camera.',
            is_blocking=out_of_order_count >= image_count,
        )

    time_jump_count = counters['time_jumps']
    if time_jump_count > 1:  # A single jump is normal, for example when a bag loops.
        yield Diagnostic(
            'time_jumps',
            'Stamps keep jumping by over a second: frames are lost, or cameras share the topic.',
            is_blocking=time_jump_count > image_count / _MIN_IMAGES_PER_TIME_JUMP,
        )


def diagnose_detections(
    counters: Mapping[str, int], details: Mapping[str, str]
) -> Iterator[Diagnostic]:
    """Yield the faults of the detection stream. A blocking fault prevents all useful output.

    `counters` holds the event counts of a period, and must give 0 for a missing key, as `Counter`
    does. `details` describes the newest event of each counter.
    """
    if counters['detections_invalid']:
        yield Diagnostic(
            'detections_invalid',
            f'Skipped detections: {details["detections_invalid"]}.',
            is_blocking=False,
        )
    if counters['detections_unmatched'] > counters['detections_matched']:
        yield Diagnostic(
            'skew',
            f'Detection and image stamps are {details["detections_unmatched"]} s apart: have the '
            "detector copy the image's stamp, and give every node the same use_sim_time.",
        )

    has_person_boxes = counters['boxes'] > 0
    if not has_person_boxes and counters['low_score']:
        yield Diagnostic(
            'score',
            'Every person scores below min_score: lower it.',
            is_blocking=False,
        )
    elif not has_person_boxes and counters['other_class']:
        yield Diagnostic(
            'class',
            f'No class matched person_classes, and {details["other_class"]!r} was seen: '
            'add it if it is a person.',
            is_blocking=False,
        )

    has_usable_boxes = counters['boxes_used'] > 0
    if counters['boxes_outside']:
        yield Diagnostic(
            'outside',
            'Boxes lie outside the image: set detector_width, detector_height and detector_fit.',
            is_blocking=not has_usable_boxes,
        )
    if counters['boxes_invalid']:
        yield Diagnostic(
            'boxes_invalid',
            'Boxes are empty, huge or NaN. For coordinates from 0 to 1, set detector_width and '
            'detector_height to 1.',
            is_blocking=not has_usable_boxes,
        )
    if counters['ids_invalid']:
        yield Diagnostic(
            'ids_invalid',
            f'Ignored the id {details["ids_invalid"]!r}: use letters, digits and _, '
            'and start with a letter.',
            is_blocking=False,
        )
