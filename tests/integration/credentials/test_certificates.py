"""Client certificates, against an apiserver that trusts their authority."""

import uuid
from datetime import UTC, datetime

import pytest

from cachesvc.localcluster.cluster import LocalCluster
from tests.support.client import Client
from tests.support.identities import Account, Plugin, bearer, whoami, write_kubeconfig
from tests.support.pki import Authority, as_data
from tests.support.waiting import wait_until

CA = Authority()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    (folder / "clients.crt").write_text(CA.pem)
    with LocalCluster(folder, [f"--client-ca-file={folder / 'clients.crt'}"]) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def api(cluster):
    return Client.admin_of(cluster)


@pytest.fixture
def namespace(api):
    name = f"test-{uuid.uuid4().hex[:8]}"
    api.post("/api/v1/namespaces", {"metadata": {"name": name}}).ok()
    return name


@pytest.fixture
def kubeconfig_for(cluster, tmp_path):
    entry = {"server": cluster.url, "certificate-authority-data": as_data(cluster.ca_file.read_text())}
    return lambda user: write_kubeconfig(tmp_path / "config", entry, user)


def test_certificate_files_are_followed_even_if_the_key_comes_late(
    start, kubeconfig_for, tmp_path, assert_follows
):
    sidecar = start(kubeconfig_for(CA.client("first").write(tmp_path)))
    assert whoami(sidecar) == "first"

    second = CA.client("second")
    (tmp_path / "tls.crt").write_text(second.certificate)
    wait_until(lambda: "do not match" in sidecar.log)
    assert whoami(sidecar) == "first"

    (tmp_path / "tls.key").write_text(second.key)
    wait_until(lambda: whoami(sidecar) == "second")
    assert_follows(sidecar)


def test_plugins_certificate_is_renewed_as_it_expires_and_leaves_no_file(start, kubeconfig_for, tmp_path):
    def status(user):
        pair = CA.client(user)
        return {"clientCertificateData": pair.certificate, "clientKeyData": pair.key}

    (tmp_path / "temp").mkdir()
    plugin = Plugin(tmp_path, **status("first"), expirationTimestamp=datetime.now(UTC).isoformat())
    sidecar = start(kubeconfig_for(plugin.user), env={"TMPDIR": str(tmp_path / "temp")})
    assert whoami(sidecar) == "first"

    plugin.issue(**status("second"))
    wait_until(lambda: whoami(sidecar) == "second")
    assert list((tmp_path / "temp").iterdir()) == []


def test_another_identity_never_gets_the_sidecars_certificate(
    start, kubeconfig_for, api, namespace, configmaps
):
    sidecar = start(kubeconfig_for(CA.client("sidecar").inline))
    caller = Account(api, namespace, reader=False)

    # The apiserver prefers a certificate to a token, and each turn leaves a connection in the pool.
    for _ in range(2):
        assert whoami(sidecar) == "sidecar"
        assert whoami(sidecar, bearer(caller.token)) == caller.user
        assert sidecar.get(configmaps, bearer(caller.token)).status == 403
        assert sidecar.get(f"{configmaps}?watch=1", bearer(caller.token)).status == 403
        assert sidecar.get(configmaps, bearer("unknown")).status == 401
        assert "system:anonymous" in sidecar.get(configmaps, {"Authorization": "Other x"}).json["message"]
