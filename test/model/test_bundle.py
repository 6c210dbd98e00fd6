import json
import shutil

import pytest

from vad_ros import VadError
from vad_ros.model.bundle import get_default_model_directory, load_model


def edit_manifest(directory, **changes):
    path = directory / 'manifest.json'
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


@pytest.mark.parametrize(
    ('damage_model', 'expected_message'),
    [
        (shutil.rmtree, 'no model directory'),
        (lambda model: (model / 'manifest.json').unlink(), 'no manifest.json'),
        (lambda model: (model / 'manifest.json').write_text('{"format'), 'damaged'),
        (lambda model: (model / 'manifest.json').write_text('[]'), 'damaged'),
        (lambda model: (model / 'mouth.onnx').unlink(), 'no mouth.onnx'),
        (lambda model: (model / 'backbone.onnx').write_bytes(b'x'), 'backbone.onnx is damaged'),
        (lambda model: edit_manifest(model, format_version=99), 'format version 99'),
        (lambda model: edit_manifest(model, fusion={}), 'no entry'),
        (lambda model: edit_manifest(model, geometry={'primitive': 'x'}), "no primitive 'x'"),
    ],
)
def test_damaged_model_is_rejected_with_its_cause(tmp_path, damage_model, expected_message):
    directory = shutil.copytree(get_default_model_directory(), tmp_path / 'model')
    damage_model(directory)
    with pytest.raises(VadError, match=expected_message):
        load_model(str(directory))


def test_default_model_is_under_50_mb_and_contains_no_pickle():
    paths = list(get_default_model_directory().iterdir())
    assert sum(path.stat().st_size for path in paths) < 50e6
    assert {path.suffix for path in paths} == {'.json', '.onnx', '.safetensors', '.md'}
