"""Signing in at a real OpenID provider, which runs in a process of its own."""

import asyncio
import json
import re
import socket
import subprocess
import sys
import time
from pathlib import Path

import aiohttp
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from playwright.async_api import expect
from yarl import URL

from tests.api.dashboard.conftest import page  # noqa: F401
from tests.support.agents import allotd, environment, spawn
from tests.support.builders import config, event, job, node
from tests.support.replay import check_replay
from tests.support.waits import until

PEOPLE = {"1": "ada", "2": "ada", "3": "root", "4": "daemon", "5": "a b"}


class Provider:
    def __init__(self, *flags):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        claims = ({"sub": s, "name": n, "groups": ["seeing"]} for s, n in PEOPLE.items())
        flags += tuple(f"--user-claims={json.dumps(each)}" for each in claims)
        command = [Path(sys.executable).with_name("oidc-provider-mock"), f"--port={self.port}"]
        self.process = subprocess.Popen([*command, *flags], stderr=subprocess.DEVNULL)

    async def __aenter__(self):
        def listens():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0

        await until(listens, 60)
        return self

    async def __aexit__(self, *_):
        self.stop()

    def stop(self):
        self.process.kill()
        self.process.wait()

    @property
    def config(self):
        oidc = {"issuer": self.url, "client_id": "allotd", "user_claim": "name"}
        queues = [{"name": "vision", "submitters": ["@seeing"]}]
        return config(oidc=oidc | {"groups_claim": "groups"}, queues=queues)

    async def id_token(self, subject="1", client="allotd"):
        asked = {"client_id": client, "redirect_uri": "http://127.0.0.1/"}
        query = asked | {"response_type": "code", "scope": "openid profile"}
        async with aiohttp.ClientSession() as session:
            address, form = URL(f"{self.url}/oauth2/authorize") % query, {"sub": subject}
            async with session.post(address, data=form, allow_redirects=False) as answer:
                code = URL(answer.headers["Location"]).query["code"]
            form = asked | {"grant_type": "authorization_code", "code": code, "client_secret": "x"}
            async with session.post(f"{self.url}/oauth2/token", data=form) as answer:
                return (await answer.json())["id_token"]


@pytest.fixture
async def provider(cluster, monkeypatch):
    monkeypatch.setenv("ALLOTD_OIDC_SECRET", "a:secret")
    async with Provider() as provider:
        await cluster.step(provider.config, node("n1", cpu=4))
        yield provider
        await check_replay(cluster.writer)


async def sign_in(cluster, id_token):
    answer = await cluster.request("POST", "/v1/sign-in", token="", json={"id_token": id_token})
    return answer.status, answer.json.get("token") or answer.json["detail"]


async def test_a_laptop_signs_in_and_then_needs_no_token(cluster, provider, tmp_path):
    env = environment(ALLOTD_DATA=str(tmp_path / "laptop"))
    login = await spawn("login", cluster.url, "--no-browser", env=env)
    await login.stderr.readline()
    address = (await login.stderr.readline()).decode().strip()
    assert "code_challenge=" in address
    async with aiohttp.ClientSession() as browser, browser.post(address, data={"sub": "1"}) as last:
        assert "terminal" in await last.text()
    assert (await login.communicate())[0].startswith(b"signed in as ada")
    assert (tmp_path / "laptop/session.json").stat().st_mode & 0o777 == 0o600

    provider.stop()
    assert (await allotd("run", "-d", "--name", "j", "true", env=env))[0] == 0
    submitted = await cluster.get("/v1/jobs/j")
    assert (submitted["user"], submitted["queue"]) == ("ada", "vision")
    assert "no token for" in (await allotd("jobs", "--url=http://127.0.0.1:1", env=env))[2]
    await cluster.advance(13 * 3600)
    assert re.search("session expired.*\n.*allotd login", (await allotd("jobs", env=env))[2])
    assert (await allotd("logout", env=env))[0] == 0
    assert not (tmp_path / "laptop/session.json").exists()


async def test_the_dashboard_signs_in(cluster, provider, page):  # noqa: F811
    await page.route(lambda url: URL(url).host != "127.0.0.1", lambda route: route.fulfill(body=""))
    await page.goto(f"{cluster.url}/#/queues")
    await expect(page.get_by_role("button", name="Use token")).to_be_visible()
    await page.get_by_role("button", name="Sign in").click()
    await page.get_by_placeholder("sub").fill("1")
    await page.get_by_role("button", name="Authorize").click()
    await expect(page.get_by_text("ada (submitter)")).to_be_visible()
    assert page.url == f"{cluster.url}/#/queues"


async def test_a_token_that_is_forged_or_meant_for_another_is_refused(cluster, provider):
    genuine = await provider.id_token()
    claims = jwt.decode(genuine, options={"verify_signature": False})
    header, key = jwt.get_unverified_header(genuine), rsa.generate_private_key(65537, 2048)
    named = {"kid": header["kid"]} if "kid" in header else {}
    head, _, signature = genuine.split(".")
    changed = jwt.encode(claims | {"name": "bo"}, None, "none").split(".")[1]
    for forged, cause in (
        (jwt.encode(claims, key, "RS256", named), "Signature verification failed"),
        (f"{head}.{changed}.{signature}", "Signature verification failed"),
        (jwt.encode(claims, None, "none", named), "alg"),
        (jwt.encode(claims, "s" * 32, "HS256", named), "alg"),
        (await provider.id_token(client="another"), "Audience"),
        ("nonsense", "refused"),
    ):
        status, detail = await sign_in(cluster, forged)
        assert (status, cause in detail) == (401, True), detail
    assert not cluster.state.users.by_name
    assert (await sign_in(cluster, genuine))[0] == 200


async def test_a_token_that_has_expired_is_refused(cluster):
    async with Provider("--token-max-age=1") as provider:
        await cluster.step(provider.config)
        token, later = await provider.id_token(), time.time() + 2
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("allotd.api.auth.provider._LEEWAY_SECONDS", 0)
            await until(lambda: time.time() > later)
            assert await sign_in(cluster, token) == (
                401,
                "the ID token is refused: Signature has expired",
            )


async def test_a_name_stays_with_the_subject_that_first_had_it(cluster, provider):
    _, session = await sign_in(cluster, await provider.id_token("1"))
    assert "someone else" in (await sign_in(cluster, await provider.id_token("2")))[1]
    await cluster.step(event("user.disabled", "ada"))
    assert "disabled" in (await sign_in(cluster, await provider.id_token("1")))[1]
    await cluster.step(event("user.enabled", "ada"))
    assert (await sign_in(cluster, await provider.id_token("2")))[0] == 200
    assert (await cluster.try_post(job("j", {}), token=session)).status == 401


@pytest.mark.parametrize(("subject", "status"), [("3", 403), ("4", 403), ("5", 400)])
async def test_no_claim_makes_someone_root_or_a_system_account(cluster, provider, subject, status):
    assert (await sign_in(cluster, await provider.id_token(subject)))[0] == status


async def test_a_provider_that_is_down_is_named(cluster, provider, tmp_path):
    await asyncio.to_thread(provider.stop)
    code, _, errors = await allotd("login", cluster.url, env=environment(ALLOTD_DATA=str(tmp_path)))
    assert (code, f"provider can't be reached at {provider.url}" in errors) == (1, True)
