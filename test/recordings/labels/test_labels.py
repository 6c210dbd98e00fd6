"""Detecting and reading each label format."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vad_ros import Box, VadError
from vad_ros.evaluation.timing import find_segments
from vad_ros.recordings.labels.datasets import list_dynamic_images
from vad_ros.recordings.labels.intervals import Interval, read_interval_sheet, write_interval_sheet
from vad_ros.recordings.labels.loader import read_labels
from vad_ros.recordings.recording import Timeline

FRAME_COUNT = 50
SHEET = 'person,start,end\nAna,0.4,1.2\nBo,,\n'
SHEET_SPEAKING_FRAMES = list(range(10, 30))  # From 0.4 s to 1.2 s, at 25 Hz.
AVA = 'talk,0.04,0.25,0.5,0.5,1,SPEAKING_AUDIBLE,a\ntalk,0.08,0.25,0.5,0.5,1,NOT_SPEAKING,a\n'
LABELS_BY_CODE = {0: False, 1: True, -1: None}


def create_timeline(frame_count=FRAME_COUNT, frame_rate_hz=25):
    timeline = Timeline()
    timeline.path = Path('talk.mp4')
    timeline.width = 1280
    timeline.height = 720
    timeline.frame_rate = frame_rate_hz
    timeline.stamps = (np.arange(frame_count) * 1e9 / frame_rate_hz).astype(np.int64)
    return timeline


def parse_labels(directory, text, filename='labels.csv'):
    """Write `text` to a file in `directory`, and read it as labels of the default timeline."""
    path = directory / filename
    path.write_text(text, encoding='utf-8')
    return read_labels(path, create_timeline())


def get_speaking_frames(intervals):
    """Return the speaking frame indices of each labeled person, with Ana and Bo always visible."""
    visible_frames = dict.fromkeys(('Ana', 'Bo'), range(FRAME_COUNT))
    labels = intervals.to_frame_labels(create_timeline().get_frame_times_s(), visible_frames)
    return {
        person_id: [frame_index for frame_index, label in frame_labels.items() if label]
        for person_id, frame_labels in labels.items()
    }


def create_formatting_variants(text):
    """Return `text` as it is, and as various editors and spreadsheets would save it."""
    return [
        text,
        '\ufeff' + text.replace('\n', '\r\n'),
        text.replace(',', ';').replace('.', ','),
        'Labels of take 2\n\n' + text.replace('\n', '\n\n'),
        text.upper(),
    ]


@pytest.fixture(scope='module')
def long_timeline():
    """A timeline that covers all labels of the published samples."""
    return create_timeline(200_000, 29.97)


@pytest.mark.parametrize(
    'text', [*create_formatting_variants(SHEET), SHEET.replace('0.4,1.2', '0:00.4,0:0:1.2')]
)
def test_sheet_formatting_variants_give_the_same_labels(tmp_path, text):
    intervals = parse_labels(tmp_path, text)
    assert get_speaking_frames(intervals) == {'Ana': SHEET_SPEAKING_FRAMES, 'Bo': []}


@pytest.mark.parametrize(
    'text', [*create_formatting_variants(AVA), AVA + AVA.replace('talk', 'other')]
)
def test_ava_rows_map_to_nearest_frame_and_pixel_coordinates(tmp_path, text):
    annotations = parse_labels(tmp_path, text)
    assert list(annotations.labels.values()) == [{1: True, 2: False}]
    assert annotations.boxes[1][0].box == Box(320, 360, 640, 720)


def test_overlapping_intervals_prefer_speech_then_silence_then_unlabeled(tmp_path):
    text = 'person,start,end,speaking\nAna,0,1,?\nAna,0.2,0.6,0\nAna,0.4,0.8,\n'
    intervals = parse_labels(tmp_path, text)
    frame_times_s = create_timeline().get_frame_times_s()
    frame_labels = intervals.to_frame_labels(frame_times_s, {'Ana': range(FRAME_COUNT)})['Ana']
    sampled_labels = [frame_labels.get(frame_index) for frame_index in (0, 7, 12, 22, 30)]
    assert sampled_labels == [None, False, True, None, False]


@given(st.lists(st.sampled_from(list(LABELS_BY_CODE)), min_size=1, max_size=60), st.floats(12, 60))
def test_interval_sheet_round_trip_preserves_frame_labels(tmp_path_factory, codes, frame_rate_hz):
    frame_indices = range(len(codes))
    frame_times_s = np.arange(len(codes)) / frame_rate_hz
    segments = find_segments(
        np.array(frame_indices), np.array(codes), frame_times_s, 1 / frame_rate_hz
    )
    intervals = [
        Interval(segment.start_s, segment.end_s, LABELS_BY_CODE[segment.value])
        for segment in segments
    ]
    path = tmp_path_factory.mktemp('sheet') / 'a.csv'
    write_interval_sheet(path, {'=a': intervals}, source='')

    labels = read_interval_sheet(path).to_frame_labels(frame_times_s, {'=a': frame_indices})
    actual_labels = [labels['=a'].get(frame_index) for frame_index in frame_indices]
    assert actual_labels == [LABELS_BY_CODE[code] for code in codes]
    assert "\n'=a," in path.read_text()


def test_rttm_treats_unlisted_people_as_silent_and_allows_off_camera_speakers(tmp_path):
    lines = [f'SPEAKER talk 1 0.4 0.2 <NA> <NA> {name} <NA> <NA>' for name in ('Ana', 'Host')]
    intervals = parse_labels(tmp_path, '\n'.join(lines), 'a.rttm')
    assert get_speaking_frames(intervals) == {'Ana': list(range(10, 15)), 'Bo': []}


@pytest.mark.parametrize(
    ('text', 'expected_message'),
    [
        ('person,start,end\nAnna,0,1\n', 'names Anna, but the people in the recording are Ana, Bo'),
        ('person,start,end\nAna,3,5\n', 'no interval .* lasts 2.0 s'),
        ('person,start,end\nAna,0,1200\n', 'up to 1200, .* lasts 2.0 s. For milliseconds'),
        ('Ana\t0\t2\tx\n', 'has no header'),
        ('gaze\tAna\t0\t900\tup\nhands\tAna\t0\t900\twave\n', 'the tiers gaze, hands for Ana'),
        ('Ana\t0\t900\thi\nAna\tsoon\t1900\thi\n', "line 2: 'soon' is not a time"),
        ('person,start,end\nAna,2,1\n', 'line 2: end must be after start'),
        ('person,start,end\nAna,soon,1\n', 'start must be seconds or m:ss'),
        ('person,start,end\n', 'contains no labels'),
        ('frame,person,x1,y1,x2,y2,speaking\n99,a,1,1,5,5,1\n', 'past its 50 frames'),
        (AVA.replace('0.0', '900.0'), 'past its 50 frames'),
        (AVA.replace('talk', 'a') + AVA.replace('talk', 'b'), 'none is named talk'),
        (AVA.replace('0.04', 'n/a'), 'line 1: timestamp must be'),
        (AVA + AVA.replace('NOT_SPEAKING', 'SINGING'), 'the label must be one of'),
    ],
)
def test_invalid_or_unmatched_labels_are_rejected_with_the_cause(tmp_path, text, expected_message):
    with pytest.raises(VadError, match=expected_message):
        get_speaking_frames(parse_labels(tmp_path, text))


def test_columbia_boxes_are_scaled_and_empty_files_are_accepted(tmp_path):
    label_directory = tmp_path / 'col_labels' / 'fusion'
    label_directory.mkdir(parents=True)
    (label_directory / 'bell.txt').write_text('3\t100\t40\t80\t1\t\n')
    (label_directory / 'abbas.txt').write_text('')
    annotations = read_labels(tmp_path / 'col_labels', create_timeline())
    face_box = annotations.boxes[3][0].box
    assert annotations.labels == {'bell': {3: True}}
    assert (face_box.x, face_box.y) == (280, 160)


def test_published_columbia_sample_is_read(shared_directory, long_timeline):
    annotations = read_labels(shared_directory / 'formats' / 'columbia', long_timeline)
    label_counts = {person_id: len(labels) for person_id, labels in annotations.labels.items()}
    assert label_counts == {'0': 400, '1': 400, '2': 400}


def test_published_realvad_sample_is_read(shared_directory, long_timeline):
    annotations = read_labels(shared_directory / 'formats' / 'realvad', long_timeline)
    assert sorted(annotations.labels) == ['Panelist1', 'Panelist7']
    assert annotations.box_kind == 'person'
    assert annotations.boxes[376][0].box == Box(291, 244, 426, 375)


def test_published_rttm_sample_is_read(shared_directory, long_timeline):
    intervals = read_labels(shared_directory / 'formats' / 'rttm' / 'ES2004a.rttm', long_timeline)
    first_interval = intervals.intervals_by_person['MEO015'][0]
    assert len(intervals.intervals_by_person) == 4
    assert (first_interval.start_s, first_interval.end_s) == pytest.approx((0.37, 1.76))


def test_published_dynamic_images_are_listed_in_index_order(shared_directory):
    (images,) = list_dynamic_images(shared_directory / 'formats' / 'dynamic_images').values()
    assert [label for _, label in images] == [False] * 2 + [True] * 5


@pytest.mark.parametrize(
    'text',
    [
        'person,start (ms),end (ms)\nAna,400,1200\n',
        'Person;Start_ms;End_ms\nAna;400;800\nANA;800;1200\n',
        'person,start,end\nAna,400 ms,1.2s\n',
        'person,start_s,end_s,speaking\nAna,0.4,1.2,1\nAna,900,999,0\n',
        'Ana\tAna\t400\t1200\t800\ttalks\n',
        'Ana\t\t00:00:00.400\t0.4\t00:00:01.200\t1.2\t00:00:00.800\t0.8\t"start\n',
        '"#file:///a.mp4 -- offset: 0"\n\nAna\t0.4\t1.2\tend\nAna\t1.2\t1.9\tsilence\n',
        'speech\tAna\t400\t1200\t\ngaze\tAna\t0\t1900\tup\n',
        'Ana\tMs Lima\t400\t1200\t800\t1\n',
        'Begin Time - msec\tEnd Time - msec\tDuration - msec\tAna\n400\t1200\t800\thello\n',
    ],
)
def test_time_units_and_elan_exports_give_the_same_labels(tmp_path, text):
    intervals = parse_labels(tmp_path, text, 'labels.txt')
    assert get_speaking_frames(intervals) == {'Ana': SHEET_SPEAKING_FRAMES}


def test_name_variants_are_merged_unless_they_conflict_in_a_frame(tmp_path):
    table = 'frame,person,x1,y1,x2,y2,speaking\n0,ben,1,1,5,5,1\n1,Ben,1,1,5,5,0\n'
    merged = parse_labels(tmp_path, table)
    assert merged.labels == {'ben': {0: True, 1: False}}
    assert merged.boxes[1][0].id == 'ben'

    conflicting = parse_labels(tmp_path, table + '1,ben,9,1,15,5,0\n')
    assert list(conflicting.labels) == ['ben', 'Ben']

    without_boxes = parse_labels(tmp_path, 'frame,person,speaking\n0,ben,1\n1,BEN,0\n')
    assert list(without_boxes.labels) == ['ben']
