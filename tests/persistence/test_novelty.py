import math
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from parts import KEY

from tenuto.persistence.novelty import tables
from tenuto.persistence.novelty.codes import CodeCounter, NullHash, Quantiser, SimHash
from tenuto.persistence.novelty.kmeans import KMeans
from tenuto.persistence.novelty.tables import Sketch, make_exact_table
from tenuto.persistence.snap import compute_repeat_probability

PRIMES = (999931, 999953, 999959, 999961, 999979, 999983)


def test_simhash_is_scale_invariant_and_its_distance_follows_the_angle():
    rng = np.random.default_rng(0)
    x, rotated = [1.0, 0.0], [math.cos(0.6), math.sin(0.6)]
    codes = SimHash(2, 20_000, False, rng)(jnp.array([x, [37.0, 0.0], rotated, [0.0, 0.0]]), KEY)
    codes = np.array(codes)
    assert (codes[0] == codes[1]).all()
    assert (codes[0] != codes[2]).mean() == pytest.approx(0.6 / math.pi, abs=0.01)
    assert codes[3].all()  # sgn(0) = +1


def test_affine_simhash_depends_on_the_magnitude():
    # With the constant appended, these are (1, 1) and (0, 1): 45° apart.
    coder = SimHash(1, 20_000, True, np.random.default_rng(0))
    near, far = np.array(coder(jnp.array([[1.0], [0.0]]), KEY))
    assert (near != far).mean() == pytest.approx(1 / 4, abs=0.01)


def test_the_quantiser_has_four_equal_bins():
    values = jnp.array([[-1.0], [-0.51], [-0.5], [-0.01], [0.0], [0.49], [0.5], [1.0]])
    assert (np.array(Quantiser(2)(values, KEY)) @ [2, 1]).tolist() == [0, 0, 1, 1, 2, 2, 3, 3]


@pytest.mark.parametrize(("width", "bits"), [(1_000_000, 128), (8_000_000, 256)])
def test_sketch_indices_match_big_integers(width, bits):
    sketch = Sketch(width)
    codes = np.random.default_rng(0).random((20, bits)) < np.linspace(0, 1, 20)[:, None]
    numbers = [sum((1 if bit else -1) << i for i, bit in enumerate(code)) for code in codes]
    expected = [[number % m for m in sketch.sizes] for number in numbers]
    assert sketch.compute_indices(jnp.asarray(codes)).tolist() == expected
    assert (sketch.sizes == PRIMES) == (width == 1_000_000)


@pytest.mark.parametrize("bits", [5, 24, 25, 128])
@pytest.mark.parametrize("chain_count", [2, 2**20])
def test_exact_table_matches_a_dict_and_the_sketch_never_undercounts(
    monkeypatch, bits, chain_count
):
    monkeypatch.setattr(tables, "CHAIN_COUNT", chain_count)
    rng = np.random.default_rng(bits)
    pool = rng.random((60, bits)) < 0.5
    pool[0], pool[1], pool[2, :-1] = False, True, pool[3, :-1]
    exact, sketch, reference = make_exact_table(bits, 8 * 16), Sketch(20), Counter()
    add, get_counts = (
        jax.jit(lambda t, c: t.add(c)),
        jax.jit(lambda t: t.get_bucket_counts(jnp.asarray(pool))),
    )
    for pool_size in (1, 4, 4, 20, 20, 50, 50, 50):  # the first batch is one code, 16 times
        batch = pool[rng.integers(pool_size, size=16)]
        exact, sketch = add(exact, batch), add(sketch, batch)
        reference.update(code.tobytes() for code in batch)
        counts = [reference[code.tobytes()] for code in pool]
        assert get_counts(exact)[:, 0].tolist() == counts
        assert (np.array(get_counts(sketch)).min(1) >= counts).all()
        assert sketch.counts.sum(1).tolist() == [reference.total()] * 6


def test_null_hash_probability_decays_through_collisions():
    """The paper's sketch and its 64 codes a frame, both at a hundredth of the size."""
    counter, state = CodeCounter(NullHash(128), Sketch(10_000), None), jnp.zeros((640, 1))

    @jax.jit
    def add_and_measure(counter, start, stop):
        def add(thousand, counter):
            return counter.add(state, jax.random.fold_in(KEY, thousand))

        counter = jax.lax.fori_loop(start, stop, add, counter)
        keys = jax.random.split(jax.random.key(1), 4000)
        counts = jax.vmap(lambda key: counter.look_up(state[0], key)["count"])(keys)
        return counter, compute_repeat_probability(counts, 1.0).mean()

    start = 4
    expected = {20: 1.0, 50: 0.92, 100: 0.60, 250: 0.31, 500: 0.20, 1000: 0.14, 3000: 0.08}
    for thousands, p in expected.items():
        counter, actual = add_and_measure(counter, start, thousands)
        assert actual == pytest.approx(p, abs=0.015)
        start = thousands


def test_kmeans_centres_and_counts():
    def get_count(x):
        return counter.look_up(jnp.array([x]), KEY)["count"]

    counter = KMeans.create_empty(3, 1, batch_size=2)
    assert get_count(5.0) == 0
    counter = counter.add(jnp.array([[10.0], [20.0]]), KEY)
    assert get_count(0.0) == get_count(19.0) == 0.5  # the uninitialised centre is never nearest
    counter = counter.add(jnp.array([[40.0], [12.0], [22.0], [26.0]]), KEY)
    np.testing.assert_allclose(counter.centres[:, 0], [10 + 0.05 * 2, 20 + 0.05 * 4, 40], rtol=1e-6)
    assert [get_count(x) for x in (10.0, 20.0, 40.0)] == [1, 1.5, 0.5]
