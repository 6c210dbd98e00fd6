"""Inference backends for the backbone, and the choice between int8 on the CPU and a GPU."""

import logging
from collections import deque
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import numpy as np

from vad_ros.core import DeviceError, Settings
from vad_ros.cues.base import InferenceBackend
from vad_ros.cues.body.window import BodyWindow
from vad_ros.utils.onnx_session import open_session
from vad_ros.utils.pretrained_weights import RESNET50

BACKBONE_FILENAME = 'backbone.onnx'

# A CPU gains no speed from larger batches, and ONNX Runtime never frees their memory.
_CPU_BATCH_SIZE = 2

_NVIDIA_DEVICE_PATHS = (
    '/dev/nvidiactl',  # A PC.
    '/dev/dxg',  # WSL.
    '/dev/nvhost-ctrl-gpu',  # A Jetson, as is the next.
    '/dev/nvgpu',
)

_logger = logging.getLogger(__name__)


class DisabledBackend:
    """The placeholder for a model whose fusion does not use the backbone."""

    name = 'none: this model gives the backbone no weight'

    def compute_features(self, images: Sequence[np.ndarray]) -> np.ndarray:
        raise DeviceError(f'cannot run the backbone, because the backend is {self.name}')


class OnnxBackend:
    """Runs the calibrated int8 backbone of a model directory."""

    name = 'ONNX Runtime int8 on the CPU'

    def __init__(self, path: Path, thread_count: int = 1) -> None:
        self._session = open_session(path.read_bytes(), thread_count)

    def compute_features(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """Return features of shape (N, 2048) for N uint8 RGB images."""
        batch_features = []
        for start_index in range(0, len(images), _CPU_BATCH_SIZE):
            batch = np.stack(images[start_index : start_index + _CPU_BATCH_SIZE])
            batch_features.append(self._session.run(None, {'images': batch})[0])
        return np.concatenate(batch_features)


class RecordedFeatureBackend:
    """Returns backbone features that an earlier pass over the same recording computed.

    With `window_features`, a row for each window, it ignores its images and returns those rows in
    order, each `images_per_window` times. Without them, the windows must be recorded ones, whose
    "images" already are feature rows, and it returns these unchanged.
    """

    name = 'recorded features'

    def __init__(
        self, window_features: Iterable[np.ndarray] | None = None, images_per_window: int = 1
    ) -> None:
        """Queue each feature vector in `window_features`, once for each image of its frame window.

        If `window_features` is `None`, `compute_features` takes feature vectors instead of images.
        """
        self._pending_rows: deque[np.ndarray] | None = None
        if window_features is not None:
            self._pending_rows = deque()
            for row in window_features:
                self._pending_rows.extend([row] * images_per_window)

    def compute_features(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """Dequeue and return one recorded feature vector for each of `images`, ignoring pixels.

        Without a queue, `images` already holds recorded feature vectors, which are only stacked.
        """
        if self._pending_rows is None:
            return np.stack(images)
        return np.stack([self._pending_rows.popleft() for _ in images])


def compute_window_features(
    backend: InferenceBackend, windows: Collection[BodyWindow]
) -> np.ndarray:
    """Return N x 2048 backbone features for N windows of frames, computed in one batch.

    Each row is the mean over that window's images. Without windows, the array is empty and 1-D.
    """
    if not windows:
        return np.zeros(0)
    images = [image for window in windows for image in window.compute_backbone_images()]
    image_features = backend.compute_features(images)
    features_by_window = image_features.reshape(len(windows), -1, image_features.shape[-1])
    return np.asarray(features_by_window.mean(axis=1))


def has_nvidia_gpu() -> bool:
    """Return whether an NVIDIA driver's device exists. This avoids the slow import of torch."""
    return any(Path(device_path).exists() for device_path in _NVIDIA_DEVICE_PATHS)


def create_backend(model_directory: Path, image_size: int, settings: Settings) -> InferenceBackend:
    """Return the backend that `settings.device` selects, and log the choice.

    If the GPU is unusable, `auto` falls back to the CPU, and `cuda` raises `DeviceError`.
    """
    backend: InferenceBackend | None = None
    if settings.device == 'cuda' or (settings.device == 'auto' and has_nvidia_gpu()):
        try:
            backend = _create_gpu_backend(image_size, settings.backbone_weights)
        except Exception as error:  # A broken CUDA stack can raise any type, even on import.
            if settings.device == 'cuda':
                raise DeviceError(
                    f'device is cuda, but {error}; set device to auto or cpu'
                ) from error
            _logger.warning('A GPU is present, but the backbone runs on the CPU: %s', error)
    if backend is None:
        backend = OnnxBackend(model_directory / BACKBONE_FILENAME, settings.threads)
    _logger.info('Backbone backend: %s', backend.name)
    return backend


def _create_gpu_backend(image_size: int, weights_path: str) -> InferenceBackend:
    """Return the CUDA backend, or raise an error that names the missing prerequisite.

    `image_size` is the side of the backbone's input in pixels. An empty `weights_path` selects the
    Hugging Face cache.
    """
    if not has_nvidia_gpu():
        raise DeviceError('this machine has no NVIDIA GPU')
    # This raises if the weights are not on disk, so that startup never waits for a download.
    RESNET50.locate_file(weights_path, download=False)
    try:
        import torch

        from vad_ros.cues.body.resnet import TorchBackend
    except ImportError as error:
        raise DeviceError(f'the GPU backend needs torch and torchvision ({error})') from error
    if not torch.cuda.is_available():
        build_target = f'CUDA {torch.version.cuda}' if torch.version.cuda else 'the CPU only'
        raise DeviceError(f'torch {torch.__version__}, built for {build_target}, detects no GPU')
    return TorchBackend('cuda', image_size, weights_path)
