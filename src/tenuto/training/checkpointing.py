"""Saving a run's training state to its checkpoint, and restoring it."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from tenuto.agent.layout import PolicyState
from tenuto.agent.state import TrainState
from tenuto.errors import RunError
from tenuto.replay.buffer import ReplayBuffer
from tenuto.replay.transfer import get_chunk_size, read_rows, write_rows
from tenuto.runs.arrays import check_arrays, from_arrays, to_arrays
from tenuto.runs.checkpoint import Arrays, Best, Checkpoint, Counters, Manifest, ReplayPiece
from tenuto.runs.checkpoint_migrations import LegacyState, migrate_training_arrays
from tenuto.runs.files import CorruptFileError
from tenuto.settings.schema import Settings


def _get_training_tree(state: TrainState) -> dict[str, Any]:
    """Return all of `state` but the policy and the replay rows, which have their own files."""
    fields = state._asdict() | {"buffer": {"stop": state.buffer.stop}}
    return {name: value for name, value in fields.items() if name != "policy"}


def _check_finite(arrays: Arrays) -> Arrays:
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            raise RunError(
                f"Learning has diverged: {name} is not finite, so it was not saved. "
                "Lower the learning rates, or scale the observations and rewards."
            )
    return arrays


class Checkpointer:
    def __init__(self, checkpoint: Checkpoint, settings: Settings) -> None:
        self._checkpoint, self._settings = checkpoint, settings
        self._final_pieces: dict[int, ReplayPiece] = {}  # by their stop; their rows cannot change
        self._best: Best | None = None

    def offer_best(
        self, policy: PolicyState, step: int, mean_return: float, within_budget: bool
    ) -> None:
        """Keep `policy`, from the next checkpoint on, if none has done better.

        Keeping the budget comes before the return.
        """
        best = self._best
        if best is None or (within_budget, mean_return) >= (best.within_budget, best.mean_return):
            file = self._store_policy("best", policy)
            self._best = Best(
                file=file, step=step, mean_return=mean_return, within_budget=within_budget
            )

    def save(
        self,
        state: TrainState,
        env_state: Any,
        counters: Counters,
        evaluated_at: int,
        wall_s: float,
    ) -> None:
        store = self._checkpoint.store
        manifest = Manifest(
            counters=counters,
            evaluated_at=evaluated_at,
            wall_s=wall_s,
            policy=self._store_policy("policy", state.policy),
            training=store("training", _check_finite(to_arrays(_get_training_tree(state)))),
            env=None if env_state is None else store("env", to_arrays(env_state)),
            best=self._best,
            replay=self._store_replay(state.buffer),
        )
        self._checkpoint.commit(manifest)
        self._remember_pieces(manifest, state.buffer)

    def restore(
        self, manifest: Manifest, state: TrainState, env_state: Any
    ) -> tuple[TrainState, Any]:
        """Return `state` and `env_state` with the stored values. It consumes `state.buffer`."""
        checkpoint, template = self._checkpoint, _get_training_tree(state)
        stored = checkpoint.load_policy_file(manifest.policy, manifest.counters.steps)
        path = checkpoint.path / manifest.policy
        policy = state.policy.replace_variables(
            from_arrays(state.policy.get_variables(), stored, path)
        )

        arrays, path = checkpoint.load(manifest.training), checkpoint.path / manifest.training
        if manifest.legacy_envs:
            stops = np.array([env.replay[-1].stop for env in manifest.legacy_envs], np.int32)
        else:
            stops = arrays.get("buffer.stop", np.zeros(0, np.int32))
        if stops.shape != state.buffer.stop.shape:
            raise CorruptFileError(checkpoint.path, "it has another number of envs than run.json")
        buffer = self._restore_replay(manifest, state.buffer, stops)
        if manifest.legacy_envs:
            legacy = LegacyState(
                manifest, self._settings, lambda *rows: read_rows(buffer, *rows), stored
            )
            arrays = migrate_training_arrays(arrays, to_arrays(template), legacy, path)
        fields = from_arrays(template, arrays, path)
        fields.update(policy=policy, buffer=buffer)

        if manifest.env and env_state is not None:
            path = checkpoint.path / manifest.env
            env_state = from_arrays(env_state, checkpoint.load(manifest.env), path)
        self._best = manifest.best
        self._remember_pieces(manifest, buffer)
        return TrainState(**fields), env_state

    def _store_policy(self, kind: str, policy: PolicyState) -> str:
        return self._checkpoint.store(kind, _check_finite(to_arrays(policy.get_variables())))

    def _store_replay(self, buffer: ReplayBuffer) -> tuple[ReplayPiece, ...]:
        """Store it in pieces, so that a checkpoint costs the same however long the run is."""
        stops, size, pieces = np.asarray(buffer.stop), get_chunk_size(buffer), []
        oldest, end = max(0, int(stops.min()) - buffer.capacity), int(stops.max())
        for edge in range(oldest // size * size, end, size):
            start, stop = max(edge, oldest), min(edge + size, end)
            if (piece := self._final_pieces.get(stop)) is None:
                file = self._checkpoint.store("replay", read_rows(buffer, start, stop))
                piece = ReplayPiece(file=file, start=start, stop=stop)
            pieces.append(piece)
        return tuple(pieces)

    def _restore_replay(
        self, manifest: Manifest, buffer: ReplayBuffer, stops: np.ndarray
    ) -> ReplayBuffer:
        limit = self._settings.replay.capacity // len(stops)
        buffer = buffer.grow(max(buffer.capacity, min(limit, int(stops.max()))))
        buffer = replace(buffer, stop=jax.device_put(stops, may_alias=False))
        # Earlier formats have pieces for each env, without the env axis.
        groups: dict[int | None, tuple[ReplayPiece, ...]] = {None: manifest.replay}
        if manifest.legacy_envs:
            groups = {index: env.replay for index, env in enumerate(manifest.legacy_envs)}
        for env, pieces in groups.items():
            oldest = max(0, (stops.min() if env is None else stops[env]) - limit)
            if (pieces[0].start if pieces else stops.max()) > oldest:
                cause = "it has less replay than run.json's capacity calls for"
                raise CorruptFileError(self._checkpoint.path, cause)
            for piece in pieces:
                rows = self._checkpoint.load(piece.file)
                if env is not None:
                    rows = {name: column[:, None] for name, column in rows.items()}
                shape = (piece.stop - piece.start, len(stops) if env is None else 1)
                expected = {
                    name: jax.ShapeDtypeStruct(shape + column.shape[2:], column.dtype)
                    for name, column in buffer.columns.items()
                }
                check_arrays(expected, rows, self._checkpoint.path / piece.file)
                buffer = write_rows(buffer, piece.start, rows, env)
        return buffer

    def _remember_pieces(self, manifest: Manifest, buffer: ReplayBuffer) -> None:
        newest = np.asarray(buffer.stop).min() - 1  # this row's step is still to come
        self._final_pieces = {
            piece.stop: piece for piece in manifest.replay if piece.stop <= newest
        }
