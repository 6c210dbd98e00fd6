"""The papers' experiments: Grad-CAM, the tables' statistics, and the `study` command."""

import json

import cv2
import numpy as np
import pytest
import torch
import torchvision
from safetensors.torch import save_file

from vad_ros.core import SECOND
from vad_ros.cues.body.classifier import LinearLayer
from vad_ros.recordings.video_writer import open_video_writer
from vad_ros.studies import dataset
from vad_ros.studies.grad_cam import compute_heatmap
from vad_ros.studies.methods import SoftmaxHead
from vad_ros.studies.published import ABLATION_F1_SCORES, COLUMBIA_SPEAKERS
from vad_ros.studies.tables import ABLATION_TABLE, PRIMITIVES_TABLE

# The synthetic Columbia dataset includes one speaker whom the papers do not use.
SPEAKER_NAMES = [*COLUMBIA_SPEAKERS, 'abbas']
FRAMES_PER_SPEAKER = 60
SPEAKING_FRAME_COUNT = 30
FRAME_RATE_HZ = 30
VIDEO_WIDTH_PX = 640
VIDEO_HEIGHT_PX = 144


@pytest.mark.parametrize(('label', 'logit_sign'), [(1, 1), (0, -1)])
def test_grad_cam_heatmap_matches_autograd(label, logit_sign):
    rng = np.random.default_rng(0)
    activation_maps = rng.random((7, 7, 16))
    fc1 = LinearLayer(rng.normal(size=(16, 8)), rng.normal(size=8))
    output_layer = LinearLayer(rng.normal(size=(8, 1)), np.zeros(1))

    maps_tensor = torch.tensor(activation_maps, requires_grad=True)
    pooled = maps_tensor.mean((0, 1))
    hidden = torch.relu(pooled @ torch.tensor(fc1.weight) + torch.tensor(fc1.bias))
    (hidden @ torch.tensor(output_layer.weight)).sum().backward()
    channel_weights = logit_sign * maps_tensor.grad.mean((0, 1)).numpy()
    expected_heatmap = np.maximum(activation_maps @ channel_weights, 0)

    heatmap = compute_heatmap(activation_maps, SoftmaxHead(fc1, output_layer), label)
    np.testing.assert_allclose(heatmap * expected_heatmap.max(), expected_heatmap)


@pytest.mark.parametrize(
    ('table', 'row_name'),
    [(PRIMITIVES_TABLE, 'RGB dynamic image, softmax'), (ABLATION_TABLE, 'Softmax')],
    ids=['primitives', 'ablation'],
)
def test_table_ddof_reproduces_the_published_standard_deviation(table, row_name):
    *speaker_scores, published_mean, published_std = table.published_scores[row_name]
    assert np.mean(speaker_scores) == pytest.approx(published_mean, abs=0.01)
    assert np.std(speaker_scores, ddof=table.ddof) == pytest.approx(published_std, abs=0.01)


def test_paired_tests_detect_a_better_method():
    labels = np.arange(100) % 2 == 0
    labels_by_fold = dict.fromkeys('abcd', labels)
    correct_scores = np.where(labels, 0.5, -0.5)
    fold_scores = []
    for error_count in (20, 21, 22, 23):
        reference_scores = correct_scores.copy()
        reference_scores[:error_count] *= -1
        fold_scores.append({'SVM': reference_scores, 'SA+SVM': correct_scores})

    statistics = ABLATION_TABLE.compute_statistics(fold_scores, labels_by_fold)['SA+SVM']
    assert statistics['paired_t_p'] < 0.001
    assert statistics['mcnemar_p']['a'] == pytest.approx(2 * 0.5**20)


def write_columbia_video(video_path, talking_clip):
    """Write a segment for each speaker, in which the demo's speaker moves and then is still."""
    image_size = (VIDEO_WIDTH_PX, VIDEO_HEIGHT_PX)
    with open_video_writer(video_path, FRAME_RATE_HZ, image_size) as write_frame:
        for frame_index in range(len(SPEAKER_NAMES) * FRAMES_PER_SPEAKER):
            speaker_index, offset_frames = divmod(frame_index, FRAMES_PER_SPEAKER)
            source_index = 15 * speaker_index + min(offset_frames, SPEAKING_FRAME_COUNT - 1)
            pixels = talking_clip[source_index].frame.pixels
            # Flicker keeps the still frames from being rejected as a frozen stream.
            pixels = cv2.add(pixels, np.full_like(pixels, frame_index % 3 * 3))
            padded = np.pad(pixels, ((0, 0), (0, VIDEO_WIDTH_PX - pixels.shape[1]), (0, 0)))
            write_frame(frame_index * SECOND // FRAME_RATE_HZ, padded)


def write_columbia_labels(labels_directory):
    """Write each speaker's file in Columbia's format: frame, box x, y and side, and label."""
    labels_directory.mkdir()
    for speaker_index, speaker_name in enumerate(SPEAKER_NAMES):
        lines = []
        for offset_frames in range(FRAMES_PER_SPEAKER):
            frame_index = speaker_index * FRAMES_PER_SPEAKER + offset_frames
            label = 1 if offset_frames < SPEAKING_FRAME_COUNT else 0
            lines.append(f'{frame_index}\t50\t25\t80\t{label}\t\n')
        (labels_directory / f'{speaker_name}.txt').write_text(''.join(lines))


@pytest.mark.slow
def test_study_of_columbia_layout_reports_every_row_with_published_scores(
    run_cli, talking_clip, tmp_path, monkeypatch
):
    monkeypatch.setattr(dataset, 'MIN_WINDOWS_PER_LABEL', 3)
    video_path = tmp_path / 'col.mp4'
    write_columbia_video(video_path, talking_clip)
    labels_directory = tmp_path / 'fusion'
    write_columbia_labels(labels_directory)
    alexnet_path = tmp_path / 'alexnet.safetensors'
    save_file(torchvision.models.alexnet().state_dict(), alexnet_path)
    output_directory = tmp_path / 'study'

    input_flags = ['--labels', labels_directory, '--alexnet-weights', alexnet_path]
    study_flags = ['--flows', 'dis', '--grad-cam', '--effort', '2', '--jobs', '1']
    output_flags = ['--cache', tmp_path / 'cache', '--output', output_directory]
    output = run_cli('study', video_path, *input_flags, *study_flags, *output_flags)

    record = json.loads((output_directory / 'study.json').read_text())
    assert list(record['ablation']) == list(ABLATION_F1_SCORES)
    assert len(record['primitives']) == 6
    assert record['ablation']['SVM']['mean'] > 90
    assert '| Method | Bell | Bollinger | Lieberman | Long | Sick |' in output
    assert '(89.2)' in output
    assert cv2.imread(str(output_directory / 'grad_cam.png')).shape == (4 * 250, 4 * 228, 3)
