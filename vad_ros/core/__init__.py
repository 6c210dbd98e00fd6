"""Value types shared by every layer: frames, boxes, audio, statuses, settings and errors."""

from vad_ros.core.boxes import MAX_DETECTIONS, Box, Detection, Detections
from vad_ros.core.errors import DeviceError, InputError, ModelError, SettingsError, VadError
from vad_ros.core.frames import Frame
from vad_ros.core.settings import Settings
from vad_ros.core.status import Reason, State, Status
from vad_ros.core.time import MILLISECOND, SECOND, DebounceTimer, compute_ema_alpha, get_stamp

VERSION = '0.2.0'

__all__ = [
    'MAX_DETECTIONS',
    'MILLISECOND',
    'SECOND',
    'VERSION',
    'Box',
    'DebounceTimer',
    'Detection',
    'Detections',
    'DeviceError',
    'Frame',
    'InputError',
    'ModelError',
    'Reason',
    'Settings',
    'SettingsError',
    'State',
    'Status',
    'VadError',
    'audio',
    'boxes',
    'camera',
    'compute_ema_alpha',
    'errors',
    'frames',
    'get_stamp',
    'math',
    'settings',
    'status',
    'time',
]
