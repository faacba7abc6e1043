"""The probes go to one address, and the key to nobody else."""

import socket

import pytest

from analyze.errors import RanklensError
from analyze.models.engines import client
from analyze.models.engines.client import KEY_VARIABLE, Client
from tests.analyze.verify.stand_ins import serving


def test_no_redirect_is_followed_and_no_proxy_is_used(monkeypatch):
    elsewhere = []
    with serving(lambda *request: (200, elsewhere.append(request))) as other:
        for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
            monkeypatch.setenv(name, other)
        monkeypatch.setenv("no_proxy", "")
        with (
            serving(lambda *_: (307, {}, ("Location", other))) as url,
            pytest.raises(RanklensError, match="redirects are not followed"),
        ):
            Client(url).request("/tokenize", {"prompt": "private"})
    assert not elsewhere


@pytest.mark.parametrize(("status", "said"), [(401, KEY_VARIABLE), (500, r"500: .*Bearer \*\*\*")])
def test_the_key_is_sent_and_never_shown(monkeypatch, status, said):
    monkeypatch.setenv(KEY_VARIABLE, "open-sesame")
    with (
        serving(lambda path, body, headers: (status, headers["Authorization"])) as url,
        pytest.raises(RanklensError, match=said) as caught,
    ):
        Client(url).request("/v1/models")
    assert "sesame" not in str(caught.value)


@pytest.mark.parametrize(
    ("url", "key"),
    [
        ("http://me:sesame@127.0.0.1:1", ""),
        ("http://127.0.0.1:1/?key=sesame", ""),
        ("http://127.0.0.1:sesame", ""),
        ("http://127.0.0.1:1", "open\nsesame"),
    ],
)
def test_a_secret_in_the_wrong_place_is_refused_without_showing_it(monkeypatch, url, key):
    monkeypatch.setenv(KEY_VARIABLE, key)
    with pytest.raises(RanklensError) as caught:
        Client(url)
    assert "sesame" not in str(caught.value)


def test_a_reply_that_is_not_json():
    with (
        serving(lambda *_: (200, b"<html>")) as url,
        pytest.raises(RanklensError, match="not JSON"),
    ):
        Client(url).request("/v1/models")


def test_a_server_that_is_not_listening_and_one_that_never_answers(monkeypatch):
    monkeypatch.setattr(client, "GET_SECONDS", 0.05)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        connection = Client(f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(RanklensError, match="cannot reach"):
            connection.request("/v1/models")
        silent.listen()
        with pytest.raises(RanklensError, match="did not answer within"):
            connection.request("/v1/models")
