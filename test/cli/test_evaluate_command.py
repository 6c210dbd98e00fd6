"""`vad-ros evaluate` on videos, bags, recorded statuses and corpora."""

import csv
import json
import shutil

import pytest
import yaml
from clips import add_still_photograph, run_detector
from distributed import LocalCluster
from sklearn.metrics import f1_score, roc_auc_score

from vad_ros.evaluation.blocks import build_blocks, compute_block_auc, compute_block_f1
from vad_ros.recordings.bags.writer import write_frames_to_bag
from vad_ros.recordings.labels.annotations import read_annotations
from vad_ros.recordings.video_reader import get_demo_video_path

DEMO_VIDEO_PATH = get_demo_video_path()


@pytest.fixture
def report_directory(tmp_path):
    return tmp_path / 'report'


@pytest.fixture
def run_evaluate(run_cli, report_directory):
    """A function that runs `evaluate` into `report_directory` and returns its JSON summary."""

    def run_command(*arguments):
        shutil.rmtree(report_directory, ignore_errors=True)
        run_cli('evaluate', *arguments, '--output', report_directory, '--device', 'cpu')
        return json.loads((report_directory / 'evaluation.json').read_text())

    return run_command


def get_auc_and_f1(summary):
    return summary['overall']['auc'], summary['overall']['f1']


def get_rounded_floor_metrics(summary):
    return round(summary['overall']['floor_right']), round(summary['overall']['floor_wrong'])


def test_video_bag_and_recorded_statuses_give_same_metrics(
    run_evaluate, run_cli, talking_clip, talking_bag, labels_csv, tmp_path
):
    blocks = build_blocks(run_detector(talking_clip), read_annotations(labels_csv).labels)
    video_metrics = get_auc_and_f1(run_evaluate(DEMO_VIDEO_PATH, '--labels', labels_csv))
    assert video_metrics == pytest.approx((compute_block_auc(blocks), compute_block_f1(blocks)))

    # The same labels as intervals, with semicolons, a decimal comma and other letter case.
    intervals_csv = tmp_path / 'intervals.csv'
    intervals_csv.write_text('Person;Start;End\nDRIVER;1,32;9\n')
    for labels_path in (labels_csv, intervals_csv):
        summary = run_evaluate(talking_bag, '--labels', labels_path)
        assert get_auc_and_f1(summary) == pytest.approx(video_metrics)

    status_bag = tmp_path / 'statuses'
    output_flags = ('--output', tmp_path / 'results.csv', '--bag', status_bag)
    run_cli('run', talking_bag, *output_flags, '--device', 'cpu')
    summary = run_evaluate(status_bag, '--recorded', '--labels', intervals_csv)
    assert summary['people'][0]['recall'] > 0.5

    # Add the statuses to the bag of images, as its second file.
    (status_bag / 'statuses.db3').rename(talking_bag / 'talk_1.db3')
    for labels_path in (labels_csv, intervals_csv):
        summary = run_evaluate(talking_bag, '--recorded', '--labels', labels_path)
        assert get_auc_and_f1(summary) == pytest.approx(video_metrics)


def test_detected_faces_are_matched_to_labels_by_position(run_evaluate, labels_csv):
    summary = run_evaluate(DEMO_VIDEO_PATH, '--labels', labels_csv, '--find-faces')
    assert summary['recordings'][0]['people_from'] == 'the face finder'
    assert summary['people'][0]['person'] == 'driver'
    assert summary['overall']['unknown'] < 0.2


def test_report_is_self_contained_and_escapes_names(run_evaluate, labels_csv, report_directory):
    labels_csv.write_text(labels_csv.read_text().replace('driver', '<script>x</script>'))
    run_evaluate(DEMO_VIDEO_PATH, '--labels', labels_csv)
    page = (report_directory / 'report.html').read_text()
    assert '&lt;script&gt;' in page
    assert '<script' not in page
    assert 'http:' not in page
    embedded_image_count = page.count('src="data:image/jpeg')
    assert embedded_image_count > 0
    assert page.count('src="') == embedded_image_count


