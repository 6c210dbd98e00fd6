"""Count what happens to the node's inputs, and derive diagnostics and metrics from the counts."""

import threading
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from vad_ros.core import MILLISECOND, Reason, Status
from vad_ros.inputs.diagnostics import (
    FRAME_LOSS_WARNING_FRACTION,
    REMEDIATION_HINTS,
    Diagnostic,
    diagnose_detections,
    diagnose_images,
    estimate_frame_loss,
)

_WINDOW_S = 2.5  # Rates and diagnostics describe at most this much of the recent past.
_MIN_WINDOW_S = 1e-3  # Avoids a division by zero.
_MAX_LATENCY_SAMPLES = 300
_MAX_IMAGE_STAMPS = 90  # Frame loss is estimated from this many of the newest images.
_LATENCY_QUANTILES = {'median': 0.5, 'p99': 0.99}

_MIN_UNKNOWN_DURATION_NS = 1500 * MILLISECOND  # A shorter UNKNOWN state is not diagnosed.
# These can keep restarting every track, so they are diagnosed regardless of duration.
_IMMEDIATE_REASONS = (Reason.OVERLOAD, Reason.MIXED_CAMERAS)
# These result from people's behavior and not from a fault, so they are never blocking.
_BEHAVIORAL_REASONS = (
    Reason.NO_FACE,
    Reason.MOUTH_HIDDEN,
    Reason.MOUTH_BUSY,
    Reason.PROFILE,
    Reason.MOVING,
)

# The counters that are published as `<name>_hz`, and as `<name>_total`.
_RATE_COUNTERS = ('images', 'images_dropped', 'detections', 'detections_matched', 'decisions')
_TOTAL_COUNTERS = (
    'images',
    'images_dropped',
    'images_invalid',
    'images_out_of_order',
    'detections',
    'detections_unmatched',
    'detections_invalid',
    'boxes_invalid',
    'boxes_outside',
    'errors',
    'time_jumps',
    'audio_invalid',
    'depth_invalid',
)

_FRAME_LOSS_HINT = 'publish reliably, or use config/fastdds_large_images.xml on both sides'


@dataclass(frozen=True)
class TopicStatus:
    """An input topic's state in the ROS graph.

    `is_reliable` is the subscription's reliability. `mismatch` describes a type or QoS that
    prevents delivery, and is empty if there is none.
    """

    topic: str
    publisher_count: int
    is_reliable: bool = True
    mismatch: str = ''


class HealthReport(NamedTuple):
    """The diagnostics, blocking ones first, and the key-value pairs for the diagnostics topic."""

    diagnostics: list[Diagnostic]
    values: dict[str, str]


class _CounterSnapshot(NamedTuple):
    time_s: float
    totals: Counter[str]


