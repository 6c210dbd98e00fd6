"""torchvision's ImageNet ResNet50 in PyTorch: the GPU backend, and the source of the int8 model."""

import threading
from collections.abc import Sequence

import numpy as np
import torch
import torchvision
from safetensors.torch import load
from torch.fx.experimental.optimization import fuse

from vad_ros.utils.pretrained_weights import RESNET50

# For RGB values from 0 to 1.
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)

_GRAPH_BATCH_SIZES = (1, 2, 4, 8, 16)  # A batch runs on the smallest CUDA graph that holds it.
_MAX_BATCH_SIZE = _GRAPH_BATCH_SIZES[-1]
_GRAPH_LOCK = threading.Lock()  # Capturing one CUDA graph while another is replayed corrupts both.


class Backbone(torch.nn.Module):
    """Maps N x H x W x 3 uint8 RGB images to the frozen network's N x 2048 pooled features.

    `weights_path` is the `backbone_weights` setting. If it is empty, the hub's weights are used.
    """

    mean: torch.Tensor
    scale: torch.Tensor

    def __init__(self, weights_path: str = '') -> None:
        """Load ResNet50 without its classification layer, frozen for inference.

        An empty `weights_path` selects the model hub's ImageNet weights.
        """
        super().__init__()
        self.resnet = torchvision.models.resnet50()
        self.resnet.load_state_dict(load(RESNET50.locate_file(weights_path).read_bytes()))
        self.resnet.fc = torch.nn.Identity()
        self.register_buffer('mean', 255 * torch.tensor(IMAGENET_MEAN))
        self.register_buffer('scale', 1 / (255 * torch.tensor(IMAGENET_STD)))
        self.eval().requires_grad_(False)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """Return N x 2048 float32 features for N x H x W x 3 uint8 RGB `images`."""
        normalized_images = (images.to(self.mean.dtype) - self.mean) * self.scale
        features: torch.Tensor = self.resnet(normalized_images.permute(0, 3, 1, 2))
        return features.float()


class EagerTorchBackend:
    """Runs the backbone with PyTorch's defaults, in fp32: the baseline for speed and accuracy."""

    def __init__(self, device: str, weights_path: str = '', thread_count: int = 1) -> None:
        """Load the backbone onto `device`, and set PyTorch's process-wide `thread_count`.

        An empty `weights_path` selects the model hub's ImageNet weights.
        """
        torch.set_num_threads(thread_count)
        self.name = f'PyTorch eager fp32 on {device}'
        self._device = device
        self._network = Backbone(weights_path).to(device)
        # Convert the permuted input from channels-last to PyTorch's default memory layout.
        self._network.resnet.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())

    @torch.inference_mode()
    def compute_features(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """Return features of shape (N, 2048) for N uint8 RGB images."""
        batch = torch.from_numpy(np.stack(images)).to(self._device)
        return np.asarray(self._network(batch).cpu().numpy())


class TorchBackend:
    """Runs the backbone batched and channels-last. On a GPU, it also uses fp16 and CUDA graphs."""

    def __init__(self, device: str, image_size: int, weights_path: str = '') -> None:
        """Load the backbone onto `device`, `cuda` or `cpu`, for squares of `image_size` pixels.

        An empty `weights_path` selects the model hub's ImageNet weights.
        """
        if device == 'cuda':
            self.name = f'PyTorch fp16 on {torch.cuda.get_device_name()}'
        else:
            self.name = 'PyTorch fp32 on the CPU'
        network = Backbone(weights_path)
        network.resnet = fuse(network.resnet)  # Fold each batch normalization into its convolution.
        with _GRAPH_LOCK:
            self._initialize_device(network, device, image_size)

    @torch.inference_mode()
    def compute_features(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """Return features of shape (N, 2048) for N uint8 RGB images."""
        with _GRAPH_LOCK:
            batch_features = [
                self._run_batch(images[start_index : start_index + _MAX_BATCH_SIZE])
                for start_index in range(0, len(images), _MAX_BATCH_SIZE)
            ]
        return np.concatenate(batch_features)

    def _initialize_device(self, network: Backbone, device: str, image_size: int) -> None:
        """Move `network` to `device`, allocate the input buffers, and capture the CUDA graphs."""
        is_cuda = device == 'cuda'
        dtype = torch.float16 if is_cuda else torch.float32
        self._network = network.to(device, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        buffer_shape = (_MAX_BATCH_SIZE, image_size, image_size, 3)
        self._host_buffer = torch.zeros(buffer_shape, dtype=torch.uint8, pin_memory=is_cuda)
        self._device_buffer = self._host_buffer.to(device)
        self._graphs_by_batch_size: dict[int, tuple[torch.cuda.CUDAGraph, torch.Tensor]] = {}
        if is_cuda:
            for batch_size in _GRAPH_BATCH_SIZES:
                self._graphs_by_batch_size[batch_size] = self._capture_graph(batch_size)

    @torch.inference_mode()
    def _capture_graph(self, batch_size: int) -> tuple[torch.cuda.CUDAGraph, torch.Tensor]:
        """Return a CUDA graph of the network, and the output tensor that `graph.replay()` fills.

        A graph avoids launching each kernel separately, which takes longer than running it.
        """
        with torch.backends.cudnn.flags(enabled=True, benchmark=True):
            self._network(self._device_buffer[:batch_size])  # Lets cuDNN select its algorithms.
            torch.cuda.synchronize()
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, capture_error_mode='thread_local'):
                output = self._network(self._device_buffer[:batch_size])
        return graph, output

    def _run_batch(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """Return N x 2048 features for N images, where N is at most `_MAX_BATCH_SIZE`.

        On a GPU, this replays the smallest CUDA graph that holds N, and drops the surplus rows.
        """
        image_count = len(images)
        np.stack(images, out=self._host_buffer.numpy()[:image_count])
        self._device_buffer[:image_count].copy_(self._host_buffer[:image_count], non_blocking=True)
        if self._graphs_by_batch_size:
            batch_size = min(size for size in _GRAPH_BATCH_SIZES if size >= image_count)
            graph, output = self._graphs_by_batch_size[batch_size]
            graph.replay()
        else:
            output = self._network(self._device_buffer[:image_count])
        return np.asarray(output[:image_count].cpu().numpy())
