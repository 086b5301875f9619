"""What every store must do. A new store joins by a parameter of the `opener` fixture."""

import asyncio

import pytest

from allotd.events.errors import StoreError
from allotd.events.log import open_store
from tests.events.log.entries import entries, entry, lines
from tests.support.memory_store import MemoryStore


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def opener(request, tmp_path):
    """Opens the same log each time that it is called."""
    memory = MemoryStore()
    url = request.getfixturevalue("database") if request.param == "postgres" else None

    async def open_log():
        return memory if request.param == "memory" else await open_store(tmp_path, url)

    return open_log


@pytest.fixture
async def store(opener):
    store = await opener()
    yield store
    await store.close()


async def test_a_new_log_is_empty(store):
    await store.append([])
    assert await store.head() == 0
    assert await store.read(0, 10) == []
    assert await store.read(0, 10, subject="n1") == []
    assert await store.logged([]) == []
    assert await store.about([], ["node.removed"]) == []


async def test_lines_come_back_byte_for_byte_after_reopening(opener):
    odd = entry(1, subject="naïve '\"; --%_\\ 🙂")
    written = [odd._replace(line=odd.line.replace(b"{}", b"{ }")), entry(2)]
    store = await opener()
    await store.append(written)
    await store.close()
    store = await opener()
    try:
        await store.append([entry(3)])
        assert await store.read(0, 10) == lines([*written, entry(3)])
        assert await store.read(0, 10, subject=odd.subject) == [written[0].line]
        assert await store.about([odd.subject], [odd.type]) == [written[0].line]
    finally:
        await store.close()


@pytest.mark.parametrize(
    ("after", "limit", "until", "first", "last"),
    [(0, 3, None, 1, 3), (8, 5, None, 9, 10), (2, 9, 4, 3, 4), (0, 99, 2**70, 1, 10)],
)
async def test_reads_a_range(store, after, limit, until, first, last):
    await store.append(entries(1, 10))
    assert await store.read(after, limit, until=until) == lines(entries(first, last))


async def test_reads_nothing_outside_the_log(store):
    await store.append(entries(1, 3))
    assert await store.read(3, 5) == []
    assert await store.read(2**70, 5) == []
    assert await store.read(0, 5, until=0) == []


@pytest.mark.parametrize(
    "filters",
    [
        {"subject": "s1"},
        {"type": "t2"},
        {"source": "allotd"},
        {"subject": "s0", "type": "t1"},
        {"subject": "s1", "type": "t0", "source": "agent"},
        {"type": "absent"},
    ],
)
async def test_filters_page_in_order(store, filters, monkeypatch):
    monkeypatch.setattr("allotd.events.log.sqlite.SCAN_ROWS", 7)
    monkeypatch.setattr("allotd.events.log.postgres.store.SCAN_ROWS", 7)
    sources = ["agent", "allotd", "agent", "other", "agent"]
    written = [
        entry(seq, subject=f"s{seq % 2}", type=f"t{seq % 3}", source=sources[seq % 5])
        for seq in range(1, 201)
    ]
    await store.append(written)
    matching = [
        each
        for each in written[20:190]
        if all(getattr(each, field) == value for field, value in filters.items())
    ]
    assert await store.read(20, 4, until=190, **filters) == lines(matching[:4])
    assert await store.read(20, 999, until=190, **filters) == lines(matching)


async def test_finds_logged_keys_but_not_the_daemons(store):
    written = [
        entry(1, source="b", id="007"),
        entry(2, source='a"é', id="7"),
        entry(3, source="b", id="7"),
        entry(4, source="allotd", id="7"),
    ]
    await store.append(written)
    keys = [("b", "7"), ('a"é', "7"), ("b", "7"), ("allotd", "7"), ("c", "7")]
    assert await store.logged(keys) == lines(written[1:3])


async def test_finds_what_is_about_some_subjects(store):
    pairs = [("b", "y"), ("a", "x"), ("a", "z"), ("c", "x"), ("b", "x")]
    written = [entry(n, subject=name, type=kind) for n, (name, kind) in enumerate(pairs, 1)]
    await store.append(written)
    found = await store.about(["a", "b", "a", "d"], ["x", "y"])
    assert found == lines([written[0], written[1], written[4]])


@pytest.mark.parametrize(
    "batch",
    [
        pytest.param([entry(4)], id="gap"),
        pytest.param([entry(2, id="new")], id="overlap"),
        pytest.param([entry(3), entry(5)], id="gap inside"),
        pytest.param([entry(3), entry(4, id="1")], id="logged key"),
        pytest.param([entry(3), entry(4, id="3")], id="key twice"),
        pytest.param([*entries(3, 6000), entry(6001, id="1")], id="large"),
    ],
)
async def test_a_bad_batch_leaves_nothing(store, batch):
    await store.append(entries(1, 2))
    with pytest.raises(StoreError):
        await store.append(batch)
    assert await store.head() == 2
    assert await store.logged([("agent", "3")]) == []
    await store.append([entry(3)])
    assert await store.read(0, 10) == lines(entries(1, 3))


async def test_a_large_batch_appears_all_at_once(store):
    batch = entries(1, 12_000)
    appending = asyncio.create_task(store.append(batch))
    while not appending.done():
        assert await store.head() in (0, 12_000)
        assert len(await store.logged([("agent", "1"), ("agent", "12000")])) in (0, 2)
        await asyncio.sleep(0)
    await appending
    assert await store.read(0, 20_000) == lines(batch)


async def test_only_one_of_two_rival_appends_wins(store):
    rivals = [store.append([entry(1, id=name)]) for name in "ab"]
    outcomes = await asyncio.gather(*rivals, return_exceptions=True)
    assert sorted(isinstance(outcome, StoreError) for outcome in outcomes) == [False, True]
    assert await store.head() == 1