class HealthMonitor:
    """The executor and the worker both record into it. Only the executor creates reports."""

    def __init__(self, now_s: float) -> None:
        self._lock = threading.Lock()
        self._totals: Counter[str] = Counter()
        self._details: dict[str, str] = {}  # The description of each counter's newest event.
        self._snapshots = deque([_CounterSnapshot(now_s, Counter())])
        self._latencies_s: deque[float] = deque(maxlen=_MAX_LATENCY_SAMPLES)
        self._image_stamps: deque[int] = deque(maxlen=_MAX_IMAGE_STAMPS)
        self._statuses: Sequence[Status] = ()

    def increment_counter(self, name: str, amount: int = 1, *, detail: str = '') -> None:
        """Add `amount` to a counter. Its newest non-empty `detail` is quoted in diagnostics."""
        with self._lock:
            self._totals[name] += amount
            if detail:
                self._details[name] = detail

    def record_image(self, stamp: int) -> None:
        """Record that an image message has arrived."""
        with self._lock:
            self._totals['images'] += 1
            self._image_stamps.append(stamp)

    def record_decision(self, statuses: Sequence[Status], latency_s: float) -> None:
        """Record the `statuses` of one frame, published `latency_s` after its image arrived."""
        with self._lock:
            self._totals['decisions'] += 1
            self._latencies_s.append(latency_s)
            self._statuses = statuses

    def create_report(
        self,
        now_s: float,
        image_topic: TopicStatus,
        detections_topic: TopicStatus | None,
        audio_topic: TopicStatus | None = None,
        audio_fault: str = '',
    ) -> HealthReport:
        """Return the current problems, most severe first, and the values for /diagnostics.

        A topic is `None` if the node does not subscribe to it. `audio_fault` says why the audio is
        unusable, if it is. Call this periodically: recent counts are the increase of each counter
        since an earlier call.
        """
        with self._lock:
            totals = self._totals.copy()
            details = dict(self._details)
            latencies_s = sorted(self._latencies_s)
            image_stamps = list(self._image_stamps)
            statuses = self._statuses
        window_start = self._advance_window(_CounterSnapshot(now_s, totals))
        recent_counts = totals - window_start.totals
        frame_loss = estimate_frame_loss(image_stamps)

        diagnostics = list(_diagnose_image_topic(image_topic, recent_counts, details, frame_loss))
        if detections_topic:
            diagnostics += _diagnose_detections_topic(detections_topic, recent_counts, details)
        if recent_counts['decisions']:
            diagnostics += _diagnose_statuses(statuses)
        if audio_topic:
            diagnostics += _diagnose_audio_topic(audio_topic, audio_fault, recent_counts, details)
        diagnostics += _diagnose_depth(recent_counts, details)
        diagnostics.sort(key=lambda diagnostic: not diagnostic.is_blocking)

        values = _format_counters(recent_counts, now_s - window_start.time_s, totals)
        values['images_lost_percent'] = f'{100 * frame_loss:.0f}'
        values['people'] = str(len(statuses))
        values.update(_format_latencies(latencies_s))
        return HealthReport(diagnostics, values)

    def _advance_window(self, snapshot: _CounterSnapshot) -> _CounterSnapshot:
        """Store `snapshot` of the counters, and return the baseline snapshot for rates.

        The baseline is the oldest earlier snapshot within `_WINDOW_S`, or else the newest earlier
        snapshot.
        """
        snapshots = self._snapshots
        while len(snapshots) > 1 and snapshot.time_s - snapshots[0].time_s > _WINDOW_S:
            snapshots.popleft()
        window_start = snapshots[0]
        snapshots.append(snapshot)
        return window_start


def _format_counters(
    recent_counts: Mapping[str, int], window_s: float, totals: Mapping[str, int]
) -> dict[str, str]:
    """Return text values by key: `<name>_hz` for rates, and `<name>_total` for totals.

    `recent_counts` covers the last `window_s` seconds, and `totals` the time since activation.
    """
    values = {}
    for name in _RATE_COUNTERS:
        rate_hz = recent_counts[name] / max(window_s, _MIN_WINDOW_S)
        values[f'{name}_hz'] = f'{rate_hz:.1f}'
    for name in _TOTAL_COUNTERS:
        values[f'{name}_total'] = str(totals[name])
    return values


def _format_latencies(sorted_latencies_s: Sequence[float]) -> dict[str, str]:
    """Return `latency_median_ms` and `latency_p99_ms` as text, or '0' for each without samples."""
    values = {}
    for name, quantile in _LATENCY_QUANTILES.items():
        latency_s = 0.0
        if sorted_latencies_s:
            latency_s = sorted_latencies_s[int(quantile * len(sorted_latencies_s))]
        values[f'latency_{name}_ms'] = f'{1000 * latency_s:.0f}'
    return values


def _describe_connection_error(input_name: str, topic_status: TopicStatus) -> str:
    """Return why the subscription matches no publisher, or an empty string if it matches one."""
    if topic_status.mismatch:
        return topic_status.mismatch
    if not topic_status.publisher_count:
        return f'No publisher on {topic_status.topic}: set {input_name}_topic to the right topic.'
    return ''


def _describe_idle_topic(topic_status: TopicStatus, likely_cause: str) -> str:
    return f'{topic_status.topic} has a publisher, but no messages arrive: {likely_cause}.'


def _describe_missing_images(topic_status: TopicStatus) -> str:
    """Return the likely cause of no images arriving, and its fix."""
    if connection_error := _describe_connection_error('image', topic_status):
        return connection_error
    likely_cause = 'the camera has stopped, or the bag is paused'
    if not topic_status.is_reliable:
        likely_cause += f', or best-effort frames are being lost; {_FRAME_LOSS_HINT}'
    return _describe_idle_topic(topic_status, likely_cause)


