"""`vad-ros train`, from scratch and with `--from`."""

import json
import shutil

import onnx
import pytest
from clips import run_detector

from vad_ros import Frame
from vad_ros.model.bundle import load_model
from vad_ros.recordings.bags.writer import write_frames_to_bag
from vad_ros.recordings.video_reader import get_demo_video_path

LABELED_FRAME_INDICES = range(30, 90)
FIRST_SPEAKING_FRAME_INDEX = 58


@pytest.fixture
def corpus_directory(tmp_path, boxes_csv):
    """Five model-labelled copies of the demo's clip. The last is the validation split."""
    directory = tmp_path / 'corpus'
    directory.mkdir()
    header, *rows = boxes_csv.read_text().splitlines()
    lines = [f'{header},speaking']
    for frame_index in LABELED_FRAME_INDICES:
        label = '1' if frame_index >= FIRST_SPEAKING_FRAME_INDEX else '0'
        lines.append(f'{rows[frame_index]},{label}')
    for clip_name in 'abcde':
        shutil.copy(get_demo_video_path(), directory / f'{clip_name}.mp4')
        (directory / f'{clip_name}.csv').write_text('\n'.join(lines))
    index_text = 'Clip;Split\na;train\nb;train\nc;train\nd;train\ne;Validation\n'
    (directory / 'clips.csv').write_text(index_text)
    return directory


@pytest.fixture
def run_training(run_cli, tmp_path):
    """A function that trains for 1% of the default steps, into `tmp_path / model_name`."""

    def run_command(*arguments, model_name='model', expected_status=0):
        paths = ['--output', tmp_path / model_name, '--cache', tmp_path / 'cache']
        return run_cli(
            'train', *arguments, *paths, '--effort', '1', expected_status=expected_status
        )

    return run_command


def read_manifest(model_directory):
    return json.loads((model_directory / 'manifest.json').read_text())


def get_modification_times(directory):
    return {path: path.stat().st_mtime_ns for path in directory.iterdir()}


def convert_to_grayscale(recorded_frame):
    frame = recorded_frame.frame
    return recorded_frame._replace(frame=Frame(frame.stamp, frame.to_gray(frame.pixels), 'mono8'))


@pytest.mark.slow
def test_trained_model_runs_and_is_reproduced_from_cache(
    run_training, corpus_directory, tmp_path, talking_clip
):
    run_training(corpus_directory, '--jobs', '2', model_name='first')
    cache_times = get_modification_times(tmp_path / 'cache')
    run_training(corpus_directory, '--jobs', '2', model_name='second')

    manifest = read_manifest(tmp_path / 'first')
    assert read_manifest(tmp_path / 'second') == manifest
    assert get_modification_times(tmp_path / 'cache') == cache_times

    backbone = onnx.load(tmp_path / 'first' / 'backbone.onnx')
    declared_domains = {opset.domain for opset in backbone.opset_import}
    assert declared_domains == {node.domain for node in backbone.graph.node}

    assert manifest['validation']['.']['default']['auc'] > 0.8
    decisions = run_detector(talking_clip[:30], model=str(tmp_path / 'first'))
    assert decisions[-1].status.cues


@pytest.mark.parametrize(
    ('index_text', 'expected_error'),
    [
        ('clip\na\nb\n', 'at least 4 groups'),
        ('clip\nmissing\n', "no bag or video named 'missing'"),
        ('clip,group,split\na,x,train\nb,x,validation\n', 'both train and validation'),
        ('clip,split\na,test\n', 'split must be train or validation'),
    ],
)
def test_invalid_corpus_is_rejected_without_output(
    run_training, corpus_directory, tmp_path, index_text, expected_error
):
    (corpus_directory / 'clips.csv').write_text(index_text)
    assert expected_error in run_training(corpus_directory, expected_status=1)
    assert not (tmp_path / 'model').exists()


@pytest.mark.parametrize(
    ('flags', 'expected_error'),
    [
        (['--busy', 'soap'], "names 'soap'"),
        (['--busy', '', '--from', 'default'], 'from scratch'),
    ],
)
def test_unusable_busy_source_is_rejected(run_training, corpus_directory, flags, expected_error):
    assert expected_error in run_training(corpus_directory, *flags, expected_status=1)


@pytest.mark.slow
def test_flow_primitive_trains_from_grayscale_bags(
    run_cli, run_training, corpus_directory, tmp_path, talking_clip
):
    gray_frames = [convert_to_grayscale(recorded_frame) for recorded_frame in talking_clip[:90]]
    for video_path in corpus_directory.glob('*.mp4'):
        write_frames_to_bag(video_path.with_suffix(''), gray_frames, class_id='face', jpeg=False)
        video_path.unlink()

    run_training(corpus_directory, '--primitive', 'dis', '--jobs', '1')

    model = str(tmp_path / 'model')
    run_cli('run', corpus_directory / 'a', '--model', model, '--output', tmp_path / 'a.csv')
    decisions = run_detector(talking_clip[:40], model=model, preset='paper')
    assert len({status.probability for _, status in decisions if status.cues}) == 4


@pytest.mark.slow
def test_refit_fusion_gives_svm_positive_weight_in_one_scene(
    run_training, shared_directory, tmp_path
):
    video_path = shared_directory / 'corpus' / 'find' / '035.mp4'
    output = run_training(video_path, '--from', 'default', '--refit-fusion')
    assert 'Held back, body cue' in output
    assert load_model(str(tmp_path / 'model')).fusion_weights['unmeasured_body'] > 0


def test_refit_fusion_requires_base_model(run_training, corpus_directory):
    output = run_training(corpus_directory, '--refit-fusion', expected_status=1)
    assert 'requires --from' in output


def test_refit_fusion_rejects_recording_of_few_seconds(run_training, labels_csv):
    flags = ['--labels', labels_csv, '--from', 'default', '--refit-fusion']
    assert 'ten seconds' in run_training(get_demo_video_path(), *flags, expected_status=1)
