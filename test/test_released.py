"""Files that users stored with each release still open and give the same results."""

import csv
import json
import shutil
import sqlite3
import subprocess
import tarfile
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import pytest
from clips import detects_speech_onset, run_detector

from vad_ros import Settings
from vad_ros.benchmarks.accuracy import AccuracyCase, compute_clip_blocks, group_validation_clips
from vad_ros.evaluation.blocks import compute_block_metrics
from vad_ros.recordings.corpus import read_corpus


class ReleaseInfo(NamedTuple):
    version: str
    commit: str
    model_format_version: int
    start_threshold: float  # The release's default.


RELEASES = [
    ReleaseInfo('0.1.0', 'c0e62d4', model_format_version=1, start_threshold=0.75),
    ReleaseInfo('0.2.0', 'bcae323', model_format_version=2, start_threshold=0.65),
]


@pytest.fixture(scope='module', params=RELEASES, ids=lambda release: release.version)
def release(request):
    return request.param


@pytest.fixture(scope='module')
def stored_directory(shared_directory, release):
    """The directory of files that a user stored with the release."""
    return shared_directory / 'released' / release.version


@pytest.fixture(scope='module')
def released_model(release, tmp_path_factory):
    """The release's model directory, extracted from the git history."""
    directory = tmp_path_factory.mktemp('released')
    archive_path = directory / 'model.tar'
    command = ['git', 'archive', '-o', archive_path, f'{release.commit}:models/default']
    if subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True).returncode != 0:
        pytest.skip(f'needs commit {release.commit} in the git history')
    with tarfile.open(archive_path) as archive:
        for member in archive:
            (directory / member.name).write_bytes(archive.extractfile(member).read())
    return directory


def read_rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def read_json(path):
    return json.loads(path.read_text())


@pytest.mark.parametrize('has_definitions', [True, False], ids=['as_stored', 'as_on_humble'])
def test_status_bag_gives_the_stored_evaluation(
    run_cli, stored_directory, tmp_path, has_definitions
):
    bag_path = tmp_path / 'status_bag'
    shutil.copytree(stored_directory / 'status_bag', bag_path, copy_function=shutil.copyfile)
    if not has_definitions:
        with closing(sqlite3.connect(bag_path / 'status_bag.db3')) as database:
            database.execute('DROP TABLE message_definitions')
    labels_path = stored_directory / 'who_spoke.csv'
    report_path = tmp_path / 'report'
    run_cli('evaluate', bag_path, '--recorded', '--labels', labels_path, '--output', report_path)

    evaluation = read_json(report_path / 'evaluation.json')
    stored_evaluation = read_json(stored_directory / 'evaluation.json')
    assert evaluation['format_version'] == stored_evaluation['format_version']
    sections = [evaluation['overall'], *evaluation['people']]
    stored_sections = [stored_evaluation['overall'], *stored_evaluation['people']]
    for metrics, stored_metrics in zip(sections, stored_sections, strict=True):
        assert {name: metrics[name] for name in stored_metrics} == pytest.approx(stored_metrics)


def test_stored_labelled_directory_is_a_corpus(shared_directory):
    clips = read_corpus(shared_directory / 'released' / '0.1.0' / 'labelled')
    assert [clip.name for clip in clips] == ['035', '025']


@pytest.mark.slow
def test_released_model_can_be_fine_tuned_on_a_stored_corpus(
    run_cli, shared_directory, released_model, talking_clip, training_cache, tmp_path
):
    corpus_directory = shared_directory / 'released' / '0.1.0' / 'labelled'
    tuned_directory = tmp_path / 'tuned'
    flags = ['--effort', '2', '--cache', training_cache, '--output', tuned_directory]
    run_cli('train', corpus_directory, '--from', released_model, *flags)
    (fine_tuning,) = read_json(tuned_directory / 'manifest.json')['fine_tuning']
    assert min(fine_tuning['seconds']['.'].values()) > 10
    assert detects_speech_onset(run_detector(talking_clip, model=str(tuned_directory)))


@pytest.fixture(scope='module')
def training_cache(tmp_path_factory):
    """One feature cache for fine-tuning all releases' models."""
    return tmp_path_factory.mktemp('cache')


def test_released_model_gives_the_stored_results(
    run_cli, shared_directory, release, stored_directory, released_model, tmp_path
):
    results_path = tmp_path / 'results.csv'
    flags = ['--model', released_model, '--start-threshold', release.start_threshold]
    run_cli('run', shared_directory / 'corpus/find/011.mp4', *flags, '--output', results_path)

    rows = read_rows(results_path)
    stored_rows = read_rows(stored_directory / 'results.csv')
    stored_columns = list(stored_rows[0])
    assert list(rows[0])[: len(stored_columns)] == stored_columns
    same_state_count = 0
    for row, stored_row in zip(rows, stored_rows, strict=True):
        assert (row['person'], row['end_frame']) == (stored_row['person'], stored_row['end_frame'])
        if row['state'] == stored_row['state']:
            same_state_count += 1
    # People eat in this clip, so many decisions are marginal, and CPUs round optical flow
    # differently.
    assert same_state_count > 0.9 * len(stored_rows)


@pytest.mark.slow
def test_released_model_keeps_its_accuracy_on_clear_video(
    shared_directory, release, released_model
):
    clips = group_validation_clips(read_corpus(shared_directory / 'corpus'))['find']
    settings = Settings(model=str(released_model), box_kind='face', device='cpu')
    blocks = []
    for clip in clips:
        blocks += compute_clip_blocks(clip, settings, AccuracyCase())
    metrics = compute_block_metrics(blocks)

    manifest = read_json(released_model / 'manifest.json')
    assert manifest['format_version'] == release.model_format_version
    # Format 1 stores the metrics of `find` alone, and format 2 those of each source.
    stored_metrics = manifest['validation'].get('find', manifest['validation'])['default']
    for name, stored_value in stored_metrics.items():
        if name in ('missed', 'false', 'unknown'):
            assert metrics[name] < stored_value + 0.01, name
        else:
            assert metrics[name] > stored_value - 0.01, name
