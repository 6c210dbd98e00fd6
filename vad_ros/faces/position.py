"""The position of a face relative to the camera."""

from typing import NamedTuple

# The median height of the face detectors' boxes on 64 adults, assuming an interpupillary distance
# of 63 mm.
FACE_HEIGHT_M = 0.183


class FacePosition(NamedTuple):
    """Where a face is, and whether it points at the camera.

    Attributes:
        direction: A unit vector in the optical frame (x right, y down, z forward), or zeros
            without a calibration.
        facing: The probability that the face points at the camera, or NaN if unknown.
        distance: The distance from the camera in meters, or NaN if unknown.
    """

    direction: tuple[float, float, float]
    facing: float
    distance: float