def _diagnose_image_topic(
    topic_status: TopicStatus,
    recent_counts: Mapping[str, int],
    details: Mapping[str, str],
    frame_loss: float,
) -> Iterator[Diagnostic]:
    """Yield the problems in the arrival and processing of images.

    `recent_counts` maps each counter name to its recent increase, and `details` to the description
    of its newest event. `frame_loss` is the fraction of frames lost in transport.
    """
    image_count = recent_counts['images']
    if not image_count:
        yield Diagnostic('image', _describe_missing_images(topic_status))
        return
    if error_count := recent_counts['errors']:
        yield Diagnostic('errors', f'Inference failed {error_count} times: {details["errors"]}')
    yield from diagnose_images(recent_counts, details)
    if recent_counts['stalls']:
        message = 'The backbone is too slow, or has stalled: free a CPU core, or check the GPU.'
        yield Diagnostic('stalls', message, is_blocking=not recent_counts['decisions'])
    if frame_loss > FRAME_LOSS_WARNING_FRACTION:
        message = f'About {frame_loss:.0%} of frames are being lost: {_FRAME_LOSS_HINT}.'
        yield Diagnostic('lost', message, is_blocking=False)
    if dropped_count := recent_counts['images_dropped']:
        message = (
            f'Overloaded: dropped {dropped_count} of {image_count} images. '
            'Lower max_people, or free a CPU core.'
        )
        yield Diagnostic('images_dropped', message, is_blocking=False)


def _diagnose_detections_topic(
    topic_status: TopicStatus, recent_counts: Mapping[str, int], details: Mapping[str, str]
) -> Iterator[Diagnostic]:
    """Yield the problems of the person detector's topic.

    `recent_counts` maps each counter name to its recent increase, and `details` to the description
    of its newest event. A connected but idle detector is only a warning, since nobody may be in
    view.
    """
    if not recent_counts['detections']:
        connection_error = _describe_connection_error('detections', topic_status)
        if connection_error:
            cause = connection_error
        else:
            cause = _describe_idle_topic(
                topic_status, 'the detector has stopped, or detects nobody'
            )
        message = f'{cause} If there is no person detector, set detector to builtin.'
        yield Diagnostic('detections', message, is_blocking=bool(connection_error))
    yield from diagnose_detections(recent_counts, details)


def _diagnose_audio_topic(
    topic_status: TopicStatus,
    audio_fault: str,
    recent_counts: Mapping[str, int],
    details: Mapping[str, str],
) -> Iterator[Diagnostic]:
    """Yield a warning if the audio is unusable, with the root cause where that is known.

    `audio_fault` is the detector's description of the problem, or empty. `recent_counts` maps each
    counter name to its recent increase, and `details` to the description of its newest event.
    """
    if connection_error := _describe_connection_error('audio', topic_status):
        cause = connection_error
    elif audio_fault and recent_counts['audio_invalid']:
        cause = f'The audio on {topic_status.topic} cannot be decoded: {details["audio_invalid"]}.'
    else:
        cause = audio_fault
    if cause:
        yield Diagnostic('audio', f'{cause} Only the visual cues are used.', is_blocking=False)


def _diagnose_depth(
    recent_counts: Mapping[str, int], details: Mapping[str, str]
) -> Iterator[Diagnostic]:
    """Yield a warning if a recent depth image was invalid, quoting its error from `details`."""
    if recent_counts['depth_invalid']:
        message = f'Distances are estimated from face size, since {details["depth_invalid"]}.'
        yield Diagnostic('depth', message, is_blocking=False)


def _diagnose_statuses(statuses: Sequence[Status]) -> Iterator[Diagnostic]:
    """Yield a remediation hint for each reason that makes people UNKNOWN.

    A person counts after `_MIN_UNKNOWN_DURATION_NS`, or at once for `_IMMEDIATE_REASONS`. A reason
    is blocking (an error) if it affects everyone and is not in `_BEHAVIORAL_REASONS`.
    """
    reason_counts: Counter[Reason] = Counter()
    for status in statuses:
        is_persistent = status.stamp - status.since >= _MIN_UNKNOWN_DURATION_NS
        if is_persistent or status.reason in _IMMEDIATE_REASONS:
            reason_counts[status.reason] += 1
    for reason, hint in REMEDIATION_HINTS.items():
        if person_count := reason_counts[reason]:
            message = f'{hint} ({person_count} of {len(statuses)} people)'
            is_blocking = person_count == len(statuses) and reason not in _BEHAVIORAL_REASONS
            yield Diagnostic(reason.value, message, is_blocking)
