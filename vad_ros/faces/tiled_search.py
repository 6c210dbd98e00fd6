"""The built-in detector, which searches the whole frame for faces at a bounded cost."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from vad_ros.core import MAX_DETECTIONS, Box, Frame
from vad_ros.faces.detectors import (
    FULL_FRAME_INPUT_SIZE_PX,
    FULL_FRAME_MIN_SCORE,
    FaceDetection,
    FaceDetector,
)
from vad_ros.faces.face_search import TILTED_SEARCH_ROLL_RAD, redetect_face
from vad_ros.faces.face_tracker import FaceTracker

_TILE_INPUT_SIZE_PX = 256
_MIN_TILE_SIZE_PX = 0.75 * _TILE_INPUT_SIZE_PX
_TILES_PER_LONGER_SIDE = 6  # Not counting the overlap.
_TILE_OVERLAP_FRACTION = 0.2
# A larger face may be cut by the edge of the tile, and is left to the full-frame pass.
_MAX_FACE_HEIGHT_TILE_FRACTION = _TILE_OVERLAP_FRACTION * 1.5
_DUPLICATE_OVERLAP_THRESHOLD = 0.5

_MOTION_GRID_COLUMNS = 96
_MOTION_GRID_ROWS = 54
_MOTION_PIXELS_PER_CELL = 4  # Along each side of a grid cell.
_MOTION_THRESHOLD_GRAY_LEVELS = 12
_BASELINE_MOTION_PER_SCAN = 1e-3  # Ensures that static tiles are searched too.
_BODY_WIDTH_FACE_HEIGHTS = 3
_BODY_HEIGHT_FACE_HEIGHTS = 4

# The roll of the extra full-frame pass when no face is detected, by scan. 0 means no extra pass.
_FALLBACK_ROLL_CYCLE_RAD = (0.0, TILTED_SEARCH_ROLL_RAD, 0.0, -TILTED_SEARCH_ROLL_RAD)


class TiledFaceDetector:
    """Redetects the tracked faces, and searches for new ones at two scales.

    Large faces are detected in the downscaled frame. Small faces are detected in one tile per
    scan: the tile that has accumulated the most motion since it was last searched.
    """

    def __init__(self, face_detector: FaceDetector) -> None:
        self._face_detector = face_detector
        self._scan_count = 0
        self._tile_scheduler = _TileScheduler()

    def scan_frame(
        self, frame: Frame, face_trackers: Sequence[FaceTracker], expected_face_count: int
    ) -> list[FaceDetection]:
        """Redetect the tracked faces, search for new ones, and return all without duplicates.

        The full-frame pass runs on every second scan, and whenever fewer than `expected_face_count`
        faces (or none) are redetected. If there is still no face, every second scan searches for
        tilted faces. A frame larger than `_TILE_INPUT_SIZE_PX` also has one tile searched for small
        faces. At most `MAX_DETECTIONS` faces are returned.
        """
        self._scan_count += 1
        faces = []
        for face_tracker in face_trackers:
            face = redetect_face(self._face_detector, frame, face_tracker)
            if face is not None:
                faces.append(face)

        if len(faces) < max(expected_face_count, 1) or self._scan_count % 2 == 1:
            faces += self._search_full_frame(frame, roll_rad=0.0)
        fallback_roll = _FALLBACK_ROLL_CYCLE_RAD[self._scan_count % len(_FALLBACK_ROLL_CYCLE_RAD)]
        if not faces and fallback_roll != 0:
            faces += self._search_full_frame(frame, fallback_roll)
        if max(frame.pixels.shape[:2]) > _TILE_INPUT_SIZE_PX:
            faces += self._search_next_tile(frame, [face.box for face in faces])
        return _remove_duplicates(faces)[:MAX_DETECTIONS]

    def _search_full_frame(self, frame: Frame, roll_rad: float) -> list[FaceDetection]:
        """Return the faces in the whole frame, expecting a clockwise tilt of `roll_rad`."""
        input_size_px = min(FULL_FRAME_INPUT_SIZE_PX, max(frame.pixels.shape[:2]))
        return self._face_detector.detect_faces(
            frame, frame.bounds, input_size_px, FULL_FRAME_MIN_SCORE, roll_rad
        )

    def _search_next_tile(self, frame: Frame, face_boxes: Sequence[Box]) -> list[FaceDetection]:
        """Return the faces in the tile with the most motion away from known `face_boxes`.

        A face taller than `_MAX_FACE_HEIGHT_TILE_FRACTION` of the tile may be cut by its edge, and
        is left to the full-frame pass.
        """
        tile = self._tile_scheduler.select_tile(frame, face_boxes)
        faces = self._face_detector.detect_faces(
            frame, tile, _TILE_INPUT_SIZE_PX, FULL_FRAME_MIN_SCORE
        )
        max_height_px = _MAX_FACE_HEIGHT_TILE_FRACTION * tile.height
        return [face for face in faces if face.box.height < max_height_px]


class _TileScheduler:
    """Accumulates image motion on a coarse grid, to prioritize the tiles."""

    def __init__(self) -> None:
        self._previous_gray_image: np.ndarray | None = None
        self._motion_grid = np.zeros((_MOTION_GRID_ROWS, _MOTION_GRID_COLUMNS), np.float32)

    def select_tile(self, frame: Frame, face_boxes: Sequence[Box]) -> Box:
        """Return the image tile to search next for new faces: the one with the most motion.

        This adds the motion in `frame` to a coarse grid, and zeroes the cells on the bodies of
        `face_boxes`, since those people are already detected. The selected tile's cells are zeroed
        too, so that the next call prefers another tile.
        """
        image_bounds = frame.bounds
        self._accumulate_motion(frame)
        for face in face_boxes:
            body_box = Box.from_center(
                face.x,
                face.y + face.height,
                _BODY_WIDTH_FACE_HEIGHTS * face.height,
                _BODY_HEIGHT_FACE_HEIGHTS * face.height,
            )
            self._get_grid_cells(body_box, image_bounds).fill(0)

        def sum_motion(tile: Box) -> float:
            return float(self._get_grid_cells(tile, image_bounds).sum())

        best_tile = max(_create_tiles(image_bounds), key=sum_motion)
        self._get_grid_cells(best_tile, image_bounds).fill(0)
        return best_tile

    def _accumulate_motion(self, frame: Frame) -> None:
        """Add each cell's change since the previous call to `_motion_grid`, and store the image.

        A cell gains the square root of its fraction of changed pixels, which favors small moving
        objects, plus a constant, so that static tiles are eventually searched too.
        """
        grid_size = (_MOTION_GRID_COLUMNS, _MOTION_GRID_ROWS)
        motion_image_size = (
            _MOTION_PIXELS_PER_CELL * _MOTION_GRID_COLUMNS,
            _MOTION_PIXELS_PER_CELL * _MOTION_GRID_ROWS,
        )
        gray_image = frame.to_gray(cv2.resize(frame.pixels, motion_image_size))
        if self._previous_gray_image is not None:
            difference = cv2.absdiff(gray_image, self._previous_gray_image)
            motion_mask = (difference > _MOTION_THRESHOLD_GRAY_LEVELS).astype(np.float32)
            moving_fractions = cv2.resize(motion_mask, grid_size, interpolation=cv2.INTER_AREA)
            self._motion_grid += np.sqrt(moving_fractions)
        self._motion_grid += _BASELINE_MOTION_PER_SCAN
        self._previous_gray_image = gray_image

    def _get_grid_cells(self, box: Box, image_bounds: Box) -> np.ndarray:
        """Return a writable view of the grid cells under `box`, which is in image pixels."""
        grid_box = box.scale(
            _MOTION_GRID_COLUMNS / image_bounds.width, _MOTION_GRID_ROWS / image_bounds.height
        )
        x1, y1, x2, y2 = (max(coordinate, 0) for coordinate in grid_box.round_corners())
        return self._motion_grid[y1:y2, x1:x2]


def _create_tiles(image_bounds: Box) -> list[Box]:
    """Return overlapping square tiles that cover the image, row by row."""
    longer_side_px = max(image_bounds.width, image_bounds.height)
    tile_size_px = max(_MIN_TILE_SIZE_PX, longer_side_px / _TILES_PER_LONGER_SIDE)
    x_offsets = _compute_tile_offsets(image_bounds.width, tile_size_px)
    y_offsets = _compute_tile_offsets(image_bounds.height, tile_size_px)
    return [Box(x, y, x + tile_size_px, y + tile_size_px) for y in y_offsets for x in x_offsets]


def _compute_tile_offsets(image_length_px: float, tile_size_px: float) -> list[float]:
    """Return the evenly spaced start coordinates of the tiles along one axis."""
    max_offset_px = max(image_length_px - tile_size_px, 0)
    tile_count = math.ceil(max_offset_px / tile_size_px / (1 - _TILE_OVERLAP_FRACTION)) + 1
    offsets: list[float] = np.linspace(0, max_offset_px, tile_count).tolist()
    return offsets


def _remove_duplicates(faces: Sequence[FaceDetection]) -> list[FaceDetection]:
    """Return `faces`, less those that overlap a kept face by `_DUPLICATE_OVERLAP_THRESHOLD`."""
    unique_faces: list[FaceDetection] = []
    for face in faces:
        overlaps = (face.box.intersection_over_minimum(other.box) for other in unique_faces)
        if all(overlap < _DUPLICATE_OVERLAP_THRESHOLD for overlap in overlaps):
            unique_faces.append(face)
    return unique_faces
