"""Renders a frame with boxes and states, above a strip of debug images and probability plots."""

import functools
import math
from collections import deque
from collections.abc import Callable, Sequence

import cv2
import numpy as np

from vad_ros.core import MILLISECOND, SECOND, Box, Detection, Frame, State, Status
from vad_ros.cues.base import DebugImages
from vad_ros.drawing.labels import FONT, LabeledBox, draw_labeled_boxes

# All colors are BGR.
STATE_COLORS = {
    State.SPEAKING: (80, 210, 40),
    State.SILENT: (230, 160, 60),
    State.UNKNOWN: (170, 170, 170),
}
_TEXT_COLOR = (230, 230, 230)
_MIDLINE_COLOR = (70, 70, 70)
_BACKGROUND_GRAY_LEVEL = 24

_MIN_IMAGE_WIDTH_PX = 640
_MAX_IMAGE_SIDE_PX = 1280
_STRIP_HEIGHT_PX = 96
_MIN_PANEL_WIDTH_PX = 16  # Narrower panels are not drawn.
_MAX_PANEL_WIDTH_PX = 4 * _STRIP_HEIGHT_PX
_PLOT_MARGIN_PX = 4
_PLOT_TOP_PX = 20
_PLOT_BOTTOM_PX = _STRIP_HEIGHT_PX - 6
_PANEL_TITLE_BASELINE_PX = 14
_BOX_THICKNESS_PX = 2
_SPEAKING_BOX_THICKNESS_PX = 4

_PLOT_DURATION_NS = 4 * SECOND
_MAX_HISTORY_LENGTH = 256
_DEBUG_IMAGE_INTERVAL_NS = 400 * MILLISECOND
_MAX_ID_LENGTH = 16
_MIN_FACING_PROBABILITY = 0.5

# The state whose color is used, and the text, for each speaking label. None means unlabeled.
_LABEL_STYLES = {
    True: (State.SPEAKING, 'speaking'),
    False: (State.SILENT, 'silent'),
    None: (State.UNKNOWN, '?'),
}


class Overlay:
    """Keeps the recent statuses of each person, and renders them with a frame."""

    def __init__(self) -> None:
        self._histories: dict[str, deque[Status]] = {}
        self._debug_images: DebugImages = {}
        self._debug_image_stamp = -_DEBUG_IMAGE_INTERVAL_NS  # Makes the first refresh due.

    def prepare_render(
        self, frame: Frame, statuses: Sequence[Status], get_debug_images: Callable[[], DebugImages]
    ) -> Callable[[], np.ndarray]:
        """Record `statuses`, and return a function that renders a new BGR image.

        The returned function does the slow work, and may run on another thread. `get_debug_images`
        returns a thumbnail renderer for each person id, and is called at most once per 400 ms of
        stream time.
        """
        if abs(frame.stamp - self._debug_image_stamp) >= _DEBUG_IMAGE_INTERVAL_NS:
            self._debug_images = {
                person_id: functools.cache(render_debug_image)
                for person_id, render_debug_image in get_debug_images().items()
            }
            self._debug_image_stamp = frame.stamp
        self._update_histories(statuses)
        histories = [list(history) for history in self._histories.values()]
        histories.sort(key=lambda history: history[-1].box.x)
        return functools.partial(_render_overlay, frame, histories, self._debug_images)

    def _update_histories(self, statuses: Sequence[Status]) -> None:
        """Append each status unless its stamp repeats, and drop the histories of absent people."""
        previous_histories = self._histories
        self._histories = {}
        for status in statuses:
            history = previous_histories.setdefault(
                status.person_id, deque(maxlen=_MAX_HISTORY_LENGTH)
            )
            if not history or history[-1].stamp != status.stamp:
                history.append(status)
            self._histories[status.person_id] = history


def compute_canvas_size(width: int, height: int) -> tuple[int, int]:
    """Return the even (width, height) of the scaled frame plus the plot strip below it.

    `width` and `height` are the frame's size in pixels. The frame is scaled to be at least
    `_MIN_IMAGE_WIDTH_PX` wide, but with no side above `_MAX_IMAGE_SIDE_PX`.
    """
    scale = min(max(width, _MIN_IMAGE_WIDTH_PX), _MAX_IMAGE_SIDE_PX) / width
    scale = min(scale, _MAX_IMAGE_SIDE_PX / height)
    return _round_to_even(width * scale), _round_to_even(height * scale) + _STRIP_HEIGHT_PX


def format_caption(status: Status) -> str:
    """Return a one-line summary of `status`, such as `*track1 speaking 0.93 facing 1.4m`.

    An asterisk marks the holder of the conversational floor. If the state is unknown, the reason
    replaces the speaking probability.
    """
    floor_marker = '*' if status.has_floor else ''
    words = [floor_marker + status.person_id[:_MAX_ID_LENGTH], status.state.name.lower()]
    if status.reason.value:
        words.append(status.reason.value)
    else:
        words.append(f'{status.probability:.2f}')
    if status.facing >= _MIN_FACING_PROBABILITY:
        words.append('facing')
    if math.isfinite(status.distance):
        words.append(f'{status.distance:.1f}m')
    return ' '.join(words)


