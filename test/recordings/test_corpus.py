"""Locating the recordings that a corpus refers to, after its directory has moved."""

import os
import shutil

import pytest

from vad_ros.recordings.corpus import format_location_cells, read_corpus
from vad_ros.recordings.tables import write_table


def create_corpus(root, video_name, format_cells):
    """Create `root/labels`, a corpus of one clip whose recording is in `root/videos`.

    `format_cells(video_path, corpus_directory)` returns the cells `recording` and `original`.
    """
    video_path = root / 'videos' / video_name
    corpus_directory = root / 'labels'
    for path in (video_path, corpus_directory / 'a.intervals.csv'):
        path.parent.mkdir(parents=True)
        path.touch()
    row = ('a', *format_cells(video_path, corpus_directory))
    write_table(corpus_directory / 'clips.csv', ('clip', 'recording', 'original'), [row])


@pytest.mark.parametrize('video_name', ['a.mp4', '50%41.mp4', os.fsdecode(b'caf\xe9.mp4')])
def test_corpus_can_move_with_or_without_its_recordings(tmp_path, video_name):
    root = tmp_path / 'original'
    create_corpus(root, video_name, format_location_cells)

    corpus_copy = shutil.copytree(root / 'labels', tmp_path / 'copy')
    (clip,) = read_corpus(corpus_copy)
    assert clip.recording_path.samefile(root / 'videos' / video_name)

    moved_root = root.rename(tmp_path / 'moved')
    (clip,) = read_corpus(moved_root / 'labels')
    assert clip.recording_path.samefile(moved_root / 'videos' / video_name)


def test_recording_with_absolute_path_is_located_after_a_move(tmp_path):
    root = tmp_path / 'original'
    create_corpus(root, 'a.mp4', lambda video_path, _: (video_path, ''))
    moved_root = root.rename(tmp_path / 'moved')
    (clip,) = read_corpus(moved_root / 'labels')
    assert clip.recording_path == moved_root / 'videos' / 'a.mp4'
