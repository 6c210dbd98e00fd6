"""Backend selection, and the backend that replays recorded features."""

import logging

import numpy as np
import pytest

from vad_ros import Settings, SpeakingDetector, VadError
from vad_ros.cues.body import backends
from vad_ros.cues.body.backends import RecordedFeatureBackend


def get_backend_name(**settings):
    with SpeakingDetector(Settings(preset='paper', **settings)) as detector:
        return detector.get_diagnostics().values['engine']


def test_cuda_device_without_gpu_raises_error(monkeypatch):
    monkeypatch.setattr(backends, 'has_nvidia_gpu', lambda: False)
    with pytest.raises(VadError, match='no NVIDIA GPU'):
        SpeakingDetector(Settings(device='cuda'))


def test_auto_device_logs_why_gpu_is_not_used(monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(backends, 'has_nvidia_gpu', lambda: True)

    assert 'int8' in get_backend_name(backbone_weights=str(tmp_path))

    warnings = [record for record in caplog.records if record.levelno == logging.WARNING]
    assert len(warnings) == 1
    assert 'backbone_weights: there is no file' in warnings[0].getMessage()


def test_startup_with_gpu_downloads_nothing(monkeypatch, requested_downloads, caplog):
    monkeypatch.setattr(backends, 'has_nvidia_gpu', lambda: True)

    assert 'int8' in get_backend_name()

    assert 'set backbone_weights' in caplog.text
    assert requested_downloads == []


def test_recorded_backend_passes_feature_rows_through():
    feature_rows = [np.array([1.0, 2.0]), np.array([3.0, 4.0])]
    assert RecordedFeatureBackend().compute_features(feature_rows).tolist() == [[1, 2], [3, 4]]


def test_recorded_backend_replays_each_window_row_for_all_its_images():
    backend = RecordedFeatureBackend([np.array([1.0]), np.array([2.0])], images_per_window=3)
    window_images = [np.zeros((4, 4, 3), np.uint8)] * 3

    assert backend.compute_features(window_images).tolist() == [[1], [1], [1]]
    assert backend.compute_features(window_images).tolist() == [[2], [2], [2]]