def draw_labeled_detections(
    frame: Frame,
    labeled_detections: Sequence[tuple[Detection, bool | None]],
    title: str,
    canvas_size: tuple[int, int],
) -> np.ndarray:
    """Return `frame` as a BGR image with labeled boxes, and `title` in a strip below it.

    Each detection is paired with whether that person is speaking, or None if unlabeled.
    `canvas_size` is the (width, height) of the result, including the strip.
    """
    canvas_width, canvas_height = canvas_size
    canvas = _create_canvas(frame, canvas_size)
    scale = canvas_width / frame.bounds.width
    labeled_boxes = []
    for detection, is_speaking in labeled_detections:
        state, label_text = _LABEL_STYLES[is_speaking]
        box = detection.box.scale(scale, scale)
        text = f'{detection.id} {label_text}'
        labeled_boxes.append(LabeledBox(box, text, STATE_COLORS[state], _BOX_THICKNESS_PX))
    draw_labeled_boxes(canvas[:-_STRIP_HEIGHT_PX], labeled_boxes)
    title_origin = (16, canvas_height - 36)
    cv2.putText(canvas, title, title_origin, FONT, 1.0, _TEXT_COLOR, 2, cv2.LINE_AA)
    return canvas


def _round_to_even(length_px: float) -> int:
    """Return the nearest positive even integer."""
    return max(2 * round(length_px / 2), 2)


def _create_canvas(frame: Frame, canvas_size: tuple[int, int]) -> np.ndarray:
    """Return a BGR image with the scaled frame above an empty strip."""
    width, height = canvas_size
    canvas = np.full((height, width, 3), _BACKGROUND_GRAY_LEVEL, np.uint8)
    scaled_pixels = cv2.resize(frame.pixels, (width, height - _STRIP_HEIGHT_PX))
    canvas[:-_STRIP_HEIGHT_PX] = cv2.cvtColor(frame.to_rgb(scaled_pixels), cv2.COLOR_RGB2BGR)
    return canvas


def _render_overlay(
    frame: Frame, histories: Sequence[Sequence[Status]], debug_images: DebugImages
) -> np.ndarray:
    """Return `frame` as a BGR image with labeled boxes, above a strip of per-person plots.

    `histories` has each person's recent statuses, oldest first. `debug_images` maps a person id to
    a function that renders the thumbnail beside that person's plot. The strip stays empty if each
    person would get less than `_MIN_PANEL_WIDTH_PX`.
    """
    frame_height, frame_width = frame.pixels.shape[:2]
    canvas = _create_canvas(frame, compute_canvas_size(frame_width, frame_height))
    canvas_width = canvas.shape[1]
    scale = canvas_width / frame_width
    labeled_boxes = [_create_labeled_box(history[-1], scale) for history in histories]
    draw_labeled_boxes(canvas[:-_STRIP_HEIGHT_PX], labeled_boxes)

    panel_width = min(canvas_width // max(len(histories), 1), _MAX_PANEL_WIDTH_PX)
    if panel_width < _MIN_PANEL_WIDTH_PX:
        return canvas
    for index, history in enumerate(histories):
        panel = canvas[-_STRIP_HEIGHT_PX:, index * panel_width : (index + 1) * panel_width]
        render_debug_image = debug_images.get(history[-1].person_id)
        debug_image = None if render_debug_image is None else render_debug_image()
        _draw_panel(panel, history, debug_image, frame.stamp)
    return canvas


def _create_labeled_box(status: Status, scale: float) -> LabeledBox:
    is_speaking = status.state is State.SPEAKING
    return LabeledBox(
        box=status.box.scale(scale, scale),
        text=format_caption(status),
        color=STATE_COLORS[status.state],
        thickness_px=_SPEAKING_BOX_THICKNESS_PX if is_speaking else _BOX_THICKNESS_PX,
    )


def _draw_panel(
    panel: np.ndarray, history: Sequence[Status], debug_image: np.ndarray | None, stamp: int
) -> None:
    """Draw one person's RGB `debug_image` at the left of `panel`, and id and plot at the right."""
    panel_width = panel.shape[1]
    side_px = min(_STRIP_HEIGHT_PX, panel_width // 2)
    if debug_image is not None:
        thumbnail = cv2.resize(debug_image, (side_px, side_px), interpolation=cv2.INTER_AREA)
        panel[:side_px, :side_px] = thumbnail[..., ::-1]

    plot_left = side_px + _PLOT_MARGIN_PX
    title = history[-1].person_id[:_MAX_ID_LENGTH]
    title_origin = (plot_left, _PANEL_TITLE_BASELINE_PX)
    cv2.putText(panel, title, title_origin, FONT, 0.45, _TEXT_COLOR, 1, cv2.LINE_AA)
    plot_region = Box(plot_left, _PLOT_TOP_PX, panel_width - _PLOT_MARGIN_PX, _PLOT_BOTTOM_PX)
    _draw_probability_plot(panel, plot_region, history, stamp)


def _draw_probability_plot(
    panel: np.ndarray, plot_region: Box, history: Sequence[Status], stamp: int
) -> None:
    """Plot the speaking probability over time, colored by state, with `stamp` at the right."""
    left, top, right, bottom = plot_region.round_corners()
    midline_y = (top + bottom) // 2
    cv2.line(panel, (left, midline_y), (right, midline_y), _MIDLINE_COLOR)

    previous_point = None
    for status in history:
        age_fraction = (stamp - status.stamp) / _PLOT_DURATION_NS
        if not 0 <= age_fraction <= 1:
            continue
        x = round(right - age_fraction * (right - left))
        y = round(bottom - status.probability * (bottom - top))
        if previous_point is None:
            previous_point = (x, y)
        cv2.line(panel, previous_point, (x, y), STATE_COLORS[status.state], 2, cv2.LINE_AA)
        previous_point = (x, y)
