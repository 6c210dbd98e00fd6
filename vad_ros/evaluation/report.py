"""Write a self-contained HTML page with metrics, timelines, curves and the worst errors."""

import base64
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import jinja2
import numpy as np
from sklearn.calibration import calibration_curve
from sklearn.metrics import precision_recall_curve, roc_curve

from vad_ros.core import Box, Frame
from vad_ros.evaluation.blocks import CALIBRATION_BIN_COUNT, Block, to_block_arrays
from vad_ros.evaluation.clip_result import MAX_ERROR_CASE_COUNT, ClipResult, ErrorCase
from vad_ros.evaluation.formatting import build_overall_table, build_person_table, describe_gaps
from vad_ros.evaluation.report_sections import build_report_sections, describe_settings
from vad_ros.recordings.corpus import Clip

_TEMPLATE_PATH = Path(__file__).with_name('report.html')
_THUMBNAIL_OFFSETS_FRAMES = (8, 4, 0)  # Before an error's frame. Several frames show the motion.
_THUMBNAIL_SIZE_PX = 160
_THUMBNAIL_FACE_HEIGHTS = 2  # The side of the cropped square, in face heights.
_MAX_CURVE_POINT_COUNT = 300


class _Curve(NamedTuple):
    """A plot over the unit square."""

    title: str
    x_label: str
    y_label: str
    svg_points: str
    operating_point: tuple[float, float] | None  # The (x, y) that the predicted states reach.


class _ErrorFigure(NamedTuple):
    recording_name: str
    error_case: ErrorCase
    jpeg_base64: str | None


def write_report(
    path: Path, summary: Mapping[str, Any], results: Sequence[ClipResult], clips: Sequence[Clip]
) -> None:
    """Write the HTML report to `path`. `summary` is the content of `evaluation.json`.

    `clips` has the clip of each result, from which face thumbnails are read. Pass an empty sequence
    for a page without images.
    """
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(_TEMPLATE_PATH.read_text(encoding='utf-8'))
    page = template.render(
        is_model_labeled=summary['model_labelled'],
        settings_description=describe_settings(summary['settings']),
        overall_table=build_overall_table(summary),
        sections=build_report_sections(summary),
        person_table=build_person_table(summary),
        results=results,
        describe_gaps=describe_gaps,
        probability_paths_by_result=[_build_probability_paths(result) for result in results],
        curves=_build_curves([block for result in results for block in result.blocks]),
        error_figures=_build_error_figures(results, clips),
    )
    path.write_text(page, encoding='utf-8', errors='replace')


def _build_probability_paths(result: ClipResult) -> dict[str, str]:
    """Return SVG path data that plots each person's speech probability over time, by person id.

    There is a point for each 10-frame block. x is in seconds, or is the block index if the result
    has no times (a dataset of still images). y is 1 - probability, because SVG's y points down.
    """
    paths = {}
    for person_id, blocks in itertools.groupby(result.blocks, key=lambda block: block.person_id):
        commands = []
        previous_index = None
        for block in blocks:
            if result.block_end_times_s:
                x = result.block_end_times_s[block.block_index]
            else:
                x = block.block_index
            y = 1 - block.probability
            # The line is interrupted wherever a block is missing.
            command = 'L' if previous_index == block.block_index - 1 else 'M'
            commands.append(f'{command}{x:.2f} {y:.2f}')
            previous_index = block.block_index
        paths[person_id] = ''.join(commands)
    return paths


def _build_curves(blocks: Sequence[Block]) -> list[_Curve]:
    """Return the ROC, precision-recall and calibration curves, or [] unless both classes occur.

    Each block (10 frames of one person) is a sample. An operating point marks the detector's actual
    SPEAKING predictions.
    """
    labels, predictions, probabilities = to_block_arrays(blocks)
    if labels.all() or not labels.any():
        return []
    false_positive_rates, true_positive_rates, _ = roc_curve(labels, probabilities)
    precisions, recalls, _ = precision_recall_curve(labels, probabilities)
    speaking_fractions, mean_probabilities = calibration_curve(
        labels, probabilities, n_bins=CALIBRATION_BIN_COUNT, strategy='uniform'
    )

    recall = float(predictions[labels].mean())
    false_positive_rate = float(predictions[~labels].mean())
    precision_recall_point = None
    if predictions.any():
        precision_recall_point = (recall, float(labels[predictions].mean()))
    return [
        _Curve(
            title='ROC',
            x_label='Silent blocks called speaking',
            y_label='Recall',
            svg_points=_format_svg_points(false_positive_rates, true_positive_rates),
            operating_point=(false_positive_rate, recall),
        ),
        _Curve(
            title='Precision and recall',
            x_label='Recall',
            y_label='Precision',
            svg_points=_format_svg_points(recalls, precisions),
            operating_point=precision_recall_point,
        ),
        _Curve(
            title='Calibration',
            x_label='Probability given',
            y_label='Share that was speaking',
            svg_points=_format_svg_points(mean_probabilities, speaking_fractions),
            operating_point=None,
        ),
    ]


