"""Estimates the rotation of the camera image from face detection scores."""

import logging
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from vad_ros.core import MILLISECOND, Box, Frame
from vad_ros.faces.detectors import FaceDetector

# A face with this score is nearly always upright. That is enough to keep a settled rotation, but
# not to settle one.
UPRIGHT_FACE_SCORE = 0.89

_MIN_FACE_SCORE = 0.8  # A check whose scores are all lower is ignored.
_MIN_SCORE_TO_LEAVE_SETTLED_ROTATION = 0.87  # Prevents one unusual pose from rotating the image.
_SCORE_SMOOTHING_ALPHA = 0.35

# Another rotation is selected if its mean score exceeds the current rotation's by a margin,
# which starts at one step and grows by a step with each check that the current rotation wins.
_MARGIN_STEP = 0.04
_MAX_MARGIN = 0.15
_FIRST_CHECK_MARGIN = 0.2

_MIN_CHECK_INTERVAL_NS = 100 * MILLISECOND
_MAX_CHECK_INTERVAL_NS = 3000 * MILLISECOND
_NEVER_CHECKED = 0

_logger = logging.getLogger(__name__)


class SearchRegion(NamedTuple):
    """A region that may contain a face, and the detector input size that resolves that face."""

    box: Box
    input_size_px: int


