import os
import random
import time
from hashlib import sha256

import pytest

from fastproxy.config.selection import Cache
from fastproxy.state.board import Board
from fastproxy.state.cache import AnswerCache, mark_clean, reopen

ROOMY = Cache(enabled=True)


@pytest.fixture
def cache(tmp_path):
    return AnswerCache(tmp_path / "cache", Board.create(tmp_path / "board", workers=1))


def key(number):
    return sha256(str(number).encode()).digest()


def kept(cache, numbers):
    return [number for number in numbers if cache.get(key(number), 60)]


def data_file(tmp_path):
    (found,) = tmp_path.glob("cache/*/data.mdb")
    return found


def test_the_oldest_go_at_either_cap(cache):
    for number in range(10):
        cache.put(key(number), "a/b", b"x" * 1000, Cache(max_entries=4))
    assert kept(cache, range(10)) == [6, 7, 8, 9]
    cache.put(key(10), "a/b", b"x" * 1000, Cache(max_bytes=2500))
    assert kept(cache, range(11)) == [9, 10]
    assert not cache.put(key(11), "a/b", b"x" * 3000, Cache(max_bytes=2500))
    assert cache.get(key(10), 60) == ("a/b", b"x" * 1000)


def test_expired_entries_are_never_served_and_are_swept(cache, monkeypatch):
    cache.put(key(1), "a/b", b"old", ROOMY)
    later = time.time() + 100
    monkeypatch.setattr(time, "time", lambda: later)
    cache.put(key(2), "a/b", b"new", ROOMY)
    assert (kept(cache, [1, 2]), cache.size()[0]) == ([2], 2)
    assert cache.sweep(Cache(ttl_seconds=60))
    assert (kept(cache, [1, 2]), cache.size()[0]) == ([2], 1)


def test_it_behaves_as_a_bounded_dictionary(cache):
    rng, plain = random.Random(5), {}
    for _ in range(1000):
        number, answer = rng.randrange(30), rng.randbytes(rng.randrange(1, 6000))
        cache.put(key(number), "t", answer, Cache(max_entries=12))
        plain.pop(number, None)
        plain = dict([*plain.items(), (number, answer)][-12:])
        asked = rng.randrange(30)
        assert cache.get(key(asked), 60) == (plain.get(asked) and ("t", plain[asked]))
    assert cache.size()[0] == 12


@pytest.mark.parametrize("damage", ["truncated", "flipped"])
def test_damage_is_a_miss_and_the_cache_starts_afresh(cache, tmp_path, damage):
    cache.put(key(1), "a/b", b"precious" * 5000, ROOMY)
    path = data_file(tmp_path)
    if damage == "truncated":
        os.truncate(path, 8192)
    else:
        at = path.read_bytes().index(b"precious")
        with path.open("r+b") as file:
            os.pwrite(file.fileno(), b"P", at)
    assert cache.get(key(1), 60) is None
    assert cache.put(key(2), "a/b", b"fine", ROOMY)
    assert kept(cache, [1, 2]) == [2]


def test_only_a_cache_marked_clean_and_untouched_is_taken_up_again(cache, tmp_path):
    cache.put(key(1), "a/b", b"x", ROOMY)
    folder, generation = tmp_path / "cache", int(data_file(tmp_path).parent.name)
    mark_clean(folder, generation)
    assert reopen(folder) == generation
    assert reopen(folder) != generation
    assert not folder.exists()
