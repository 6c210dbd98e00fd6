"""Write browser-compatible videos, with a variable frame rate and optional audio."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np

from vad_ros.core import SECOND, InputError
from vad_ros.recordings.audio_reader import AudioChunk
from vad_ros.recordings.video_reader import open_media

AUDIO_SAMPLE_RATE_HZ = 48000

_VIDEO_CLOCK_RATE_HZ = 90_000
_MAX_FRAME_RATE_DENOMINATOR = 1001  # Represents NTSC rates, such as 30000/1001, exactly.
# A frame interval outside these two limits is replaced by the nominal frame period.
_MIN_FRAME_INTERVAL_S = 0.001
_MAX_FRAME_INTERVAL_S = 10.0
_MAX_AUDIO_DRIFT_S = 0.1  # Beyond this, the audio is padded or trimmed to match the video.


class _CodecProfile(NamedTuple):
    """FFmpeg encoder names, and the options of the video encoder."""

    video_codec: str
    video_options: Mapping[str, str]
    audio_codec: str


_H264_PROFILE = _CodecProfile('libx264', {'preset': 'veryfast', 'crf': '21'}, 'aac')
_DRAFT_PROFILE = _CodecProfile('libx264', {'preset': 'ultrafast', 'crf': '25'}, 'aac')
_VP9_PROFILE = _CodecProfile(
    'libvpx-vp9', {'deadline': 'realtime', 'cpu-used': '8', 'crf': '30', 'b': '0'}, 'libopus'
)
_PROFILES_BY_SUFFIX = {
    '.mp4': _H264_PROFILE,
    '.m4v': _H264_PROFILE,
    '.mov': _H264_PROFILE,
    '.mkv': _H264_PROFILE,
    '.webm': _VP9_PROFILE,
}
_MATROSKA_SUFFIXES = ('.mkv', '.webm')


class _VideoEncoder:
    """Encodes frames into a PyAV container, and interleaves the audio that accompanies them.

    Long gaps and backward steps in the input stamps are removed, so the output clock is
    `_removed_time_s` behind the input clock.
    """

    def __init__(
        self,
        container: Any,
        profile: _CodecProfile,
        frame_period_s: float,
        size: tuple[int, int],
        audio_chunks: Iterator[AudioChunk],
    ) -> None:
        """Add a video stream to the PyAV `container`, and an audio stream if there is any audio.

        `size` is (width, height) in pixels. Each of `audio_chunks` is (start time in seconds on the
        clock of the frame stamps, mono samples).
        """
        self._container = container
        self._frame_period_s = frame_period_s
        self._video_stream = _add_video_stream(container, profile, frame_period_s, size)
        self._audio_chunks = audio_chunks
        self._next_audio_chunk = next(audio_chunks, None)
        self._audio_stream: Any = None
        if self._next_audio_chunk is not None:
            self._audio_stream = container.add_stream(
                profile.audio_codec, AUDIO_SAMPLE_RATE_HZ, layout='mono'
            )
        self._last_frame_time_s = -frame_period_s  # One period before a first frame at time 0.
        self._removed_time_s = 0.0  # Input time minus output time, after stamp jumps are cut out.
        self._written_sample_count = 0

    def write_frame(self, stamp: int, pixels: np.ndarray) -> None:
        """Encode a BGR image, and the audio chunks that start before its frame period ends."""
        frame_time_s = self._advance_clock(stamp)
        video_frame = av.VideoFrame.from_ndarray(pixels, format='bgr24')
        video_frame.pts = round(frame_time_s * _VIDEO_CLOCK_RATE_HZ)
        video_frame.time_base = Fraction(1, _VIDEO_CLOCK_RATE_HZ)
        self._mux_video_packets(self._video_stream.encode(video_frame))
        self._write_audio_until(frame_time_s + self._frame_period_s)

    def flush(self) -> None:
        """Write the packets that the encoders still buffer."""
        self._mux_video_packets(self._video_stream.encode())
        if self._audio_stream is not None:
            self._container.mux(self._audio_stream.encode())

    def _advance_clock(self, stamp: int) -> float:
        """Advance the output clock to the frame at `stamp`, and return its time in seconds.

        A frame interval outside [`_MIN_FRAME_INTERVAL_S`, `_MAX_FRAME_INTERVAL_S`] is replaced by
        one frame period. `_removed_time_s` accumulates the resulting input time minus output time.
        """
        input_time_s = stamp / SECOND
        frame_time_s = input_time_s - self._removed_time_s
        interval_s = frame_time_s - self._last_frame_time_s
        if not _MIN_FRAME_INTERVAL_S <= interval_s <= _MAX_FRAME_INTERVAL_S:
            frame_time_s = self._last_frame_time_s + self._frame_period_s
        self._last_frame_time_s = frame_time_s
        self._removed_time_s = input_time_s - frame_time_s
        return frame_time_s

    def _mux_video_packets(self, packets: Iterable[Any]) -> None:
        for packet in packets:
            # Players omit the last frame if its packet has no duration.
            packet.duration = round(self._frame_period_s / packet.time_base)
            self._container.mux(packet)

    def _write_audio_until(self, end_time_s: float) -> None:
        """Encode the audio chunks that start before `end_time_s` on the output clock."""
        while self._next_audio_chunk is not None:
            input_start_s, samples = self._next_audio_chunk
            # Shift the audio by the stamp jumps that were cut from the video.
            start_s = input_start_s - self._removed_time_s
            if start_s >= end_time_s:
                return
            samples = self._align_samples(samples, start_s)
            if len(samples):
                self._encode_samples(samples)
            self._next_audio_chunk = next(self._audio_chunks, None)

    def _align_samples(self, samples: np.ndarray, start_s: float) -> np.ndarray:
        """Pad or trim the start of `samples` so that they play at the output time `start_s`.

        Only the first chunk is aligned exactly. Later ones may drift by `_MAX_AUDIO_DRIFT_S`.
        """
        gap_s = start_s - self._written_sample_count / AUDIO_SAMPLE_RATE_HZ
        if self._written_sample_count > 0 and abs(gap_s) <= _MAX_AUDIO_DRIFT_S:
            return samples
        gap_sample_count = round(gap_s * AUDIO_SAMPLE_RATE_HZ)
        if gap_sample_count > 0:
            return np.pad(samples, (gap_sample_count, 0))
        overlap_sample_count = -gap_sample_count
        return samples[overlap_sample_count:]

    def _encode_samples(self, samples: np.ndarray) -> None:
        """Append mono float32 `samples`, of shape (sample_count,), to the audio stream."""
        audio_frame = av.AudioFrame.from_ndarray(samples[np.newaxis], format='flt', layout='mono')
        audio_frame.sample_rate = AUDIO_SAMPLE_RATE_HZ
        audio_frame.pts = self._written_sample_count
        audio_frame.time_base = Fraction(1, AUDIO_SAMPLE_RATE_HZ)
        self._written_sample_count += len(samples)
        self._container.mux(self._audio_stream.encode(audio_frame))


@contextmanager
def open_video_writer(
    path: Path,
    frame_rate: float,
    size: tuple[int, int],
    audio_chunks: Iterable[AudioChunk] = (),
    *,
    draft: bool = False,
) -> Iterator[Callable[[int, np.ndarray], None]]:
    """Yield a function `write_frame(stamp, pixels)` that appends a BGR image to a new video.

    Args:
        path: The output file. Its suffix selects the container and the codecs.
        frame_rate: The nominal frame rate in Hz. Each frame is displayed at its own stamp, which
            is relative to the first frame.
        size: The even (width, height) in pixels to which images are scaled.
        audio_chunks: Pairs of (start time in seconds, mono float32 samples at
            `AUDIO_SAMPLE_RATE_HZ`).
        draft: Use H.264 settings that take half the time and give twice the file size.
    """
    suffix = path.suffix.lower()
    if suffix not in _PROFILES_BY_SUFFIX:
        raise InputError(
            f'cannot write a video of type {path.suffix!r}; use {", ".join(_PROFILES_BY_SUFFIX)}'
        )
    profile = _DRAFT_PROFILE if draft else _PROFILES_BY_SUFFIX[suffix]
    # With faststart, the index precedes the data, so playback starts before the download ends.
    container_options = {} if suffix in _MATROSKA_SUFFIXES else {'movflags': '+faststart'}
    container = open_media(path, 'w', container_options=container_options)
    try:
        encoder = _VideoEncoder(container, profile, 1 / frame_rate, size, iter(audio_chunks))
        yield encoder.write_frame
        encoder.flush()
    except BaseException:
        # An error in closing the file must not replace the original exception.
        with suppress(av.FFmpegError):
            container.close()
        raise
    container.close()


def _add_video_stream(
    container: Any, profile: _CodecProfile, frame_period_s: float, size: tuple[int, int]
) -> Any:
    """Add a YUV 4:2:0 stream of `size` (width, height) to a PyAV container, and return it."""
    frame_rate = Fraction(1 / frame_period_s).limit_denominator(_MAX_FRAME_RATE_DENOMINATOR)
    stream = container.add_stream(profile.video_codec, frame_rate)
    stream.time_base = Fraction(1, _VIDEO_CLOCK_RATE_HZ)
    encoder = stream.codec_context
    encoder.options = dict(profile.video_options)
    encoder.pix_fmt = 'yuv420p'
    encoder.time_base = Fraction(1, _VIDEO_CLOCK_RATE_HZ)
    encoder.width, encoder.height = size
    return stream
