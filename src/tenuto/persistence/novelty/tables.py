"""Count tables for binary codes: a count-min sketch, and two exact tables."""

import math
from abc import abstractmethod
from itertools import islice
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, UInt32

from tenuto.resources import require_memory

Codes = Bool[Array, "rows bits"]
Buckets = UInt32[Array, "rows buckets"]

SKETCH_ROWS = 6
MAX_DIRECT_BITS = 24
CHAIN_COUNT = 2**20


class Table(eqx.Module):
    @abstractmethod
    def add(self, codes: Codes) -> Self: ...

    @abstractmethod
    def get_bucket_counts(self, codes: Codes) -> Buckets:
        """Return the counts of each code's buckets. The code's count is their minimum."""


def _make_zeros(*shape: int) -> Array:
    return jax.device_put(np.zeros(shape, np.uint32))


def _pack_words(codes: Codes) -> UInt32[Array, "rows words"]:
    bits = jnp.pad(codes, ((0, 0), (0, -codes.shape[1] % 32))).reshape(len(codes), -1, 32)
    return jnp.where(bits, 2 ** np.arange(32, dtype=np.uint32)[None, None], 0).sum(-1)


class Sketch(Table):
    """A count-min sketch. Its rows' sizes m_j are the six largest primes up to `width`."""

    counts: Array
    sizes: tuple[int, ...] = eqx.field(static=True)

    def __init__(self, width: int) -> None:
        primes = (m for m in range(width, 1, -1) if all(m % d for d in range(2, math.isqrt(m) + 1)))
        self.sizes = tuple(sorted(islice(primes, SKETCH_ROWS)))
        self.counts = _make_zeros(SKETCH_ROWS, self.sizes[-1])

    def compute_indices(self, codes: Codes) -> Int[Array, "rows buckets"]:
        """(Σ_i b_i·(2^i mod m_j)) mod m_j with b_i = ±1, in int32: a float32 would round it."""
        place_values = np.array(
            [[pow(2, i, m) for i in range(codes.shape[1])] for m in self.sizes], "i4"
        )
        signed = jnp.where(codes[:, None], place_values[None], -place_values[None])
        return signed.sum(-1) % np.array([self.sizes], np.int32)

    def add(self, codes: Codes) -> Self:
        counts = self.counts.at[np.arange(SKETCH_ROWS)[None], self.compute_indices(codes)].add(1)
        return eqx.tree_at(lambda x: x.counts, self, counts)

    def get_bucket_counts(self, codes: Codes) -> Buckets:
        return self.counts[np.arange(SKETCH_ROWS)[None], self.compute_indices(codes)]


class DirectTable(Table):
    """A count for each possible code."""

    counts: Array

    def add(self, codes: Codes) -> Self:
        return type(self)(self.counts.at[_pack_words(codes)].add(1))

    def get_bucket_counts(self, codes: Codes) -> Buckets:
        return self.counts[_pack_words(codes)]


class CodeDictionary(Table):
    """A count for each added code, in a hash table with chaining.

    An entry holds a code's words, its count, and the index of the previous entry in its chain.
    Entry 0 terminates all chains. Entries are only appended, so a longer run needs only more rows.
    """

    entries_log: Array
    heads: Array
    used: Array

    def _find(self, words: Array) -> tuple[Array, Array]:
        """Return each code's chain index, and its entry index or 0."""
        hashes = jnp.zeros(len(words), jnp.uint32)
        for word in words.T:
            hashes = (hashes ^ hashes >> 15 ^ word) * np.uint32(0x9E3779B1)
        chain = (hashes >> 12) % len(self.heads)

        def is_mismatch(entry: Array) -> Array:
            return (entry > 0) & (self.entries_log[entry, :-2] != words).any(-1)

        def follow_chain(entry: Array) -> Array:
            return jnp.where(is_mismatch(entry), self.entries_log[entry, -1], entry)

        return chain, jax.lax.while_loop(
            lambda e: is_mismatch(e).any(), follow_chain, self.heads[chain]
        )

    def add(self, codes: Codes) -> Self:
        words = _pack_words(codes)
        chain, entry = self._find(words)
        # Sorting makes equal codes adjacent, and also the new entries of one chain.
        order = jnp.lexsort((*words.T, chain))
        words, chain, entry = words[order], chain[order], entry[order]
        is_first_occurrence = (words != jnp.roll(words, 1, 0)).any(-1).at[0].set(True)
        is_new = is_first_occurrence & (entry == 0)
        entry_index = self.used + jnp.cumsum(is_new, dtype=jnp.uint32)
        last_extended_chain = (
            jnp.roll(jax.lax.cummax(jnp.where(is_new, chain + 1, 0)), 1).at[0].set(0)
        )
        previous_entry = jnp.where(
            last_extended_chain == chain + 1, entry_index - 1, self.heads[chain]
        )
        # A new entry's row is still zero, so adding writes it.
        fields = jnp.where(
            is_new[:, None], jnp.column_stack([words, previous_entry, previous_entry]), 0
        )
        return type(self)(
            self.entries_log.at[jnp.where(entry > 0, entry, entry_index)].add(
                fields.at[:, -2].set(1)
            ),
            self.heads.at[chain].max(jnp.where(is_new, entry_index, 0)),
            entry_index[-1],
        )

    def get_bucket_counts(self, codes: Codes) -> Buckets:
        return self.entries_log[self._find(_pack_words(codes))[1], -2:-1]


def make_exact_table(bits: int, max_code_count: int) -> Table:
    """Return a table with capacity for `max_code_count` distinct codes."""
    if bits <= MAX_DIRECT_BITS:
        return DirectTable(_make_zeros(2**bits))
    shape = (max_code_count + 1, math.ceil(bits / 32) + 2)
    advice = "Use persistence.backend sketch without a shadow, or fewer persistence.bits."
    require_memory(f"Counting {max_code_count:,} codes exactly", 4 * math.prod(shape), advice)
    return CodeDictionary(_make_zeros(*shape), _make_zeros(CHAIN_COUNT), _make_zeros())
