import asyncio

from fastproxy.batching import Batch


def handled(times):
    """The batches that were handled at once, and then those of the loop's next turn too."""

    async def add_all():
        batches = []
        batch = Batch(batches.append)
        for number, time in enumerate(times):
            batch.add(number, time)
        at_once = batches.copy()
        await asyncio.sleep(0)
        return at_once, batches

    return asyncio.run(add_all())


def test_items_that_come_apart_never_wait():
    assert handled([1, 2, 3])[0] == [[0], [1], [2]]


def test_a_burst_waits_for_the_next_turn_or_a_full_batch():
    at_once, in_the_end = handled([1] * 20)
    assert at_once == [[0], list(range(1, 17))]
    assert in_the_end == [*at_once, [17, 18, 19]]


def test_an_item_after_a_gap_takes_the_waiting_ones_along_in_order():
    assert handled([1, 1, 1, 2]) == ([[0], [1, 2, 3]],) * 2
