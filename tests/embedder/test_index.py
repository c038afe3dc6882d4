"""The index, against a list that is searched in full."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from fastproxy.embedder.guards import traits_of
from fastproxy.embedder.index import Index
from fastproxy.embedder.prompts import CachedPrompts
from fastproxy.embedder.vectors import unit

DIMENSIONS = 384


def random_vectors(random, *count):
    return unit(random.standard_normal((*count, DIMENSIONS), np.float32))


rounds = st.tuples(st.integers(1, 400), st.integers(1, 900), st.integers(1, 900))


@settings(max_examples=15)
@given(st.integers(0, 2**32), st.lists(rounds, min_size=1, max_size=4))
def test_it_holds_exactly_the_newest_that_have_not_expired(seed, rounds):
    random = np.random.default_rng(seed)
    index, vectors, live = Index(DIMENSIONS), [], []
    for added, max_entries, ttl in rounds:
        for vector in random_vectors(random, added):
            now = len(vectors)
            index.add(now % 2, vector, now, now)
            vectors.append(vector)
            live.append(now)
        index.trim(max_entries, now - ttl)
        live = [each for each in live if each > now - ttl][-max_entries:]
        assert len(index) == len(live)
        for each in {max(live[0] - 1, 0), live[0], now, *random.integers(now + 1, size=5).tolist()}:
            assert list(index.nearest(each % 2, vectors[each], 1)) == [each] * (each in live)
            assert list(index.nearest(1 - each % 2, vectors[each], 1)) == []


def test_the_shortlist_finds_what_a_full_search_finds_best_first():
    random = np.random.default_rng(0)
    crowd = unit(random_vectors(random) + random_vectors(random, 3000))
    noise = random.uniform(0.1, 0.6, (200, 1)).astype(np.float32) * random_vectors(random, 200)
    vectors = np.concatenate([crowd, unit(crowd[:20].repeat(10, axis=0) + noise)])
    index = Index(DIMENSIONS)
    for row, vector in enumerate(vectors):
        index.add(0, vector, row, row)
    for asked in crowd[:20]:
        cosines = vectors @ asked
        found = list(index.nearest(0, asked, 0.92))
        assert {*np.flatnonzero(cosines > 0.921)} <= {*found} <= {*np.flatnonzero(cosines > 0.919)}
        assert (np.diff(cosines[found]) < 0.001).all()


def test_memory_is_given_back_as_entries_go():
    index, vector = Index(DIMENSIONS), random_vectors(np.random.default_rng(0))
    for now in range(3000):
        index.add(0, vector, now, now)
    index.trim(10, -1)
    assert len(index._items) == 10
    assert len(index._vectors) < 300


def test_prompts_that_differ_only_in_a_number_do_not_crowd_each_other_out():
    prompts, vector = CachedPrompts(DIMENSIONS), random_vectors(np.random.default_rng(0))
    for number in range(600):
        prompts.remember(b"p", traits_of(f"Where is order {number}?"), vector, b"%d" % number, 0)
    assert prompts.find(b"p", traits_of("where is order 417"), vector, 0.92) == [b"417"]
