"""Simulate the H.264 compression of a network camera or a video file, on grayscale frames."""

from typing import Any

import av
import numpy as np


class VideoCodec:
    """An H.264 encoder and decoder for one stream of frames of `size`, which is (width, height).

    Unlike JPEG, H.264 repeats blocks that changed little since the previous frame, which removes
    both noise and small motion. `quantization_parameter` is from 0 (lossless) to 51.
    """

    def __init__(self, size: tuple[int, int], quantization_parameter: int) -> None:
        """`size` is (width, height), and `quantization_parameter` is H.264's QP, from 0 to 51."""
        # In H.264, the step is 1 at QP 4, and doubles with every 6.
        quantization_step = 2 ** ((quantization_parameter - 4) / 6)
        # An estimate of the intensity change that quantization discards.
        self.error_gray_levels = quantization_step / 6

        self._encoder: Any = av.CodecContext.create('libx264', 'w')
        self._encoder.width, self._encoder.height = size
        self._encoder.pix_fmt = 'gray'
        self._encoder.options = {
            'qp': str(quantization_parameter),
            'preset': 'veryfast',
            'tune': 'zerolatency',
        }
        self._encoder.thread_count = 1
        self._decoder: Any = av.CodecContext.create('h264', 'r')
        self._decoder.thread_count = 1

    def transcode_frame(self, gray_pixels: np.ndarray) -> np.ndarray:
        """Encode the stream's next frame, and return it decoded."""
        (packet,) = self._encoder.encode(av.VideoFrame.from_ndarray(gray_pixels, 'gray'))
        (frame,) = self._decoder.decode(packet)
        padded_rows = np.frombuffer(frame.planes[0], np.uint8).reshape(frame.height, -1)
        return padded_rows[:, : frame.width].copy()
