from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fake_envs import Factory

import tenuto
from tenuto.replay import transfer
from tenuto.runs.arrays import from_arrays, to_arrays
from tenuto.runs.checkpoint import Checkpoint
from tenuto.runs.table import Table


def test_every_leaf_returns_with_its_dtype():
    def make_tree(n):
        counts = {"n": jnp.array(n, jnp.int32), "t": np.full(3, n, np.uint32)}
        return [jax.random.key(n), jnp.full((2, 3), n / 3), jnp.array(n > 0), counts]

    checkpoint = Checkpoint(Path("checkpoint"))
    loaded = from_arrays(
        make_tree(0), checkpoint.load(checkpoint.store("x", to_arrays(make_tree(7)))), Path()
    )
    for actual, expected in zip(
        jax.tree.leaves(loaded), jax.tree.leaves(make_tree(7)), strict=True
    ):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert (actual == expected).all()


def test_a_checkpoint_rewrites_only_the_newest_replay(train, monkeypatch):
    monkeypatch.setattr(transfer, "CHUNK_BYTES", 230)  # ten rows
    store, rows = Checkpoint.store, []

    def count_and_store(self, kind, arrays):
        rows.append(len(arrays["flags"]) if kind == "replay" else 0)
        return store(self, kind, arrays)

    monkeypatch.setattr(Checkpoint, "store", count_and_store)
    train(Factory(), steps=400, settings={"loop.checkpoint_every": 40})
    assert 440 <= sum(rows) <= 440 + 10 * 10


def test_a_table_widens_and_keeps_its_rows():
    table = Table(Path("t.csv"), ["step", "a"])
    table.rewind(0)
    table.append([{"step": 1, "a": 0.5}])
    table.append([{"step": 2, "b": float("inf")}])
    assert Path("t.csv").read_text() == "step,a,b\n1,0.5,\n2,,inf\n"


def test_a_log_saved_by_a_spreadsheet_is_read_or_refused_and_never_lost():
    table = Table(Path("t.csv"), ["step", "a"])
    table.path.write_bytes(b'\xef\xbb\xbfstep,a\r\n1,"0.5"\r\n,\r\n')
    assert table.read() == [{"step": 1, "a": 0.5}]
    table.path.write_text("step;a\n1;0,5\n")
    with pytest.raises(tenuto.UsageError, match="not as Tenuto wrote it"):
        table.rewind(5)
    assert table.path.read_text() == "step;a\n1;0,5\n"
