"""Sends one request to the sidecar and to the apiserver, and compares the answers."""

from urllib.parse import urlencode

METADATA = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
METADATA_LIST = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
TABLE = "application/json;as=Table;g=meta.k8s.io;v=v1"
PROTOBUF = "application/vnd.kubernetes.protobuf"


def url(path, **params):
    params = {name.removesuffix("_"): value for name, value in params.items()}
    return f"{path}{'&' if '?' in path else '?'}{urlencode(params)}" if params else path


def minor_version(api):
    return int(api.get("/version").ok().json["minor"].rstrip("+"))


def comparable(response):
    """A list's version and token say when and where it was read, so only their presence is compared."""
    if response.headers.get_content_type() != "application/json" or not response.body:
        return response.status, response.headers.get_content_type(), response.body
    body = response.json
    if "items" in body or "rows" in body:
        body["metadata"] |= {
            name: bool(value)
            for name, value in body["metadata"].items()
            if name in ("resourceVersion", "continue")
        }
    for row in body.get("rows") or ():
        del row["cells"][1:]  # Ages tick.
    return response.status, "application/json", body


class Pair:
    def __init__(self, api, sidecar):
        self.api = api
        self.sidecar = sidecar

    def same(self, path, outcome="hit", headers=None, status=None):
        """Returns the sidecar's answer. `outcome` is its Cache-Status, or None for any."""
        cached, direct = self.sidecar.get(path, headers), self.api.get(path, headers)
        ours, theirs = comparable(cached), comparable(direct)
        request = f"{path} {headers or ''} ({cached.headers['Cache-Status']})"
        assert ours == theirs, f"{request}\n  sidecar: {ours!r:.1500}\napiserver: {theirs!r:.1500}"
        assert outcome is None or cached.outcome == outcome, f"{request} should be {outcome}"
        assert status in (None, direct.status), f"{request} gave {direct.status}: {direct.body[:500]}"
        return cached


def pages(client, path, headers=None, after_first=lambda: None):
    found = [client.get(path, headers).ok()]
    after_first()
    while token := found[-1].json["metadata"].get("continue"):
        found.append(client.get(url(path, continue_=token), headers).ok())
    return found
