"""Fixtures that the whole suite shares."""

import os
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import settings

from vad_ros.utils.process import tune_process

sys.path.insert(0, str(Path(__file__).parent))
settings.register_profile('quick', derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile('quick')
os.environ['ROS_AUTOMATIC_DISCOVERY_RANGE'] = 'LOCALHOST'
os.environ['ROS_PYTHON_CHECK_FIELDS'] = '1'  # Humble always checks the types of message fields.
tune_process()

FIRST_SPEAKING_FRAME_INDEX = 40  # In `labels_csv`.
WORD_ALIGNED_FRAME_RATE_HZ = 25


@pytest.fixture(scope='session')
def shared_directory():
    """The directory of reference data beside the checkout. The test is skipped without it."""
    directory = Path(__file__).resolve().parents[2] / 'shared'
    if not (directory / 'corpus').is_dir():
        pytest.skip('needs the reference corpus in ../shared')
    return directory


@pytest.fixture(scope='session')
def talking_clip():
    """The demo's clip of a man who talks in a car, with his face box in every frame."""
    from clips import load_talking_clip

    return load_talking_clip()


@pytest.fixture
def boxes_csv(talking_clip, tmp_path):
    """The path of a table with the face boxes of `talking_clip`."""
    lines = ['frame,person,x1,y1,x2,y2']
    for recorded_frame in talking_clip:
        for detection in recorded_frame.detections.people:
            cells = [recorded_frame.frame_index, detection.id, *detection.box]
            lines.append(','.join(map(str, cells)))
    path = tmp_path / 'boxes.csv'
    path.write_text('\n'.join(lines) + '\n')
    return path


@pytest.fixture
def labels_csv(boxes_csv):
    """The path of a table with arbitrary labels: silent for 40 frames, and then speaking."""
    header, *rows = boxes_csv.read_text().splitlines()
    lines = [f'{header},speaking']
    for frame_index, row in enumerate(rows):
        label = '1' if frame_index >= FIRST_SPEAKING_FRAME_INDEX else '0'
        lines.append(f'{row},{label}')
    path = boxes_csv.with_name('labels.csv')
    path.write_text('\n'.join(lines))
    return path


@pytest.fixture
def run_cli(capfd):
    """A function that runs `vad-ros`, checks its exit status, and returns its output."""
    from vad_ros.cli.main import main

    def run_command(*arguments, expected_status=0):
        capfd.readouterr()
        exit_status = main([str(argument) for argument in arguments])
        output = ''.join(capfd.readouterr())
        assert exit_status == expected_status, output
        return output

    return run_command


@pytest.fixture
def static_scene(talking_clip):
    """A 640x360 image of a person in front of a textured background, and his face box."""
    texture = np.random.default_rng(0).integers(40, 200, (24, 40, 3), np.uint8)
    pixels = cv2.resize(texture, (640, 360))
    pixels[100:244, 230:406] = talking_clip[0].frame.pixels
    return pixels, talking_clip[0].detections.people[0].box.translate(230, 100)


@pytest.fixture
def talking_bag(talking_clip, tmp_path):
    """The path of a bag with the images and face detections of `talking_clip`."""
    from vad_ros.recordings.bags.writer import write_frames_to_bag

    path = tmp_path / 'talk'
    write_frames_to_bag(path, talking_clip, class_id='face', jpeg=False)
    return path


@pytest.fixture
def requested_downloads(monkeypatch):
    """The list of downloads requested from a mock Hugging Face client with an empty cache."""
    downloads = []
    hub = SimpleNamespace(
        try_to_load_from_cache=lambda *_, **__: None,
        hf_hub_download=lambda *arguments, **_: downloads.append(arguments),
    )
    monkeypatch.setitem(sys.modules, 'huggingface_hub', hub)
    return downloads


@pytest.fixture(scope='session')
def aligned_utterance(shared_directory):
    """One sentence, from `start_s` to `end_s`, by a speaker who is not in the training data.

    `audio` is sampled at 16 kHz.
    """
    from vad_ros.recordings.audio_reader import read_full_audio
    from vad_ros.recordings.corpus import read_corpus
    from vad_ros.recordings.recording import read_annotated_frames

    clips = read_corpus(shared_directory / 'corpus')
    clip = next(clip for clip in clips if clip.label_source == 'word_alignment')
    annotations = clip.read_annotations()
    (labels,) = annotations.labels.values()
    speech_frame_indices = [index for index, is_speaking in labels.items() if is_speaking]
    return SimpleNamespace(
        clip=clip,
        frames=list(read_annotated_frames(clip.open_recording(), annotations)),
        audio=read_full_audio(clip.open_recording(), 16000),
        start_s=min(speech_frame_indices) / WORD_ALIGNED_FRAME_RATE_HZ,
        end_s=max(speech_frame_indices) / WORD_ALIGNED_FRAME_RATE_HZ,
    )


@pytest.fixture(scope='session')
def model_with_svm_weight(tmp_path_factory):
    """The path of the default model with nonzero SVM weights, which make the backbone run."""
    from vad_ros.model.bundle import load_model, save_model

    model = load_model()
    directory = tmp_path_factory.mktemp('svm_weight') / 'model'
    fusion_weights = {**model.fusion_weights, 'hidden_body': 0.1, 'unmeasured_body': 0.1}
    save_model(directory, model.read_files(), {**model.manifest, 'fusion': fusion_weights})
    return str(directory)


@pytest.fixture
def default_sighup_handler():
    """Undo nohup, under which the node and the commands ignore SIGHUP by design."""
    inherited_handler = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    yield
    signal.signal(signal.SIGHUP, inherited_handler)