def _format_svg_points(x: np.ndarray, y: np.ndarray) -> str:
    """Subsample a curve evenly, and format it for an SVG polyline, whose y axis points down."""
    sample_positions = np.linspace(0, len(x) - 1, _MAX_CURVE_POINT_COUNT)
    indices = np.unique(sample_positions.round().astype(int))
    return ' '.join(f'{x[index]:.3f},{1 - y[index]:.3f}' for index in indices)


def _build_error_figures(
    results: Sequence[ClipResult], clips: Sequence[Clip]
) -> list[_ErrorFigure]:
    """Return figures for the `MAX_ERROR_CASE_COUNT` largest errors in `results`, largest first.

    `clips[i]` is the clip of `results[i]`. A figure's face thumbnail is `None` if `clips` is empty
    or the recording has no images.
    """
    indexed_cases = [
        (result_index, error_case)
        for result_index, result in enumerate(results)
        for error_case in result.error_cases
    ]
    indexed_cases.sort(key=lambda pair: -pair[1].absolute_error)
    worst_cases = indexed_cases[:MAX_ERROR_CASE_COUNT]

    thumbnails = {}
    for clip_index, clip in enumerate(clips):
        clip_cases = [case for result_index, case in worst_cases if result_index == clip_index]
        if clip_cases and results[clip_index].has_images:
            for error_case, jpeg_base64 in _read_thumbnails(clip, clip_cases).items():
                thumbnails[clip_index, error_case] = jpeg_base64
    return [
        _ErrorFigure(results[result_index].name, case, thumbnails.get((result_index, case)))
        for result_index, case in worst_cases
    ]


def _read_thumbnails(clip: Clip, error_cases: Sequence[ErrorCase]) -> dict[ErrorCase, str]:
    """Return a base64 JPEG for each error case, omitting cases for which no frame is read.

    Each JPEG joins the face crops from `_THUMBNAIL_OFFSETS_FRAMES` frames before the error.
    """
    frame_indices = {
        max(error_case.frame_index - offset, 0)
        for error_case in error_cases
        for offset in _THUMBNAIL_OFFSETS_FRAMES
    }
    last_frame_index = max(frame_indices)
    crops_by_case: dict[ErrorCase, list[np.ndarray]] = {case: [] for case in error_cases}
    for recorded_frame in clip.open_recording().read_frames(frame_indices):
        for error_case, crops in crops_by_case.items():
            if error_case.frame_index - recorded_frame.frame_index in _THUMBNAIL_OFFSETS_FRAMES:
                crops.append(_crop_thumbnail(recorded_frame.frame, error_case.face))
        if recorded_frame.frame_index == last_frame_index:
            break
    return {
        error_case: _encode_base64_jpeg(np.hstack(crops))
        for error_case, crops in crops_by_case.items()
        if crops
    }


def _crop_thumbnail(frame: Frame, face: Box) -> np.ndarray:
    """Return a square BGR crop whose center is a tenth of its side below the face's center."""
    side_px = _THUMBNAIL_FACE_HEIGHTS * max(face.height, 1)
    region = Box.from_center(face.x, face.y + side_px / 10, side_px, side_px)
    rgb_crop = frame.crop_region(region, (_THUMBNAIL_SIZE_PX, _THUMBNAIL_SIZE_PX))
    return rgb_crop[..., ::-1]


def _encode_base64_jpeg(bgr_image: np.ndarray) -> str:
    _, jpeg_buffer = cv2.imencode('.jpg', bgr_image)
    return base64.b64encode(jpeg_buffer.tobytes()).decode()
