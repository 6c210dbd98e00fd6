"""Cache keys that depend on source code."""

import shutil

import pytest

from vad_ros.utils import cache

CACHED_MODULE = 'vad_ros.training.clip_samples'


@pytest.mark.parametrize(
    ('edited_file', 'is_dependency'),
    [
        ('training/clip_samples.py', True),
        ('faces/head_motion.py', True),
        ('cues/body/optical_flow.py', True),
        ('core/frames.py', True),
        ('inputs/synchronizer.py', True),
        ('utils/scheduling.py', True),
        ('training/fusion.py', False),
    ],
)
def test_code_fingerprint_changes_only_with_imported_code(
    tmp_path, monkeypatch, edited_file, is_dependency
):
    package_copy = shutil.copytree(
        cache._PACKAGE_DIRECTORY,
        tmp_path / 'vad_ros',
        ignore=shutil.ignore_patterns('data', '__pycache__'),
    )
    monkeypatch.setattr(cache, '_PACKAGE_DIRECTORY', package_copy)
    compute_uncached_fingerprint = cache.compute_code_fingerprint.__wrapped__
    original_fingerprint = compute_uncached_fingerprint(CACHED_MODULE)

    edited_path = package_copy / edited_file
    edited_path.write_text(edited_path.read_text() + 'EDITED = True\n')

    has_changed = compute_uncached_fingerprint(CACHED_MODULE) != original_fingerprint
    assert has_changed == is_dependency
