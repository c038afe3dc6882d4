"""The shedder on a simulated event loop, in which serving costs ten times what refusing does."""

import pytest

from fastproxy.gateway.admission.shedding import TICK_SECONDS, Shedder

CAPACITY, MAX_LAG = 10_000, 0.1
SERVING, REFUSING = 1 / CAPACITY, 0.1 / CAPACITY


class Loop:
    def __init__(self):
        self.now, self.shedder, self.waiting = 0.0, Shedder(0.0), 0

    def offer(self, rate, seconds):
        """The requests served and refused, and the longest that a tick took."""
        end, served, refused, longest = self.now + seconds, 0, 0, 0.0
        while self.now < end:
            admitted = min(self.waiting, self.shedder.room)
            excess = self.waiting - admitted
            self.shedder.room -= self.waiting
            took = max(admitted * SERVING + excess * REFUSING, TICK_SECONDS)
            self.pause(took)
            self.waiting = int(rate * took)
            served, refused, longest = served + admitted, refused + excess, max(longest, took)
        return served, refused, longest

    def pause(self, seconds):
        self.now += seconds
        self.shedder.tick(self.now, MAX_LAG)


def test_a_burst_or_one_long_pause_is_worked_off():
    loop = Loop()
    assert loop.offer(0.9 * CAPACITY, 5)[1] == 0
    loop.waiting += CAPACITY // 2
    assert loop.offer(0.3 * CAPACITY, 5)[1] == 0
    loop.pause(30)
    assert loop.offer(0.9 * CAPACITY, 5)[1] == 0


@pytest.mark.parametrize("times", [1.2, 2, 3])
def test_a_lasting_overload_is_refused_and_the_rest_is_served_on_time(times):
    loop = Loop()
    loop.offer(times * CAPACITY, 30)
    served, refused, longest = loop.offer(times * CAPACITY, 10)
    assert served > 0.75 * CAPACITY * 10
    assert refused > 0.9 * (times - 1) * CAPACITY * 10
    assert longest < TICK_SECONDS + MAX_LAG

    loop.offer(0.5 * CAPACITY, 3)
    loop.waiting += CAPACITY // 2
    assert loop.offer(0.3 * CAPACITY, 5)[1] == 0
