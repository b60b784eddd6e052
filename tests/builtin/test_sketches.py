import os

import numpy as np
import pyarrow as pa
import pytest

from p2pmr.builtin.questions import hll
from p2pmr.builtin.questions.kll import Kll

SHAPES = ["{0}{1}", "10.{0}.{2}.{3}", "{2:08}{3:08}/{0}", "https://example.org/{3}/items?page={2}&user={0}"]


def registers(size, texts):
    hll.add(sketch := hll.union(size), pa.chunked_array([texts]))
    return sketch


@pytest.mark.parametrize("count", [3, 300, 2500, 10_000])
def test_distinct_counts_are_unbiased_and_within_their_bounds(count):
    found = [
        hll.estimate(registers(1024, [shape.format(trial, n, *divmod(n, 100)) for n in range(count)]))
        for shape in SHAPES
        for trial in range(100, 125)
    ]
    assert sum(low <= count <= high for _, low, high in found) >= 99
    assert np.mean([estimate for estimate, _, _ in found]) == pytest.approx(count, rel=0.01)


def test_the_union_of_sketches_of_two_sizes_is_the_smaller_sketch_of_all_texts():
    texts = list(map(str, range(9000)))
    joined = hll.union(1 << 17, registers(1 << 17, texts[:6000]), registers(1024, texts[3000:]))
    assert joined.tolist() == registers(1024, texts).tolist()


@pytest.mark.parametrize("is_sorted", [False, True])
def test_ranks_are_within_the_stated_error_after_many_merges(is_sorted, monkeypatch):
    random = np.random.default_rng(1)
    monkeypatch.setattr(os, "urandom", random.bytes)
    numbers = np.arange(200_000.0) if is_sorted else random.permutation(200_000).astype(float)
    counts, whole = random.integers(1, 6, len(numbers)), Kll()
    for rows in np.array_split(np.arange(len(numbers)), 400):
        (part := Kll()).add(numbers[rows], counts[rows])
        part.shrink(512)
        whole.merge(Kll().load(part.save()))
        whole.shrink(512)
    kept, weights = whole.weighted()
    assert (len(kept) <= 512, weights.sum(), whole.least, whole.most) == (True, counts.sum(), 0, 199_999)
    errors = [abs(weights[kept < x].sum() - counts[numbers < x].sum()) for x in range(0, 200_000, 1000)]
    assert 0 < np.percentile(errors, 99) <= whole.error() < 0.025 * counts.sum()
