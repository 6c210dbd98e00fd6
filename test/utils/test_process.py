"""Side effects of the Python API on the process that uses it."""

import os
import subprocess
import sys

DETECTOR_SCRIPT = """
import os
import sys

original_environment = dict(os.environ)

import numpy as np
import vad_ros
import vad_ros.recordings.video_reader

with vad_ros.SpeakingDetector(vad_ros.Settings(box_kind='face', device='cpu')) as detector:
    detector.process(vad_ros.Frame(0, np.zeros((9, 9, 3), np.uint8)))

changed_names = {name for name, _ in os.environ.items() ^ original_environment.items()}
changed_names -= {'LD_LIBRARY_PATH', 'KMP_DUPLICATE_LIB_OK'}  # Set by OpenCV and threadpoolctl.
assert 'onnxruntime' in sys.modules
assert not changed_names, changed_names
"""


def test_python_api_keeps_the_environment_unchanged_and_starts_no_telemetry(tmp_path):
    environment = {'HOME': str(tmp_path), 'ORT_DISABLE_TELEMETRY': '0'}
    for name in ('PATH', 'PYTHONPATH', 'LD_LIBRARY_PATH'):
        environment[name] = os.environ.get(name, '')

    process = subprocess.run([sys.executable, '-c', DETECTOR_SCRIPT], env=environment)

    assert process.returncode == 0
    # ONNX Runtime's telemetry would store a device id in the home directory.
    assert list(tmp_path.iterdir()) == []
