"""Whatever headers the apiserver sends reach the client."""

import http.client

import pytest

from tests.support.objects import crd, custom, install_crd


@pytest.fixture(autouse=True)
def client_without_limits(monkeypatch):
    monkeypatch.setattr(http.client, "_MAXHEADERS", 10_000)
    monkeypatch.setattr(http.client, "_MAXLINE", 1 << 20)


def test_write_gets_a_warning_for_each_unknown_field(sidecar, api, group, namespace):
    schema = {"openAPIV3Schema": {"type": "object", "properties": {"spec": {"type": "object"}}}}
    install_crd(api, crd(group, schema=schema, subresources={}))
    path = f"/apis/{group}/v1/namespaces/{namespace}/widgets"
    unknown = {f"f{number}": 1 for number in range(125)}
    response, expected = (
        client.post(path, custom(group, name, **unknown)) for client, name in [(sidecar, "a"), (api, "b")]
    )
    assert (response.status, len(response.headers.get_all("Warning", []))) == (201, 125)
    assert response.headers.get_all("Warning") == expected.headers.get_all("Warning")


def test_header_of_any_length_is_passed_on(sidecar, upstream):
    warning = f'299 - "{"x" * 200_000}"'
    upstream.on(lambda seen: seen.path == "/version", answer=(200, {"Warning": warning}, b"{}"))
    assert sidecar.get("/version").ok().headers["Warning"] == warning


def test_long_query_and_header_are_forwarded(sidecar, configmaps):
    selector = ",".join(f"key{number}!=value" for number in range(1000))
    headers = {"Cache-Control": "no-cache", "X-Padding": "x" * 20_000}
    assert sidecar.get(f"{configmaps}?labelSelector={selector}", headers).ok().names == ["sample"]