class ImageRotationEstimator:
    """Maintains `quarter_turns`, the clockwise quarter turns that make the camera image upright.

    With a `face_detector`, the rotation changes when faces consistently score higher in another
    rotation, and checks become less frequent while none does. Without one, it is fixed.
    """

    def __init__(self, quarter_turns: int, face_detector: FaceDetector | None) -> None:
        """Start at `quarter_turns` clockwise. Without a `face_detector`, the rotation is fixed.

        A check scores a face in all four rotations. Another rotation is adopted when its mean score
        exceeds the current rotation's by `_required_margin`.
        """
        self.quarter_turns = quarter_turns
        self._face_detector = face_detector
        self._last_check_stamp = _NEVER_CHECKED
        self._check_interval_ns = _MIN_CHECK_INTERVAL_NS
        self._check_count = 0
        self._mean_scores: list[float] = []  # Indexed by additional quarter turns.
        self._required_margin = _MARGIN_STEP

    @property
    def is_settled(self) -> bool:
        """Whether the current rotation has won enough checks to require `_MAX_MARGIN` to change."""
        return self._required_margin == _MAX_MARGIN

    def record_upright_face(self, stamp: int) -> None:
        """Record that a face scored at least `UPRIGHT_FACE_SCORE` in the current rotation.

        If `is_settled`, postpone the next check of all four rotations, and reset the mean scores to
        favor the current rotation (index 0). Otherwise do nothing.
        """
        if self.is_settled:
            self._last_check_stamp = stamp
            self._check_interval_ns = _MAX_CHECK_INTERVAL_NS
            self._mean_scores = [UPRIGHT_FACE_SCORE, 0.0, 0.0, 0.0]

    def update_rotation(
        self, frame: Frame, get_search_regions: Callable[[Frame], Sequence[SearchRegion]]
    ) -> int:
        """If a check is due, score a face in all four rotations, and update `quarter_turns`.

        `frame` is already rotated by `quarter_turns`. Each check uses the next of the regions in
        which `get_search_regions(frame)` expects a face. Returns the number of quarter turns that
        were added, from 0 to 3.
        """
        if self._face_detector is None or not self._is_check_due(frame.stamp):
            return 0
        regions = get_search_regions(frame)
        if not regions:
            return 0
        self._record_check(frame.stamp)
        region = regions[self._check_count % len(regions)]

        scores = [_score_rotation(self._face_detector, frame, region, 0)]
        if self.is_settled and scores[0] >= UPRIGHT_FACE_SCORE:
            self.record_upright_face(frame.stamp)
            return 0
        for quarter_turns in (1, 2, 3):
            scores.append(_score_rotation(self._face_detector, frame, region, quarter_turns))
        if max(scores) < _MIN_FACE_SCORE:
            return 0
        return self._update_rotation_from_scores(scores)

    def _is_check_due(self, stamp: int) -> bool:
        """Return True before the first check, after the check interval, or if time has rewound."""
        if self._last_check_stamp == _NEVER_CHECKED:
            return True
        elapsed_ns = stamp - self._last_check_stamp
        return elapsed_ns < 0 or elapsed_ns >= self._check_interval_ns

    def _record_check(self, stamp: int) -> None:
        """Count a check at `stamp`, and lengthen the interval to the next one by half."""
        # A check at stamp 0 is recorded 1 ns later, to distinguish it from no check.
        self._last_check_stamp = stamp + 1 if stamp == _NEVER_CHECKED else stamp
        self._check_count += 1
        self._check_interval_ns = min(self._check_interval_ns * 3 // 2, _MAX_CHECK_INTERVAL_NS)

    def _update_rotation_from_scores(self, scores: list[float]) -> int:
        """Update the mean scores and the rotation, and return the number of quarter turns added.

        `scores[i]` is the newest face detection score after i more clockwise quarter turns. The
        rotation follows the running means of these. If another rotation's newest score exceeds
        `scores[0]` by `_required_margin`, the next check comes early. If `scores[0]` exceeds all
        others by `_MARGIN_STEP`, the required margin rises.
        """
        if self._mean_scores:
            mean_scores = [
                mean + _SCORE_SMOOTHING_ALPHA * (score - mean)
                for mean, score in zip(self._mean_scores, scores, strict=True)
            ]
            added_turns = self._select_rotation(mean_scores, self._required_margin)
        else:
            mean_scores = scores
            added_turns = self._select_rotation(mean_scores, _FIRST_CHECK_MARGIN)
        # Shift the list so that index 0 is the selected rotation.
        self._mean_scores = mean_scores[added_turns:] + mean_scores[:added_turns]

        if max(scores) >= scores[0] + self._required_margin:
            self._check_interval_ns = _MIN_CHECK_INTERVAL_NS
        elif scores[0] >= max(scores[1:]) + _MARGIN_STEP:
            self._required_margin = min(self._required_margin + _MARGIN_STEP, _MAX_MARGIN)

        if added_turns != 0:
            self.quarter_turns = (self.quarter_turns + added_turns) % 4
            self._required_margin = _MARGIN_STEP
            _logger.info(
                'Using image_rotation %d, at which the faces are upright', 90 * self.quarter_turns
            )
        return added_turns

    def _select_rotation(self, mean_scores: list[float], required_margin: float) -> int:
        """Return the number of clockwise quarter turns to add, or 0 to keep the current rotation.

        `mean_scores[i]` is the mean face score after i more turns. The best score must exceed
        `mean_scores[0]` by `required_margin` and, if `is_settled`, must also reach
        `_MIN_SCORE_TO_LEAVE_SETTLED_ROTATION`.
        """
        best_score = max(mean_scores)
        if best_score < mean_scores[0] + required_margin:
            return 0
        if self.is_settled and best_score < _MIN_SCORE_TO_LEAVE_SETTLED_ROTATION:
            return 0
        return mean_scores.index(best_score)


def _score_rotation(
    face_detector: FaceDetector, frame: Frame, region: SearchRegion, quarter_turns: int
) -> float:
    """Return the best face score in `region` after `quarter_turns` clockwise, or 0 for no face."""
    side_px = max(region.box.width, region.box.height)
    square = Box.from_center(region.box.x, region.box.y, side_px, side_px)
    roll = -quarter_turns * math.pi / 2
    faces = face_detector.detect_faces(frame, square, region.input_size_px, 0.0, roll)
    return max((face.score for face in faces), default=0.0)
