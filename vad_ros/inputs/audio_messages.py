"""Parses `audio_common_msgs` messages into audio chunks, live or from a bag.

Two packages have that name. The messages of mgonzs13's carry their own format. Those of
ros-drivers' carry only bytes, whose format a separate `AudioInfo` message announces.
"""

from typing import Any, NamedTuple

import numpy as np

from vad_ros.core.audio import PCM_FORMAT_PATTERN, Audio, normalize_audio_format
from vad_ros.core.errors import InputError
from vad_ros.core.time import SECOND, get_stamp

STAMPED_AUDIO_TYPES = (
    'audio_common_msgs/msg/AudioStamped',
    'audio_common_msgs/msg/AudioDataStamped',
)
AUDIO_TYPES = (*STAMPED_AUDIO_TYPES, 'audio_common_msgs/msg/AudioData')
AUDIO_INFO_TYPE = 'audio_common_msgs/msg/AudioInfo'

# Values of `AudioInfo.coding_format` that mean uncompressed samples.
_PCM_CODING_FORMATS = ('wave', 'wav', 'pcm', 'raw', '')
# A self-describing message has one `<dtype>_data` array for each of these, and fills one.
_SAMPLE_ARRAY_DTYPES = ('float32', 'int32', 'int16', 'int8', 'uint8')
# NumPy's dtype kind for the first letter of a sample format such as `s16le`.
_DTYPE_KINDS = {'s': 'i', 'u': 'u', 'f': 'f'}


class _DecodedSamples(NamedTuple):
    """Samples in shape (samples, channels), or an empty array if none is complete yet."""

    samples: np.ndarray
    rate_hz: int


class AudioParser:
    """Parses one stream of audio messages.

    A non-empty `audio_format` gives the format of raw bytes, and overrides any `AudioInfo`.
    """

    def __init__(self, audio_format: str = '') -> None:
        """`audio_format` is `mp3`, or PCM as SAMPLE_FORMAT:RATE:CHANNELS, such as `s16le:16000:1`.

        If it is empty, the format comes from `AudioInfo` messages.
        """
        self._configured_format = audio_format
        self._announced_format = ''  # From the newest `AudioInfo` message.
        self._leftover_bytes = b''  # The incomplete PCM frame at the end of the last message.
        self._mp3_decoder: Any = None

    def set_audio_info(self, info: Any) -> None:
        """Record the format that a ros-drivers `AudioInfo` announces. Ignore other messages."""
        if not hasattr(info, 'coding_format'):
            return
        if info.coding_format.lower() in _PCM_CODING_FORMATS:
            self._announced_format = f'{info.sample_format}:{info.sample_rate}:{info.channels}'
        else:
            self._announced_format = info.coding_format

    def parse_message(self, message: Any, arrival_stamp: int) -> Audio | None:
        """Return the audio in `message`, or None if it completes no sample.

        Audio without a stamp is taken to end at `arrival_stamp`. Raise `InputError` if the message
        is corrupt or its format is unknown.
        """
        payload = getattr(message, 'audio', message)
        if hasattr(payload, 'data'):  # ros-drivers' `audio_common_msgs`: bytes without a format.
            samples, rate_hz = self._decode_bytes(bytes(payload.data))
        elif hasattr(payload, 'info'):  # mgonzs13's package: typed arrays with their format.
            samples, rate_hz = _read_sample_arrays(payload)
        else:
            raise InputError('the message is corrupt, or holds no audio')
        if len(samples) == 0:
            return None

        stamp = get_stamp(message) if hasattr(message, 'header') else None
        if stamp is None:
            # Avoid dividing by a rate of 0, so that `Audio` can reject it with a clear error.
            duration_ns = len(samples) * SECOND // max(rate_hz, 1)
            stamp = arrival_stamp - duration_ns
        return Audio(stamp, samples, rate_hz)

    def _decode_bytes(self, data: bytes) -> _DecodedSamples:
        """Decode the stream's next bytes as PCM or MP3, and return the samples and their rate.

        The `audio_format` setting takes precedence over the format that `AudioInfo` announced.
        """
        audio_format = self._configured_format or self._announced_format
        if not audio_format:
            raise InputError(
                'no AudioInfo gives the format of the audio bytes; set audio_format '
                '(--audio-format) to mp3, or like s16le:16000:1'
            )
        pcm_match = PCM_FORMAT_PATTERN.fullmatch(normalize_audio_format(audio_format))
        if pcm_match is None:
            return self._decode_mp3(data)
        sample_format, rate_text, channel_text = pcm_match.groups()
        samples = self._decode_pcm(data, sample_format, channel_count=int(channel_text))
        return _DecodedSamples(samples, int(rate_text))

    def _decode_pcm(self, data: bytes, sample_format: str, channel_count: int) -> np.ndarray:
        """Decode interleaved PCM to shape (samples, channels).

        The bytes of an incomplete last PCM frame are buffered for the next call. `sample_format` is
        a type letter, the bit depth and an optional byte order, such as `s16le` or `u8`.
        """
        bit_depth = int(sample_format[1:3])
        sample_bytes = bit_depth // 8
        data = self._leftover_bytes + data
        complete_length = len(data) - len(data) % (sample_bytes * channel_count)
        self._leftover_bytes = data[complete_length:]
        data = data[:complete_length]

        is_big_endian = sample_format.endswith('be')
        if bit_depth == 24:
            data = _widen_24_to_32_bits(data, is_big_endian=is_big_endian)
            sample_bytes = 4
        byte_order = '>' if is_big_endian else '<'
        dtype = f'{byte_order}{_DTYPE_KINDS[sample_format[0]]}{sample_bytes}'
        return np.frombuffer(data, dtype).reshape(-1, channel_count)

    def _decode_mp3(self, data: bytes) -> _DecodedSamples:
        """Decode the MP3 frames that `data` completes. The decoder buffers the remainder."""
        import av

        if self._mp3_decoder is None:
            self._mp3_decoder = av.CodecContext.create('mp3', 'r')
        try:
            frames = []
            if data:  # Parsing empty input would flush the decoder.
                for packet in self._mp3_decoder.parse(data):
                    frames.extend(self._mp3_decoder.decode(packet))
            if not frames:
                return _DecodedSamples(np.zeros(0), rate_hz=0)
            samples = np.concatenate([frame.to_ndarray().T for frame in frames])
        except (av.FFmpegError, ValueError) as error:
            raise InputError('the bytes are not mp3; set audio_format (--audio-format)') from error
        return _DecodedSamples(samples, frames[0].sample_rate)


def _widen_24_to_32_bits(data: bytes, *, is_big_endian: bool) -> bytes:
    """Add a zero least significant byte to each sample, since NumPy has no 24-bit integer."""
    samples = np.frombuffer(data, np.uint8).reshape(-1, 3)
    padding_index = 3 if is_big_endian else 0
    return np.insert(samples, padding_index, 0, axis=1).tobytes()


def _read_sample_arrays(audio: Any) -> _DecodedSamples:
    """Return the samples, in shape (samples, channels), and the rate of an `Audio` message.

    The message has one array for each sample type and fills only one, so the longest is used.
    """
    arrays = [
        np.asarray(getattr(audio.audio_data, f'{dtype}_data'), dtype)
        for dtype in _SAMPLE_ARRAY_DTYPES
    ]
    samples = max(arrays, key=len)
    channel_count = audio.info.channels
    if channel_count < 1 or len(samples) % channel_count != 0:
        raise InputError(f'{len(samples)} samples cannot be split into {channel_count} channels')
    return _DecodedSamples(samples.reshape(-1, channel_count), audio.info.rate)
