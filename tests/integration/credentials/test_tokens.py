import json
import os

import pytest

from tests.support.identities import Account, Plugin, bearer, project, replace, whoami, write_kubeconfig
from tests.support.waiting import wait_until


@pytest.fixture
def first(api, namespace):
    return Account(api, namespace)


@pytest.fixture
def second(api, namespace):
    return Account(api, namespace)


@pytest.fixture
def direct(cluster):
    return {"server": cluster.url, "certificate-authority": str(cluster.ca_file)}


def test_pods_service_account_is_used_and_followed_as_it_rotates(
    start, cluster, first, tmp_path, configmaps, assert_follows
):
    volume, ca = tmp_path / "serviceaccount", cluster.ca_file.read_text()
    project(volume, "..1", first.token, ca)
    pod = {
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "KUBERNETES_SERVICE_PORT": str(cluster.port),
        "CACHESVC_SERVICE_ACCOUNT_DIR": str(volume),
    }
    sidecar = start(None, env=pod)
    assert whoami(sidecar) == first.user
    assert sidecar.get(configmaps, bearer(first.token)).outcome == "hit"

    renewed = first.new_token()
    assert sidecar.get(configmaps, bearer(renewed)).ok().outcome == "other-identity"
    project(volume, "..2", renewed, ca)
    wait_until(lambda: sidecar.get(configmaps, bearer(renewed)).outcome == "hit")
    # The controller beside it reads the new file in its own time.
    assert sidecar.get(configmaps, bearer(first.token)).outcome == "hit"
    assert_follows(sidecar)


def test_informer_reconnects_with_the_rotated_token_file(start, hop, first, second, tmp_path, assert_follows):
    replace(tmp_path / "token", f"{first.token}\n")
    sidecar = start(write_kubeconfig(tmp_path / "config", {"server": hop.url}, {"tokenFile": "token"}))
    assert whoami(sidecar) == first.user

    replace(tmp_path / "token", f"{second.token}\n")
    hop.on(lambda seen: first.token in seen.headers["Authorization"], answer=(401, {}, b""))
    hop.go_down()
    hop.come_up()
    assert_follows(sidecar)
    assert whoami(sidecar) == second.user


def test_kubeconfig_spread_over_files_is_merged_and_followed(start, direct, first, second, tmp_path):
    def users(token):
        return json.dumps({"users": [{"name": "only", "user": {"token": token}}]})

    winner = replace(tmp_path / "users", users(first.token))
    rest = write_kubeconfig(tmp_path / "rest", direct, {"token": "overridden"})
    paths = os.pathsep.join(map(str, [tmp_path / "absent", winner, rest]))
    sidecar = start(None, env={"KUBECONFIG": paths})
    assert whoami(sidecar) == first.user

    replace(winner, "users: [")
    wait_until(lambda: "keeping the previous credentials" in sidecar.log)
    assert whoami(sidecar) == first.user

    replace(winner, users(second.token))
    wait_until(lambda: whoami(sidecar) == second.user)


def test_plugin_is_run_again_when_its_token_is_refused(start, hop, first, second, tmp_path, configmaps):
    plugin = Plugin(tmp_path, token=first.token)
    sidecar = start(write_kubeconfig(tmp_path / "config", {"server": hop.url}, plugin.user))
    assert whoami(sidecar) == first.user
    assert sidecar.get(configmaps, bearer("a-callers-bad-token")).status == 401
    assert plugin.runs == 1

    plugin.issue(token=second.token)
    hop.on(lambda seen: first.token in seen.headers["Authorization"], answer=(401, {}, b""))
    assert sidecar.get(f"/cachesvc/live{configmaps}").status == 200
    assert (whoami(sidecar), plugin.runs) == (second.user, 2)


def test_write_refused_for_a_stale_token_is_not_sent_again(start, hop, first, second, tmp_path, configmaps):
    plugin = Plugin(tmp_path, token=first.token)
    sidecar = start(write_kubeconfig(tmp_path / "config", {"server": hop.url}, plugin.user))
    plugin.issue(token=second.token)
    hop.on(lambda seen: first.token in seen.headers["Authorization"], answer=(401, {}, b""))

    assert sidecar.delete(f"{configmaps}/a").status == 401
    assert [seen.method for seen in hop.requests].count("DELETE") == 1
    assert whoami(sidecar) == second.user
