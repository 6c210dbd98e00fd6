"""Run vad_node with the fault that the FAULT environment variable names.

- `slow`: head motion takes 10 ms more for each track, which overloads any machine.
- `stalled`: the backbone never returns.
- `failing`: the backbone raises on its first call.
"""

import os
import sys
import threading
import time

from vad_ros.cues.body.backends import OnnxBackend
from vad_ros.faces.head_motion import HeadMotionEstimator
from vad_ros.nodes.main import main

ESTIMATE_MOTION = HeadMotionEstimator.estimate_motion
COMPUTE_FEATURES = OnnxBackend.compute_features


def estimate_motion_slowly(*arguments, **options):
    time.sleep(0.01)
    return ESTIMATE_MOTION(*arguments, **options)


def block_forever(*_):
    threading.Event().wait()


def fail_once(*_):
    OnnxBackend.compute_features = COMPUTE_FEATURES
    raise MemoryError('out of GPU memory')


if __name__ == '__main__':
    if os.environ['FAULT'] == 'slow':
        HeadMotionEstimator.estimate_motion = estimate_motion_slowly
    elif os.environ['FAULT'] == 'stalled':
        OnnxBackend.compute_features = block_forever
    else:
        OnnxBackend.compute_features = fail_once
    sys.exit(main())
