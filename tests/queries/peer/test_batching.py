import asyncio

from p2pmr.queries.peer import batching


async def groups_of(callers, rounds, timeout=60):
    """The sizes of the groups that are in the tree together, with callers that ask again at once."""
    line, sizes, inside = batching.Batcher(), [], []

    async def ask_again_and_again():
        for _ in range(rounds):
            async with line.turn(timeout):
                if not inside:
                    sizes.append(0)
                sizes[-1] += 1
                inside.append(None)
                for _ in range(5):
                    await asyncio.sleep(0)
                inside.pop()

    await asyncio.gather(*(ask_again_and_again() for _ in range(callers)))
    return sizes


def test_callers_that_keep_asking_end_up_in_one_group(monkeypatch):
    monkeypatch.setattr(batching, "MAX_WAIT_SECONDS", 2.0)
    monkeypatch.setattr(batching, "LINGER", 20)
    assert asyncio.run(groups_of(10, 4))[:3] == [2, 10, 10]


def test_a_query_with_little_time_never_waits():
    assert asyncio.run(groups_of(10, 1, timeout=1)) == [10]
