"""`checkpoint/`: safetensors files that never change, and one JSON file that names them.

Replacing `state.json` is the single step that makes a new checkpoint current. Files are named
after a hash of their bytes, so a new one never overwrites one in use, and damage shows.
"""

import hashlib
from pathlib import Path
from typing import Annotated

import numpy as np
import safetensors.numpy
from pydantic import Field, NonNegativeInt, model_validator
from safetensors import SafetensorError

from tenuto.errors import UsageError
from tenuto.runs import files
from tenuto.runs.checkpoint_migrations import migrate_manifest, migrate_policy_arrays
from tenuto.runs.files import CorruptFileError
from tenuto.settings.schema import FrozenModel

Arrays = dict[str, np.ndarray]
FileName = Annotated[str, Field(pattern=r"^[a-z]+-[0-9a-f]{16}\.safetensors$")]


class Best(FrozenModel):
    file: FileName
    step: NonNegativeInt
    mean_return: float
    within_budget: bool = True


class ReplayPiece(FrozenModel):
    file: FileName
    start: NonNegativeInt
    stop: NonNegativeInt


class Counters(FrozenModel):
    steps: NonNegativeInt
    updates: NonNegativeInt


class LegacyEnv(FrozenModel):
    """One env of a checkpoint in run formats 1 to 5."""

    episodes: NonNegativeInt
    episode_steps: NonNegativeInt
    replay: tuple[ReplayPiece, ...] = Field(min_length=1)


class Manifest(FrozenModel):
    counters: Counters
    evaluated_at: NonNegativeInt
    wall_s: float
    policy: FileName
    training: FileName
    env: FileName | None = None  # the state of JAX envs
    best: Best | None
    replay: tuple[ReplayPiece, ...]  # each has its rows of all envs
    legacy_envs: tuple[LegacyEnv, ...] = Field(default=(), exclude=True)

    _migrate = model_validator(mode="before")(migrate_manifest)

    @property
    def pieces(self) -> list[ReplayPiece]:
        return [*self.replay, *(piece for env in self.legacy_envs for piece in env.replay)]

    def count_rows(self, env_count: int) -> int:
        row_count = sum(piece.stop - piece.start for piece in self.pieces)
        return row_count if self.legacy_envs else row_count * env_count

    @property
    def files(self) -> set[str]:
        parts: list[ReplayPiece | Best] = [*self.pieces, *([self.best] if self.best else [])]
        return {self.policy, self.training, self.env or self.policy, *(part.file for part in parts)}


def _get_file_name(kind: str, data: bytes) -> str:
    return f"{kind}-{hashlib.sha256(data).hexdigest()[:16]}.safetensors"


class Checkpoint:
    def __init__(self, path: Path) -> None:
        self.path, self._manifest = path, path / "state.json"

    def manifest(self) -> Manifest | None:
        """None before the first checkpoint."""
        path = self._manifest
        return files.read_json(path, path, Manifest) if path.exists() else None

    def load(self, name: str) -> Arrays:
        path = self.path / name
        try:
            data = path.read_bytes()
            if _get_file_name(name.split("-")[0], data) != name:
                raise CorruptFileError(path, "it was cut short or changed")
            return safetensors.numpy.load(data)
        except OSError as error:
            raise CorruptFileError(path, str(error.strerror).lower()) from None
        except SafetensorError as error:
            raise CorruptFileError(path, str(error)) from None

    def load_policy_file(self, name: str, step: int) -> Arrays:
        return migrate_policy_arrays(self.load(name), step)

    def load_policy(self, best: bool) -> tuple[Arrays, int]:
        """The last or best policy and its step. Safe while another process trains."""
        manifest = self.manifest()
        if manifest is None:
            raise UsageError(
                f"{self.path.parent} has no checkpoint yet. Wait for its first one, or, if it "
                "is no longer training, go on with `tenuto resume`."
            )
        name, step = manifest.policy, manifest.counters.steps
        if best:
            if manifest.best is None:
                raise UsageError(
                    f"{self.path.parent} has not been evaluated in training, so it has no best "
                    "policy. Use the last one."
                )
            name, step = manifest.best.file, manifest.best.step
        try:
            return self.load_policy_file(name, step), step
        except UsageError:
            if self.manifest() == manifest:
                raise
            return self.load_policy(best)  # a newer checkpoint replaced the file meanwhile

    def store(self, kind: str, arrays: Arrays) -> str:
        """Write a file for a coming `commit` to name."""
        data = safetensors.numpy.save(arrays)
        name = _get_file_name(kind, data)
        with files.catch_write_error(self.path):
            self.path.mkdir(exist_ok=True)
        files.write_atomically(self.path / name, data)
        return name

    def commit(self, manifest: Manifest) -> None:
        files.write_atomically(self._manifest, manifest.model_dump_json(indent=2).encode())
        referenced = manifest.files
        for path in self.path.glob(f"*-{'[0-9a-f]' * 16}.safetensors*"):
            if path.name not in referenced:
                with files.catch_write_error(path):
                    path.unlink()
