"""Validation of frames."""

import numpy as np
import pytest

from vad_ros import Frame, VadError


def test_pixels_that_do_not_match_the_encoding_are_rejected():
    with pytest.raises(VadError, match='are not bgr8'):
        Frame(0, np.zeros((4, 4), np.uint8))
