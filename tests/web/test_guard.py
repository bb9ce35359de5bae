import pytest
from starlette.requests import ClientDisconnect, Request

from pcle_torch import InputError
from pcle_torch.web.guard import Access
from pcle_torch.web.server import Listener
from pcle_torch.web.site import case_key


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "127.0.0.1:8000"}, 200),
        ({"host": "[::1]:8000"}, 200),
        ({"origin": "http://localhost:8000"}, 200),
        ({"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}, 200),
        ({"host": "other.example"}, 400),
        ({"host": "localhost.other.example"}, 400),
        ({"host": "[broken"}, 400),
        ({"origin": "http://other.example"}, 403),
        ({"origin": "http://localhost:9000"}, 403),
        ({"origin": "null"}, 403),
        ({"sec-fetch-site": "cross-site", "sec-fetch-dest": "image"}, 403),
    ],
)
def test_host_and_origin(stored_atlas, client_of, headers, status):
    answer = client_of(stored_atlas).get("/cases", headers=headers)
    assert answer.status_code == status
    assert ("p0-0" in answer.text) == (status == 200)
    assert "not a medical device" in answer.text
    assert "default-src 'self'" in answer.headers["content-security-policy"]


def test_a_required_token(stored_atlas, client_of):
    access = Access(required=True)
    client, key = client_of(stored_atlas, access), case_key("p0-0")
    for address in ("/", "/cases?token=é", f"/view/{key}", f"/cases/{key}/thumbnail.jpg"):
        assert client.get(address).status_code == 403
    assert client.post("/uploads", content=b"x").status_code == 403
    assert client.get("/", headers={"authorization": f"Bearer {access.token}"}).status_code == 200
    answer = client.get("/cases", params={"token": access.token, "label": "fine"})
    assert (answer.status_code, answer.url.query) == (200, b"label=fine")
    assert client.get(f"/view/{key}").status_code == 200


def test_only_the_atlas_s_own_files_are_served(stored_atlas, client_of):
    client, key = client_of(stored_atlas), case_key("p0-0")
    for address in (
        "/static/%2e%2e/app.py",
        "/static/..%2f..%2fsettings.py",
        "/atlas.json",
        "/docs",
        f"/view/{key}/mosaics/-1.jpg",
        f"/view/{key}/mosaics/1.jpg",
        f"/view/{key}/videos/0.mp4",
        f"/cases/{key}/histology.jpg",
    ):
        assert client.get(address).status_code == 404, address


def test_any_other_address_requires_a_token(monkeypatch):
    monkeypatch.delenv("PCLE_TOKEN", raising=False)
    monkeypatch.setattr("socket.create_server", lambda *args, **options: None)
    assert not Listener.open("127.0.0.1", 0, None).access.required
    for host in ("0.0.0.0", "", "::", "clinic.example"):
        assert Listener.open(host, 0, None).access.required
    with pytest.raises(InputError, match="16 characters"):
        Listener.open("0.0.0.0", 0, "short")


@pytest.mark.parametrize("address", ["/uploads", "/raters"])
def test_a_request_that_breaks_off_is_no_fault_of_the_app(
    stored_atlas, client_of, monkeypatch, address
):
    async def broken(_):
        yield b"name="
        raise ClientDisconnect

    monkeypatch.setattr(Request, "stream", broken)
    answer = client_of(stored_atlas).post(address, content=b"name=Ann")
    assert (answer.status_code, answer.json()) == (400, {"error": "The request was broken off."})


def test_a_taken_port_is_a_message(stored_atlas, pcle):
    with (taken := Listener.open("127.0.0.1", 0, None).socket):
        status, _, error = pcle("serve", stored_atlas, "--port", taken.getsockname()[1])
    assert status == 2
    assert "--port" in error
