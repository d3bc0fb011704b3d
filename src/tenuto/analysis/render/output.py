"""Write a report to FILE.html and FILE-files/, without overwriting a file of the user's.

A manifest in the directory has the hash of each file that Tenuto wrote. Only a file that still has
that hash is replaced or removed.
"""

import hashlib
import itertools
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from tenuto.runs import files

GENERATOR = '<meta name="generator" content="Tenuto">'
_MANIFEST = ".manifest.json"
_LEGACY_INDEX = ".written"  # file names without hashes, from Tenuto 0.6.0 and earlier
_MANIFEST_TYPE = TypeAdapter(dict[str, list[str]])


def _compute_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _path_exists(path: Path) -> bool:
    return path.exists(follow_symlinks=False)


class Output:
    """Collects a report's files in memory, and then writes them."""

    def __init__(self, page: Path) -> None:
        self.page = page
        self.directory = page.with_name(f"{page.stem}-files")
        self.notes: list[str] = []
        self._manifest_path = self.directory / _MANIFEST
        self._legacy_index_path = self.directory / _LEGACY_INDEX
        self._contents: dict[Path, bytes] = {}
        files.require_output(page, (".html", ".htm"), "--out", GENERATOR.encode())
        if not (self._manifest_path.exists() or self._legacy_index_path.exists()):
            files.require_empty(self.directory, self.directory, _MANIFEST)
        self._hashes: dict[str, list[str]] = {}
        self._has_manifest = False
        with suppress(OSError, ValidationError):
            self._hashes = _MANIFEST_TYPE.validate_json(self._manifest_path.read_bytes())
            self._has_manifest = True

    def add_file(self, name: str, data: bytes) -> str:
        """Return the file's name, which differs from `name` if that is a file of the user's."""
        return self._add_path(self.directory / name, data).name

    def write_files(self, page_content: bytes) -> None:
        self.page = self._add_path(self.page, page_content)
        files.make_directory(self.directory, self.directory)
        new_hashes = {self._get_key(p): [_compute_hash(data)] for p, data in self._contents.items()}
        with files.catch_write_error(self.directory):
            if not self._has_manifest:
                self._back_up_unverified_files()
            # With both versions' hashes, an interrupted write leaves only recognized files.
            self._write_manifest(
                self._hashes | {k: self._hashes.get(k, []) + h for k, h in new_hashes.items()}
            )
            self._legacy_index_path.unlink(missing_ok=True)
            for path in self.directory.iterdir():
                if self._is_unchanged(path):
                    path.unlink()
            for path, data in self._contents.items():
                if path != self.page:
                    path.write_bytes(data)
        files.write_atomically(self.page, page_content)
        # FILE.html and FILE.htm share a directory, and an edited page may be restored.
        page_hashes = {key: hashes for key, hashes in self._hashes.items() if key.startswith("../")}
        self._write_manifest(page_hashes | new_hashes)

    def _add_path(self, requested_path: Path, data: bytes) -> Path:
        path = requested_path
        suffixes = (f".new{i if i > 1 else ''}" for i in itertools.count(1))
        with files.catch_write_error(requested_path):
            while self._has_manifest and _path_exists(path) and not self._is_unchanged(path):
                path = requested_path.with_stem(requested_path.stem + next(suffixes))
        if path != requested_path:
            self.notes.append(
                f"{requested_path} was edited or added by you, so it is kept. "
                f"The current version is {path}."
            )
        self._contents[path] = data
        return path

    def _get_key(self, path: Path) -> str:
        return path.name if path.parent == self.directory else f"../{path.name}"

    def _is_unchanged(self, path: Path) -> bool:
        hashes = self._hashes.get(self._get_key(path))
        if not hashes or path.is_symlink() or not path.is_file():
            return False
        return _compute_hash(path.read_bytes()) in hashes

    def _back_up_unverified_files(self) -> None:
        """Without a manifest, any file of the previous report may have the user's edits."""
        paths = set(self._contents)
        if self._legacy_index_path.exists():
            names = self._legacy_index_path.read_text("utf-8", "replace").split()
            paths.update(path for path in self.directory.iterdir() if path.name in names)
        if not (existing_paths := list(filter(_path_exists, paths))):
            return
        candidates = (self.directory / f"previous-{index}" for index in itertools.count(1))
        backup_directory = next(path for path in candidates if not _path_exists(path))
        backup_directory.mkdir()
        for path in existing_paths:
            path.rename(backup_directory / path.name)
        self.notes.append(
            f"The previous report has no hashes to detect edits with, so its files were moved to "
            f"{backup_directory}."
        )

    def _write_manifest(self, hashes: dict[str, list[str]]) -> None:
        files.write_atomically(self._manifest_path, _MANIFEST_TYPE.dump_json(hashes, indent=2))
