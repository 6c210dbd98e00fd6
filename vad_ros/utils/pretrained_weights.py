"""Locates third-party weights, in a directory or on Hugging Face, and verifies their hashes."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from vad_ros.core.errors import ModelError
from vad_ros.utils.process import disable_telemetry

_HASH_BLOCK_BYTES = 1 << 20


def compute_sha256(path: Path) -> str:
    """Return the hexadecimal SHA-256 of a file's content."""
    digest = hashlib.sha256()
    with path.open('rb') as file:
        while block := file.read(_HASH_BLOCK_BYTES):
            digest.update(block)
    return digest.hexdigest()


@dataclass(frozen=True)
class PretrainedFile:
    """One file of a Hugging Face repository, pinned by its hash.

    `setting_name` is the setting that points to a local copy. Error messages name it.
    """

    repository: str
    filename: str
    revision: str
    sha256: str
    setting_name: str

    def locate_file(self, directory: str = '', *, download: bool = True) -> Path:
        """Return the path of the file. Raise `ModelError` if it is missing or has the wrong hash.

        `directory` contains the file, or is the file itself. If it is empty, the file comes from
        the Hugging Face cache, or else from the hub if `download` allows it.
        """
        path = (
            Path(directory).expanduser() if directory else self._fetch_from_hub(download=download)
        )
        if path.is_dir():
            path /= self.filename
        if not path.is_file():
            raise ModelError(f'{self.setting_name}: there is no file {path}')
        if compute_sha256(path) != self.sha256:
            raise ModelError(f'{path} is damaged, or is not {self.filename} of {self.repository}')
        return path

    @disable_telemetry()
    def _fetch_from_hub(self, *, download: bool) -> Path:
        """Return the file's path in the Hugging Face cache, downloading it first if allowed."""
        failure_reason = 'is not on this machine'
        try:
            import huggingface_hub

            cached_path = huggingface_hub.try_to_load_from_cache(
                self.repository, self.filename, revision=self.revision
            )
            if isinstance(cached_path, str):
                return Path(cached_path)
            if download:
                downloaded_path = huggingface_hub.hf_hub_download(
                    self.repository, self.filename, revision=self.revision
                )
                return Path(downloaded_path)
        except Exception as error:  # The hub's HTTP client and its exceptions vary by version.
            if download:
                failure_reason = f'cannot be fetched ({type(error).__name__})'
        url = f'https://huggingface.co/{self.repository}/resolve/{self.revision}/{self.filename}'
        raise ModelError(
            f'{self.filename} {failure_reason}: save {url} in a directory, '
            f'and set {self.setting_name} to that directory'
        )


RESNET50 = PretrainedFile(
    repository='timm/resnet50.tv_in1k',
    filename='model.safetensors',
    revision='78f3ecfdb38e06d9b8397f662e7ab8fee96026fa',
    sha256='5d061a3c593d795bfe682d9b152bafbcf550579873492def3515b46db1189888',
    setting_name='backbone_weights',
)
YUNET = PretrainedFile(
    repository='opencv/face_detection_yunet',
    filename='face_detection_yunet_2023mar.onnx',
    revision='main',
    sha256='8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4',
    setting_name='face_model',
)
