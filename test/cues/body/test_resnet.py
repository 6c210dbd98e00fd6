"""The PyTorch and int8 backends, compared with torchvision's ResNet50."""

from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
import torch
import torchvision
from safetensors.torch import load_file

from vad_ros import Settings, VadError
from vad_ros.benchmarks.synthetic_scenes import load_sample_clip
from vad_ros.cues.body.backends import BACKBONE_FILENAME, OnnxBackend
from vad_ros.cues.body.classifier import BodyClassifier
from vad_ros.cues.body.resnet import EagerTorchBackend, TorchBackend
from vad_ros.model.bundle import get_default_model_directory
from vad_ros.recordings.video_reader import get_demo_video_path
from vad_ros.utils.pretrained_weights import RESNET50

IMAGE_SIZE_PX = 224
IMAGE_COUNT = 5
FP32_TOLERANCE = 1e-4
FP16_TOLERANCE = 2e-2
INT8_TOLERANCE = 0.25  # This relative error corresponds to a cosine similarity of 0.97.

requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason='needs a GPU')


@pytest.fixture(scope='module')
def dynamic_images():
    return load_sample_clip(get_demo_video_path(), Settings()).dynamic_images[:IMAGE_COUNT]


@pytest.fixture(scope='module')
def reference_features(dynamic_images):
    """The features of torchvision's own network, with torchvision's own normalization."""
    network = torchvision.models.resnet50().eval()
    network.load_state_dict(load_file(RESNET50.locate_file()))
    network.fc = torch.nn.Identity()
    transform = torchvision.models.ResNet50_Weights.IMAGENET1K_V1.transforms()
    batch = torch.from_numpy(np.stack(dynamic_images)).permute(0, 3, 1, 2) / 255
    batch = torchvision.transforms.functional.normalize(batch, transform.mean, transform.std)
    with torch.no_grad():
        return network(batch).numpy()


def compute_max_relative_error(features, expected_features):
    error_norms = np.linalg.norm(features - expected_features, axis=1)
    return (error_norms / np.linalg.norm(expected_features, axis=1)).max()


@pytest.mark.parametrize(
    ('device', 'tolerance'),
    [('cpu', FP32_TOLERANCE), pytest.param('cuda', FP16_TOLERANCE, marks=requires_gpu)],
)
def test_torch_backend_matches_torchvision_at_any_batch_size(
    dynamic_images, reference_features, device, tolerance
):
    backend = TorchBackend(device, IMAGE_SIZE_PX)
    oversized_batch_indices = [index % IMAGE_COUNT for index in range(17)]
    for image_indices in ([3], [4, 1, 0], oversized_batch_indices):
        features = backend.compute_features([dynamic_images[index] for index in image_indices])
        assert compute_max_relative_error(features, reference_features[image_indices]) < tolerance


def test_eager_backend_matches_torchvision(dynamic_images, reference_features):
    features = EagerTorchBackend('cpu').compute_features(dynamic_images)
    assert compute_max_relative_error(features, reference_features) < FP32_TOLERANCE


def test_int8_backend_approximates_torch_backend(dynamic_images):
    model_directory = get_default_model_directory()
    int8_backend = OnnxBackend(model_directory / BACKBONE_FILENAME)
    int8_features = int8_backend.compute_features(dynamic_images)
    fp32_features = TorchBackend('cpu', IMAGE_SIZE_PX).compute_features(dynamic_images)
    assert compute_max_relative_error(int8_features, fp32_features) < INT8_TOLERANCE

    classifier = BodyClassifier.from_directory(model_directory)
    score_errors = classifier.compute_score(int8_features) - classifier.compute_score(fp32_features)
    source_scores = classifier.hyperplane.compute_score(classifier.source_latent_features)
    assert np.abs(score_errors).mean() < 0.3 * source_scores.std()


def test_weights_from_directory_must_match_pinned_hash(tmp_path):
    (tmp_path / 'model.safetensors').write_bytes(b'other weights')
    with pytest.raises(VadError, match='is damaged, or is not'):
        TorchBackend('cpu', IMAGE_SIZE_PX, str(tmp_path))

    cached_path = RESNET50.locate_file()
    assert RESNET50.locate_file(str(cached_path.parent)) == cached_path


@requires_gpu
def test_gpu_backend_can_initialize_while_another_is_running(dynamic_images, reference_features):
    first_backend = TorchBackend('cuda', IMAGE_SIZE_PX)
    with ThreadPoolExecutor(1) as executor:
        second_backend_future = executor.submit(TorchBackend, 'cuda', IMAGE_SIZE_PX)
        while not second_backend_future.done():
            features = first_backend.compute_features(dynamic_images)
            assert compute_max_relative_error(features, reference_features) < FP16_TOLERANCE
            wait([second_backend_future], timeout=0.001)  # Lets the other thread take the lock.

    features = second_backend_future.result().compute_features(dynamic_images)
    assert compute_max_relative_error(features, reference_features) < FP16_TOLERANCE