def test_report_omits_images_on_request(run_evaluate, labels_csv, report_directory):
    run_evaluate(DEMO_VIDEO_PATH, '--labels', labels_csv, '--no-pictures')
    assert 'src="' not in (report_directory / 'report.html').read_text()


@pytest.mark.parametrize(
    ('labels_text', 'expected_message'),
    [
        ('person,start,end\nnobody,0,1\n', 'the people in the recording are driver'),
        ('frame,person,x1,y1,x2,y2,speaking\n5,a,0,0,9,9,1\n', 'no person labelled in'),
        ('frame,person,speaking\n5,a,1\n', 'names a, but'),
    ],
)
def test_labels_that_match_no_person_are_an_error(
    run_cli, talking_bag, tmp_path, report_directory, labels_text, expected_message
):
    labels_path = tmp_path / 'other_people.csv'
    labels_path.write_text(labels_text)
    flags = ('--labels', labels_path, '--output', report_directory, '--device', 'cpu')
    assert expected_message in run_cli('evaluate', talking_bag, *flags, expected_status=1)
    assert not report_directory.exists()


def test_serial_parallel_and_dask_runs_give_same_summary(
    run_evaluate, talking_bag, labels_csv, tmp_path
):
    corpus_directory = tmp_path / 'corpus'
    corpus_directory.mkdir()
    shutil.copy(DEMO_VIDEO_PATH, corpus_directory / 'demo.mp4')
    talking_bag.rename(corpus_directory / 'talk')
    for name in ('demo', 'talk'):
        shutil.copy(labels_csv, corpus_directory / f'{name}.csv')

    serial_summary = run_evaluate(corpus_directory, '--jobs', '1')
    assert [entry['name'] for entry in serial_summary['recordings']] == ['demo', 'talk']
    assert run_evaluate(corpus_directory, '--jobs', '2') == serial_summary
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host='127.0.0.1', dashboard_address='127.0.0.1:0'
    ) as cluster:
        cluster_summary = run_evaluate(corpus_directory, '--scheduler', cluster.scheduler_address)
        assert cluster_summary == serial_summary
        assert cluster.scheduler.n_tasks > 0


def compute_csv_auc_and_f1(results_path, frame_labels):
    """Compute the metrics of a `run` output with scikit-learn, counting each row as a sample."""
    with results_path.open() as file:
        rows = list(csv.DictReader(file))
    labels = [frame_labels[int(row['end_frame'])] for row in rows]
    probabilities = [float(row['probability']) for row in rows]
    predictions = [row['state'] == 'speaking' for row in rows]
    return roc_auc_score(labels, probabilities), f1_score(labels, predictions)


def test_paper_preset_gives_same_metrics_as_run_command(
    run_evaluate, run_cli, labels_csv, tmp_path
):
    frame_labels = read_annotations(labels_csv).labels['driver']
    results_path = tmp_path / 'results.csv'
    run_flags = ['--boxes', labels_csv, '--box-kind', 'face', '--device', 'cpu', '--overwrite']

    def check_metrics_match(*preset_flags):
        run_cli('run', DEMO_VIDEO_PATH, *run_flags, *preset_flags, '--output', results_path)
        run_metrics = compute_csv_auc_and_f1(results_path, frame_labels)
        summary = run_evaluate(DEMO_VIDEO_PATH, '--labels', labels_csv, *preset_flags)
        assert get_auc_and_f1(summary) == pytest.approx(run_metrics)
        return run_metrics

    adapted_metrics = check_metrics_match('--preset', 'paper')
    source_only_metrics = check_metrics_match('--preset', 'paper', '--source-only')
    assert adapted_metrics != source_only_metrics


@pytest.mark.parametrize(
    ('has_intervals_sidecar', 'flags', 'expected_box_kind'),
    [
        (True, '', 'face'),
        (True, '--boxes labels.csv', 'person'),
        (True, '--box-kind face --boxes labels.csv', 'face'),
        (False, '', 'face'),
        (False, '--box-kind person', 'person'),
        (False, '--boxes labels.csv --labels intervals.csv', 'person'),
    ],
)
def test_box_kind_does_not_depend_on_label_format(
    run_evaluate, labels_csv, monkeypatch, has_intervals_sidecar, flags, expected_box_kind
):
    monkeypatch.chdir(labels_csv.parent)
    # With this name, the video has `labels_csv` as its sidecar table.
    video_path = shutil.copy(DEMO_VIDEO_PATH, labels_csv.with_suffix('.mp4'))
    intervals_name = 'labels.intervals.csv' if has_intervals_sidecar else 'intervals.csv'
    labels_csv.with_name(intervals_name).write_text('person,start,end\ndriver,2,4\n')
    summary = run_evaluate(video_path, *flags.split())
    assert summary['recordings'][0]['people_from'] == f'{expected_box_kind} boxes'


