"""Interpretation of detection boxes: what they enclose, their coordinates and their validity."""

from collections import Counter
from collections.abc import Sequence

from vad_ros.core.boxes import Box, Detection, Detections
from vad_ros.core.settings import MessageSettings

_MIN_BOX_SIDE_PX = 2.0
_MAX_BOX_SIDE_RATIO = 4.0  # Relative to the longer side of the image.
_MIN_IMAGE_OVERLAP = 0.25  # Intersection over minimum. A box with less is outside the image.

# Sources whose box kind the user cannot override.
_FIXED_BOX_KINDS = {
    'builtin': 'face',
    'hri_faces': 'face',
    'hri_bodies': 'person',
    'face_class': 'face',
}
# Sources whose default box kind is not `person`.
_DEFAULT_BOX_KINDS = {'labels': 'face', 'tracks': 'face'}


def resolve_box_kind(source: str, requested_kind: str = '') -> str:
    """Return whether the boxes from `source` enclose a `face` or a `person`.

    Args:
        source: A value of the `detector` setting; `face_class` for detections of the class
            `face`; or a file type: `boxes`, `labels`, `realvad`, or `tracks` for the track file
            that accompanies an interval table.
        requested_kind: The `box_kind` that the user specified, or empty for the default.
    """
    if source in _FIXED_BOX_KINDS:
        return _FIXED_BOX_KINDS[source]
    if requested_kind:
        return requested_kind
    return _DEFAULT_BOX_KINDS.get(source, 'person')


def map_box_to_image(
    box: Box, detector_size: tuple[float, float], fit: str, image_bounds: Box
) -> Box:
    """Map `box` from a detector's input image to the camera image.

    `detector_size` is the input's width and height. `fit` says how the camera image was resized
    to it: `stretch`, `crop` (central), `letterbox` (padded on both sides) or `letterbox_corner`
    (padded at the right or bottom).
    """
    detector_width, detector_height = detector_size
    scale_x = image_bounds.width / detector_width
    scale_y = image_bounds.height / detector_height
    if fit == 'stretch':
        return box.scale(scale_x, scale_y)

    scale = min(scale_x, scale_y) if fit == 'crop' else max(scale_x, scale_y)
    scaled_box = box.scale(scale, scale)
    if fit == 'letterbox_corner':
        return scaled_box

    # `letterbox` and `crop` center the image.
    offset_x = (image_bounds.width - detector_width * scale) / 2
    offset_y = (image_bounds.height - detector_height * scale) / 2
    return scaled_box.translate(offset_x, offset_y)


def map_detections_to_image(
    detections: Detections, image_bounds: Box, settings: MessageSettings
) -> Detections:
    """Map all boxes from the detector's coordinates, as `settings` gives them, to image pixels."""
    if settings.detector.startswith('hri_'):
        # ROS4HRI regions are normalized to the range from 0 to 1.
        detector_size = (1, 1)
        fit = 'stretch'
    elif settings.detector_width:
        detector_size = (settings.detector_width, settings.detector_height)
        fit = settings.detector_fit
    else:  # A `detector_width` of 0 means that the boxes are already in image pixels.
        return detections
    mapped_detections = [
        Detection(map_box_to_image(detection.box, detector_size, fit, image_bounds), detection.id)
        for detection in detections.people
    ]
    return Detections(detections.stamp, mapped_detections)


def filter_usable_detections(
    detections: Sequence[Detection], image_bounds: Box, counters: Counter[str]
) -> list[Detection]:
    """Return the detections whose box has a valid size and overlaps the image.

    Each side must be from `_MIN_BOX_SIDE_PX` to `_MAX_BOX_SIDE_RATIO` times the image's longer
    side, and the overlap at least `_MIN_IMAGE_OVERLAP`. Each detection increments `boxes_used`,
    `boxes_invalid` or `boxes_outside` in `counters`.
    """
    max_side_px = _MAX_BOX_SIDE_RATIO * max(image_bounds.width, image_bounds.height)
    usable_detections = []
    for detection in detections:
        box = detection.box
        # NaN and infinite coordinates fail these comparisons too.
        is_valid_size = (
            _MIN_BOX_SIDE_PX <= box.width <= max_side_px
            and _MIN_BOX_SIDE_PX <= box.height <= max_side_px
        )
        if not is_valid_size:
            counters['boxes_invalid'] += 1
        elif box.intersection_over_minimum(image_bounds) < _MIN_IMAGE_OVERLAP:
            counters['boxes_outside'] += 1
        else:
            counters['boxes_used'] += 1
            usable_detections.append(detection)
    return usable_detections
