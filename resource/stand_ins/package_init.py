"""Message types vendored by vad_ros: a wire-compatible subset, used if the real package is absent.

The type support libraries are not on the library path, where they could shadow the real ones. ROS
opens them by name, which succeeds because they are preloaded here.
"""

import ctypes
from pathlib import Path

for _library_path in sorted(Path(__file__).parent.glob('lib*__rosidl_typesupport_*_c.so')):
    ctypes.CDLL(str(_library_path))
