"""Reading tables of boxes, and writing and scoring decisions."""

import csv

import pytest

from vad_ros import Box, Detection, State, Status, VadError
from vad_ros.evaluation.blocks import (
    build_blocks,
    compute_block_auc,
    compute_block_f1,
    compute_calibration_error,
    compute_state_fraction,
)
from vad_ros.recordings.labels.annotations import read_annotations
from vad_ros.recordings.results import Decision, write_results

HEADER = 'frame,person,x1,y1,x2,y2,speaking\n'
ROWS = '0,Zoë,1.5,2,30,40,1\n1,Zoë,1.5,2,30,40,\n'
TABLE = HEADER + ROWS


def parse_annotations(directory, content):
    """Write `content`, which is text or bytes, to a file in `directory`, and read that file."""
    path = directory / 'boxes.csv'
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_annotations(path)


def create_decision(frame_index, state, probability, person_id='a'):
    box = Box(0, 0, 9, 9)
    status = Status(person_id, frame_index, state, probability, since=0, box=box, face=box)
    return Decision(frame_index, status)


@pytest.mark.parametrize(
    'content',
    [
        pytest.param(TABLE, id='plain'),
        pytest.param('\ufeff' + TABLE.replace('\n', '\r\n'), id='bom-crlf'),
        pytest.param(TABLE.replace(',', ';').replace('.', ','), id='decimal-comma'),
        pytest.param(TABLE.replace(',', '\t'), id='tabs'),
        pytest.param(TABLE.replace(',', ', ').replace('\n', '\n\n'), id='spaces-blank-lines'),
        pytest.param('Boxes, take 2\n\n' + HEADER.upper() + ROWS + ',,,,,,\n', id='title'),
        pytest.param(TABLE.replace('40,1', '40,TRUE'), id='boolean-label'),
    ],
)
def test_formatting_variants_give_the_same_annotations(tmp_path, content):
    annotations = parse_annotations(tmp_path, content)
    expected_detections = [Detection(Box(1.5, 2, 30, 40), 'Zoë')]
    assert annotations.boxes == {0: expected_detections, 1: expected_detections}
    assert annotations.labels == {'Zoë': {0: True}}


@pytest.mark.parametrize(
    ('content', 'expected_message'),
    [
        ('', 'no column named frame'),
        (TABLE.replace('x2', 'w'), 'no column named x2'),
        (TABLE.encode('utf-16'), 'not UTF-8'),
        (HEADER + '0,a,1,2,nan,4,1', "line 2: x2 must be a number, not 'nan'"),
        (HEADER + '0,a,50,50,20,30,1', 'corners, not sizes'),
        (HEADER + '-1,a,1,2,3,4,1', 'frame must be'),
        (HEADER + '0,a,1,2,3,4,maybe', 'speaking must be'),
        (HEADER + '0,a,1,2,3,4,1\n0,a,5,6,7,8,1', 'two boxes'),
        (HEADER + '0,a,1,5,2,5,30,40,1', '9 cells'),
        (HEADER + '0,a,1,2,"1,200",40,1', 'decimals or thousands'),
    ],
)
def test_invalid_table_is_rejected_with_the_cause(tmp_path, content, expected_message):
    with pytest.raises(VadError, match=expected_message):
        parse_annotations(tmp_path, content)


def test_results_escape_ids_that_a_spreadsheet_would_evaluate(tmp_path):
    person_ids = ['=1+1', '@x', '-a', '-1', 'a,"b"']
    path = tmp_path / 'out.csv'
    write_results(path, [create_decision(0, State.SILENT, 0, name) for name in person_ids])
    with path.open() as file:
        written_ids = [row['person'] for row in csv.DictReader(file)]
    assert written_ids == ["'=1+1", "'@x", "'-a", '-1', 'a,"b"']


def test_block_uses_majority_label_and_newest_decision():
    labels = {'a': {frame_index: 4 <= frame_index < 24 for frame_index in range(40)}}
    decisions = [
        create_decision(3, State.SILENT, 0.1),
        create_decision(9, State.SPEAKING, 0.9),
        create_decision(25, State.SPEAKING, 0.7),
        create_decision(39, State.SILENT, 0.2),
    ]
    blocks = build_blocks(decisions, labels)
    assert [block.label for block in blocks] == [True, True, False, False]
    assert [block.probability for block in blocks] == [0.9, 0, 0.7, 0.2]
    assert compute_block_auc(blocks) == 0.5
    assert compute_block_f1(blocks) == 0.5
    assert compute_state_fraction(blocks, State.UNKNOWN) == 0.25
    assert compute_calibration_error(blocks) == pytest.approx((0.1 + 1 + 0.7 + 0.2) / 4)
