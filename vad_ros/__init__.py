"""Detect who is speaking, from a camera alone."""

import importlib
import pkgutil
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vad_ros.core import Box, Detection, Detections, Frame, Reason, Settings, State, Status
    from vad_ros.core.audio import Audio, Sound
    from vad_ros.core.camera import Camera, Depth
    from vad_ros.core.errors import VadError
    from vad_ros.detector import SpeakingDetector
    from vad_ros.turns.floor import Release

__all__ = [
    'Audio',
    'Box',
    'Camera',
    'Depth',
    'Detection',
    'Detections',
    'Frame',
    'Reason',
    'Release',
    'Settings',
    'Sound',
    'SpeakingDetector',
    'State',
    'Status',
    'VadError',
]

# The module that defines each public name, for those that `vad_ros.core` does not export.
_MODULE_BY_NAME = {
    'Audio': 'core.audio',
    'Camera': 'core.camera',
    'Depth': 'core.camera',
    'Release': 'turns.floor',
    'Sound': 'core.audio',
    'SpeakingDetector': 'detector',
}

# In the source root, this directory shadows the installed package with the generated messages.
__path__ = pkgutil.extend_path(__path__, __name__)


def __getattr__(name: str) -> Any:
    """Import public names lazily, so that importing `vad_ros.msg` needs no other dependency."""
    if name not in __all__:
        raise AttributeError(f'module {__name__!r} has no attribute {name!r}')
    module_name = _MODULE_BY_NAME.get(name, 'core')
    return getattr(importlib.import_module(f'{__name__}.{module_name}'), name)