def test_floor_is_evaluated_from_detector_and_from_recorded_statuses(
    run_evaluate, run_cli, shared_directory, tmp_path
):
    video_path = shared_directory / 'cases' / 'clear.mp4'
    table_path = shared_directory / 'cases' / 'clear.csv'
    summary = run_evaluate(video_path, '--labels', table_path, '--box-kind', 'person')
    assert get_rounded_floor_metrics(summary) == (1, 0)

    status_bag = tmp_path / 'statuses'
    output_flags = ('--output', tmp_path / 'results.csv', '--bag', status_bag)
    run_cli('run', video_path, '--boxes', table_path, *output_flags)
    labels_path = tmp_path / 'intervals.csv'
    labels_path.write_text('person,start,end\n0,0,6\n1,,\n')
    summary = run_evaluate(status_bag, '--recorded', '--labels', labels_path)
    assert get_rounded_floor_metrics(summary) == (1, 0)

    # With the speaker and the listener swapped in the labels, the floor is always wrong.
    labels_path.write_text('person,start,end\n1,0,6\n0,,\n')
    summary = run_evaluate(status_bag, '--recorded', '--labels', labels_path)
    assert get_rounded_floor_metrics(summary) == (0, 1)


def test_tuning_writes_parameter_file_that_compare_accepts(
    run_cli, talking_clip, model_with_svm_weight, tmp_path
):
    bag_path = tmp_path / 'two_people'
    write_frames_to_bag(bag_path, add_still_photograph(talking_clip), class_id='face', jpeg=False)
    labels_path = tmp_path / 'intervals.csv'
    labels_path.write_text('person,start,end\ntalker,1.9,4\nstill,,\n')
    command = ('evaluate', bag_path, '--labels', labels_path, '--device', 'cpu')

    tuning_directory = tmp_path / 'tuning'
    model_flags = ('--model', model_with_svm_weight, '--model', 'default')
    output = run_cli(
        *command, '--tune', *model_flags, '--compare', 'Max-Pause=1', '--output', tuning_directory
    )
    assert (
        f'A has model {model_with_svm_weight}, max_pause 0.2. B has model default, max_pause 1.0'
    ) in output
    assert 'too little to judge' in output
    page = (tuning_directory / 'report.html').read_text()
    assert page.count('<circle') == 2  # The operating points of the ROC and precision curves.
    assert f'Settings: model {model_with_svm_weight}' in page
    parameters_path = tuning_directory / 'params.yaml'
    parameters = yaml.safe_load(parameters_path.read_text())['/**/vad_node']['ros__parameters']
    assert list(parameters) == ['model', 'start_threshold', 'stop_threshold', 'max_pause']

    comparison_directory = tmp_path / 'comparison'
    run_cli(*command, '--compare', parameters_path, '--output', comparison_directory)
    summary = json.loads((comparison_directory / 'evaluation.json').read_text())
    assert summary['comparison']['settings']['model'] == model_with_svm_weight


@pytest.mark.parametrize(
    ('flags', 'expected_message'),
    [
        (['--compare', 'max_paws=1'], 'no setting max_paws'),
        (['--compare', 'max_pause=0.2'], 'nothing to compare'),
        (['--compare', 'missing.yaml'], 'no file missing.yaml'),
        (['--tune', '--recorded'], 'omit --recorded'),
        (['--tune', '--preset', 'paper'], 'no thresholds'),
    ],
)
def test_invalid_tuning_or_comparison_is_rejected(run_cli, tmp_path, flags, expected_message):
    output = run_cli('evaluate', tmp_path / 'talk.mp4', *flags, expected_status=1)
    assert expected_message in output
