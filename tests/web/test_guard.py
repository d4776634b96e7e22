import pytest
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route
from starlette.testclient import TestClient

from runtime import InputError
from runtime.web.guard import Guard

APP = Starlette(routes=[Route("/{rest:path}", lambda _: PlainTextResponse("private"), methods=["GET", "POST"])])
PAGE = {"Accept": "text/html"}


def client(token=None, address="http://127.0.0.1:8000"):
    return TestClient(Guard(APP, host="127.0.0.1", token=token), address, follow_redirects=False)


@pytest.mark.parametrize("host", ["127.0.0.1:8000", "localhost", "LOCALHOST:9", "[::1]:8000", "[::1]"])
def test_loopback_names_need_no_token(host):
    response = client().get("/", headers={"Host": host})
    assert response.text == "private"
    assert "frame-ancestors 'none'" in response.headers["Content-Security-Policy"]
    assert "Access-Control-Allow-Origin" not in response.headers


@pytest.mark.parametrize("host", ["site.test:8000", "localhost.site.test", "127.0.0.1.site.test", "a@localhost", ""])
def test_a_name_that_was_pointed_at_loopback_is_refused(host):
    headers = {"Host": host, "Origin": f"http://{host}", "Sec-Fetch-Site": "same-origin"}
    assert client().get("/", headers=headers).status_code == 403
    assert client("secret").get("/", headers=headers).status_code == 401


@pytest.mark.parametrize(
    ("method", "headers", "status"),
    [
        ("POST", {"Origin": "http://127.0.0.1:8000"}, 200),
        ("POST", {"Origin": "https://proxy.test", "Sec-Fetch-Site": "same-origin"}, 200),
        ("GET", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 200),
        ("POST", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 403),
        ("GET", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "iframe"}, 403),
        ("GET", {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "image"}, 403),
        ("POST", {"Origin": "http://127.0.0.1:9000"}, 403),
        ("POST", {"Origin": "null"}, 403),
        ("OPTIONS", {"Origin": "http://site.test"}, 403),
    ],
)
@pytest.mark.parametrize("token", [None, "secret"])
def test_another_origin_may_only_link_to_the_app(method, headers, status, token):
    assert (
        client(token).request(method, "/", headers=headers | {"Authorization": "Bearer secret"}).status_code == status
    )


def test_each_way_to_give_the_token():
    guarded = client("se:cret", "http://server.test")
    assert guarded.post("/", headers={"Authorization": "bearer se:cret"}).text == "private"
    assert guarded.post("/", auth=("anyone", "se:cret")).text == "private"
    assert guarded.post("/?token=se:cret").text == "private"
    for wrong in (b"", b"Bearer", b"Bearer se", b"se:cret", b"Basic !", b"Basic /w==", b"Bearer \xff", b"Basic \xff"):
        assert guarded.post("/?token=%ff", headers={b"Authorization": wrong}).status_code == 401


def test_a_browser_trades_the_token_for_a_cookie():
    browser = client("secret")
    assert browser.get("/?token=wrong", headers=PAGE).status_code == 401
    response = browser.get("http://127.0.0.1:8000//site.test/a?box=3&token=secret", headers=PAGE)
    assert (response.status_code, response.headers["Location"]) == (303, "/site.test/a?box=3")
    assert "HttpOnly" in response.headers["Set-Cookie"]
    assert "secret" not in response.headers["Set-Cookie"]
    assert browser.post("/").text == "private"
    restarted = client("another")
    restarted.cookies = browser.cookies
    assert restarted.post("/").status_code == 401


@pytest.mark.parametrize(("host", "token"), [("0.0.0.0", None), ("::", None), ("", None), ("a.test", None), ("::", "")])
def test_an_open_address_needs_a_token(host, token):
    with pytest.raises(InputError, match="token"):
        Guard(APP, host=host, token=token)
