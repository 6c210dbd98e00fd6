"""Load and save a model directory: a JSON manifest, and weight files that contain no code."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from vad_ros.core import ModelError
from vad_ros.cues.registry import CUE_TYPES
from vad_ros.model.fusion import WEIGHT_SIGNS, FusionWeights
from vad_ros.model.migrations import MIGRATIONS
from vad_ros.model.thresholds import DecisionThresholds
from vad_ros.utils.filesystem import get_data_directory, write_json
from vad_ros.utils.pretrained_weights import compute_sha256

FORMAT_VERSION = 2
MANIFEST_FILENAME = 'manifest.json'
MODEL_FILENAMES = sorted(filename for cue_type in CUE_TYPES for filename in cue_type.filenames)

# A late-fusion cue's files are optional, since a model may be trained without audio.
_REQUIRED_FILENAMES = {
    filename
    for cue_type in CUE_TYPES
    if not cue_type.is_late_fusion
    for filename in cue_type.filenames
}


class ModelBundle(NamedTuple):
    """A validated model directory, with its manifest migrated to `FORMAT_VERSION`.

    `paper_slope` converts the SVM decision value of one 10-frame window to a logit, for the
    `paper` preset, which runs the published body-motion method alone.
    """

    directory: Path
    manifest: Mapping[str, Any]
    fusion_weights: FusionWeights
    thresholds: DecisionThresholds
    paper_slope: float

    def read_files(self) -> dict[str, bytes]:
        """Return the contents of the model's weight files, by filename."""
        return {
            filename: (self.directory / filename).read_bytes()
            for filename in MODEL_FILENAMES
            if filename in self.manifest['sha256']
        }


def get_default_model_directory() -> Path:
    return get_data_directory() / 'models' / 'default'


def load_model(name: str = '') -> ModelBundle:
    """Load the model directory at the path `name`, or raise `ModelError`.

    The default model is loaded if `name` is empty, or is 'default' and no such path exists.
    """
    directory = _resolve_model_directory(name)
    try:
        manifest = _read_manifest(directory)
        _verify_weight_files(directory, manifest['sha256'])
        for cue_type in CUE_TYPES:
            cue_type.validate_manifest(manifest)
        return ModelBundle(
            directory=directory,
            manifest=manifest,
            fusion_weights={term: float(manifest['fusion'][term]) for term in WEIGHT_SIGNS},
            thresholds=DecisionThresholds.from_manifest(manifest),
            paper_slope=float(manifest['paper_slope']),
        )
    except KeyError as error:
        raise ModelError(f'the model in {directory} is damaged: it has no entry {error}') from error
    except (AttributeError, OSError, TypeError, ValueError) as error:
        raise ModelError(f'the model in {directory} is damaged: {error}') from error


def save_model(directory: Path, files: Mapping[str, bytes], entries: Mapping[str, Any]) -> None:
    """Create `directory` with `files` (contents by filename), and a manifest with `entries`."""
    directory.mkdir()
    for filename, content in files.items():
        (directory / filename).write_bytes(content)
    header = {
        'format_version': FORMAT_VERSION,
        'sha256': {filename: compute_sha256(directory / filename) for filename in sorted(files)},
    }
    # The header's keys come first in the file, and its values override those in `entries`.
    write_json(directory / MANIFEST_FILENAME, {**header, **entries, **header})


def update_manifest(directory: Path, **entries: Any) -> None:
    """Add `entries` to the manifest in `directory`, replacing those with the same keys."""
    manifest = load_model(str(directory)).manifest
    write_json(directory / MANIFEST_FILENAME, {**manifest, **entries})


def _resolve_model_directory(name: str) -> Path:
    """Return the model directory at the path `name`. Raise `ModelError` if it has no manifest.

    The default model is selected if `name` is empty, or is 'default' and no such path exists.
    """
    is_default = not name or (name == 'default' and not Path(name).exists())
    directory = get_default_model_directory() if is_default else Path(name).expanduser()
    if not directory.is_dir():
        raise ModelError(f'there is no model directory {directory}')
    if not (directory / MANIFEST_FILENAME).is_file():
        raise ModelError(f'{directory} is not a model directory: it has no {MANIFEST_FILENAME}')
    return directory


def _read_manifest(directory: Path) -> dict[str, Any]:
    """Read the manifest in `directory`, and migrate it to `FORMAT_VERSION` in memory."""
    text = (directory / MANIFEST_FILENAME).read_text(encoding='utf-8-sig')
    manifest: dict[str, Any] = json.loads(text)
    while manifest['format_version'] in MIGRATIONS:
        migrate = MIGRATIONS[manifest['format_version']]
        manifest = migrate(manifest)
    if manifest['format_version'] != FORMAT_VERSION:
        raise ModelError(
            f'the model in {directory} has format version {manifest["format_version"]!r}, and '
            f'this vad_ros reads up to version {FORMAT_VERSION}; upgrade vad_ros'
        )
    return manifest


def _verify_weight_files(directory: Path, checksums: Mapping[str, str]) -> None:
    """Raise `ModelError` if a required or listed file is missing or has the wrong SHA-256.

    `checksums` is the manifest's SHA-256 by filename. An optional file that it omits is skipped.
    """
    for filename in MODEL_FILENAMES:
        if filename not in _REQUIRED_FILENAMES and filename not in checksums:
            continue
        path = directory / filename
        if not path.is_file():
            raise ModelError(f'the model in {directory} is incomplete: it has no {filename}')
        if compute_sha256(path) != checksums[filename]:
            raise ModelError(f'{path} is damaged: its checksum does not match {MANIFEST_FILENAME}')
