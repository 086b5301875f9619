"""libpq's connection parameters, and poolers, against the real ones."""

import asyncio
import ctypes
import socket
from contextlib import asynccontextmanager

import asyncpg
import pytest

from allotd.events.errors import StoreError
from allotd.events.log import open_store
from allotd.events.log.postgres import Lease
from allotd.events.log.store import closing_store
from tests.events.log.entries import entry, lines
from tests.support.pgbouncer import needs_pgbouncer, pooled
from tests.support.postgres import PASSWORD

TAKEN = [
    "connect_timeout=10&keepalives=1&keepalives_idle=30&keepalives_interval=5&keepalives_count=3",
    "connect_timeout=0&keepalives=0&tcp_user_timeout=9000&fallback_application_name=x",
    "channel_binding=prefer&gssencmode=disable&sslcompression=0&sslsni=1&sslcertmode=allow",
    "load_balance_hosts=random&target_session_attrs=read-write&replication=false&requiressl=0",
    "min_protocol_version=3.0&max_protocol_version=latest&gssdelegation=0&client_encoding=LATIN1",
    "sslmode=prefer&sslnegotiation=postgres&ssl_min_protocol_version=TLSv1.2&krbsrvname=pg",
]
REFUSED = [
    *("channel_binding=require", "gssencmode=require", "require_auth=hunter2", "sslsni=0"),
    *("hostaddr=127.0.0.1", "replication=database", "requirepeer=hunter2", "sslcrldir=hunter2"),
    *("sslcertmode=require", "sslcompression=1", "gssdelegation=1", "sslkeylogfile=hunter2"),
    *("oauth_issuer=hunter2", "oauth_client_id=hunter2", "oauth_client_secret=hunter2"),
    *("oauth_scope=hunter2", "scram_client_key=hunter2", "scram_server_key=hunter2"),
    *("min_protocol_version=3.2", "target_session_attrs=standby", "sslmode=hunter2"),
    *("connect_timeout=5s", "keepalives=yes", "keepalives_count=999", "port=hunter2"),
    *("ssl_max_protocol_version=hunter2", "sslrootcert=hunter2&sslmode=verify-full"),
    *("sslrootcert=system&sslmode=require", "sslnegotiation=direct&sslmode=prefer"),
    *("dbname=hunter2", "user=hunter2", "password=hunter2", "host=/hunter2", "port=1"),
]


@pytest.fixture
def opened(tmp_path):
    @asynccontextmanager
    async def opened(url):
        async with closing_store(await open_store(tmp_path, url)) as store:
            yield store

    return opened


@pytest.mark.parametrize("options", TAKEN)
async def test_parameters_that_can_be_honoured_are_taken(opened, database, options):
    async with opened(f"{database}&{options}") as store:
        await store.append([entry(1)._replace(subject="節")])
        assert await store.read(0, 5, subject="節") == lines([entry(1)])


@pytest.mark.parametrize("option", REFUSED)
async def test_any_other_is_refused_by_name_without_its_value(opened, database, option):
    with pytest.raises(StoreError, match=f"`{option.partition('=')[0]}` in the store") as refusal:
        async with opened(f"{database}&{option}"):
            pass
    assert "hunter2" not in str(refusal.value)


def libpq_parameters():
    class Option(ctypes.Structure):
        _fields_ = (("name", ctypes.c_char_p), ("rest", ctypes.c_char_p * 5), ("n", ctypes.c_int))

    defaults = ctypes.CDLL("libpq.so.5").PQconndefaults
    defaults.restype = ctypes.POINTER(Option)
    for option in defaults():
        if not option.name:
            return
        yield option.name.decode()


async def test_no_parameter_of_the_installed_libpq_reaches_the_server_as_a_setting(
    opened, database
):
    names, unknown = list(libpq_parameters()), []
    assert "keepalives" in names
    for name in names:
        try:
            async with opened(f"{database}&{name}=1"):
                pass
        except StoreError as error:
            if "unrecognized" in str(error) or "not of the form" in str(error):
                unknown.append(name)
    assert unknown == []


async def test_keepalives_and_the_name_take_effect(opened, database):
    options = "keepalives_interval=7&keepalives_count=3&application_name=mine"
    async with opened(f"{database}&{options}") as store, store.channel().use() as connection:
        read = connection._transport.get_extra_info("socket").getsockopt
        assert read(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        assert read(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL) == 7
        assert read(socket.IPPROTO_TCP, socket.TCP_KEEPCNT) == 3
        assert await connection.fetchval("SHOW application_name") == "mine"


@pytest.mark.parametrize("option", ["ssl=true", "requiressl=1"])
async def test_older_ways_to_require_tls_require_it(opened, database, option):
    with pytest.raises(StoreError, match="rejected SSL"):
        async with opened(f"{database}&{option}"):
            pass


@pytest.mark.parametrize(
    "place",
    [
        "127.0.0.1/postgres?port={port}",
        "/postgres?host=127.0.0.1,127.0.0.1&port={silent},{port}",
        "/postgres?host={folder}&port={port}",
    ],
)
async def test_hosts_and_ports_may_be_parameters(opened, postgres, database, place):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        place = place.format(
            port=postgres.port, silent=silent.getsockname()[1], folder=postgres.folder
        )
        url = f"postgresql://allotd:{PASSWORD}@{place}&{database.partition('?')[2]}"
        async with opened(url) as store:
            assert await store.head() == 0


@needs_pgbouncer
@pytest.mark.parametrize(
    ("mode", "round_robin", "servers"),
    [("transaction", 0, 1), ("transaction", 0, 3), ("transaction", 1, 2), ("statement", 1, 3)],
)
async def test_a_pooler_that_shares_sessions_is_refused_and_nothing_leaks(
    opened, postgres, mode, round_robin, servers
):
    settings = {"pool_mode": mode, "server_round_robin": round_robin, "default_pool_size": servers}
    with pooled(postgres, **settings) as url:
        others = [await asyncpg.connect(url, statement_cache_size=0) for _ in range(servers)]
        await asyncio.gather(*(other.execute("SELECT pg_sleep(0.1)") for other in others))
        with pytest.raises(StoreError, match="pool_mode = session"):
            async with opened(url):
                pass
        left = """SELECT current_setting('enable_seqscan'), count(*) FROM pg_prepared_statements"""
        for other in others:
            assert tuple(await other.fetchrow(left)) == ("on", 0)
            await other.close()


@needs_pgbouncer
async def test_a_pool_of_four_sessions_serves_a_daemon(opened, postgres):
    with pooled(postgres, pool_mode="session", default_pool_size=4) as url:
        async with opened(url) as store:
            changed = asyncio.Event()
            lease = Lease(store, "me", 60, changed.set)
            assert await lease.claim((await lease.look()).epoch)
            await store.append([entry(1)])
            assert await store.read(0, 5) == lines([entry(1)])
            await asyncio.wait_for(changed.wait(), 10)
