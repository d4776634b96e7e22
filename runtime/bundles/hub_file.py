"""A file on the Hugging Face Hub that a bundle needs. It is downloaded once, and verified every time it is read."""

from __future__ import annotations

import hashlib
import logging
import re
from dataclasses import dataclass
from pathlib import Path

from ..errors import BundleError, TightboxError, one_line

logger = logging.getLogger("tightbox")

_NAME = r"\w[\w.-]*"
_FORMS = {"repo": rf"{_NAME}/{_NAME}", "revision": "[0-9a-f]{40}", "file": _NAME, "sha256": "[0-9a-f]{64}"}


@dataclass(frozen=True)
class HubFile:
    """It is kept in the cache of `huggingface_hub`, so it is shared with other programs and with training."""

    repo: str
    revision: str
    """A commit, and never a branch, which could move."""
    file: str
    sha256: str

    def __post_init__(self) -> None:
        for key, form in _FORMS.items():
            if not isinstance(value := getattr(self, key), str) or not re.fullmatch(form, value, re.ASCII):
                raise ValueError(f"{value!r:.80} is not a valid {key} for the backbone")

    @property
    def cached_path(self) -> Path:
        """Where the cache keeps it. A user with no network may put a copy there."""
        try:
            from huggingface_hub.constants import HF_HUB_CACHE
        except ImportError as error:
            raise TightboxError(
                "this model downloads its backbone with huggingface_hub, which cannot be imported "
                f'({one_line(error)}); install tightbox with its backend\'s extra, as in: pip install "tightbox[cpu]"'
            ) from error
        return Path(HF_HUB_CACHE, "--".join(["models", *self.repo.split("/")]), "snapshots", self.revision, self.file)

    def read(self) -> bytes:
        """Its bytes. The network is used only if the cache has no copy, or a damaged one."""
        if is_cached := self.cached_path.is_file():
            if (data := self._read_verified(self.cached_path)) is not None:
                return data
            logger.warning("%r fails its checksum, so it is downloaded again.", str(self.cached_path))
        if (data := self._read_verified(self._download(again=is_cached))) is None:
            raise self._error("the server sent a file that fails its checksum")
        return data

    def _read_verified(self, path: Path) -> bytes | None:
        try:
            data = path.read_bytes()
        except OSError as error:
            raise BundleError(
                f"cannot read {str(path)!r} ({one_line(error)}); allow that, or set HF_HOME to another folder"
            ) from error
        return data if hashlib.sha256(data).hexdigest() == self.sha256 else None

    def _download(self, again: bool) -> Path:
        """The library shows the progress, locks out other processes, and renames the file only once it is whole."""
        from huggingface_hub import get_hf_file_metadata, hf_hub_download

        try:
            get_hf_file_metadata(self._url)  # With no network this fails at once, where a download retries for long.
            logger.info("Downloading the backbone %s. It is kept for later runs.", self.repo)
            return Path(hf_hub_download(self.repo, self.file, revision=self.revision, force_download=again))
        except Exception as error:  # The errors of the library, its HTTP client and the disk share no base class.
            damaged = "the cached copy fails its checksum, and then: " if again else ""
            raise self._error(f"{damaged}{one_line(error):.200}") from error

    @property
    def _url(self) -> str:
        from huggingface_hub import hf_hub_url

        return hf_hub_url(self.repo, self.file, revision=self.revision)

    def _error(self, cause: str) -> BundleError:
        return BundleError(
            f"cannot download the backbone {self.repo} ({cause}); try again, or fetch {self._url} "
            f"on another machine and save it as {str(self.cached_path)!r}"
        )
