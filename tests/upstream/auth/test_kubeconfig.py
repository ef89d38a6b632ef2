"""Expected values follow client-go's loading rules."""

import json
import os

import pytest
import yaml

from cachesvc.config.errors import ConfigError
from cachesvc.upstream.auth.kubeconfig import select
from tests.support.identities import write_kubeconfig


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".kube").mkdir()


@pytest.fixture
def pod(tmp_path):
    (tmp_path / "token").write_text("pod-token")
    return {"KUBERNETES_SERVICE_HOST": "127.0.0.3", "CACHESVC_SERVICE_ACCOUNT_DIR": str(tmp_path)}


def files(folder, *documents):
    paths = [folder / str(number) / "config" for number in range(len(documents))]
    for path, document in zip(paths, documents, strict=True):
        path.parent.mkdir()
        if document is not None:
            path.write_text(document if isinstance(document, str) else json.dumps(document))
    return {"KUBECONFIG": os.pathsep.join(map(str, paths))}


def named(kind, **entries):
    return {f"{kind}s": [{"name": name, kind: entry} for name, entry in entries.items()]}


CONTEXT = {"current-context": "a"} | named("context", a={"cluster": "a", "user": "a"})
CLUSTER = named("cluster", a={"server": "https://127.0.0.1:1"})
USER = named("user", a={"token": "first"})


def test_flag_beats_variable_which_beats_pod_which_beats_home(tmp_path, pod):
    flag = write_kubeconfig(tmp_path / "flag", {"server": "https://127.0.0.1"}, {})
    variable = {"KUBECONFIG": str(write_kubeconfig(tmp_path / "env", {"server": "https://127.0.0.2"}, {}))}
    write_kubeconfig(tmp_path / ".kube/config", {"server": "https://127.0.0.4"}, {})

    assert select(str(flag), None, pod | variable).cluster["server"] == "https://127.0.0.1"
    assert select(None, None, pod | variable).cluster["server"] == "https://127.0.0.2"
    assert select(None, None, pod | {"KUBECONFIG": ""}).cluster["server"] == "https://127.0.0.3:443"
    assert select(None, None, {}).cluster["server"] == "https://127.0.0.4"


def test_ipv6_service_host_is_bracketed(pod):
    environ = pod | {"KUBERNETES_SERVICE_HOST": "::1", "KUBERNETES_SERVICE_PORT": "6443"}
    assert select(None, None, environ).cluster["server"] == "https://[::1]:6443"


def test_pod_without_a_token_is_told_to_mount_one(tmp_path, pod):
    (tmp_path / "token").unlink()
    with pytest.raises(ConfigError, match="automountServiceAccountToken"):
        select(None, None, pod)


def test_context_cluster_and_user_may_each_come_from_another_file(tmp_path):
    chosen = select(None, None, files(tmp_path, CONTEXT, None, "", CLUSTER, USER))
    assert (chosen.cluster, chosen.user) == ({"server": "https://127.0.0.1:1"}, {"token": "first"})


def test_first_file_to_name_an_entry_wins_it_whole(tmp_path):
    later = {"current-context": "b"} | named("user", a={"token": "second", "as": "someone"})
    chosen = select(None, None, files(tmp_path, CONTEXT | CLUSTER | USER, later))
    assert (chosen.name, chosen.user) == ("a", {"token": "first"})


def test_context_flag_beats_current_context(tmp_path):
    other = named("context", b={"cluster": "a"})
    chosen = select(None, "b", files(tmp_path, CONTEXT | CLUSTER | USER, other))
    assert (chosen.name, chosen.user) == ("b", {})


def test_relative_paths_count_from_the_file_that_names_them(tmp_path):
    cluster = named("cluster", a={"server": "https://127.0.0.1:1", "certificate-authority": "ca.crt"})
    user = named("user", a={"tokenFile": "t", "client-key": "/keys/k", "exec": {"command": "./bin/login"}})
    chosen = select(None, None, files(tmp_path, CONTEXT, cluster, user))
    assert chosen.cluster["certificate-authority"] == str(tmp_path / "1/ca.crt")
    assert chosen.user == {
        "tokenFile": str(tmp_path / "2/t"),
        "client-key": "/keys/k",
        "exec": {"command": str(tmp_path / "2/bin/login")},
    }


def test_bare_plugin_name_is_left_for_the_search_path(tmp_path):
    user = named("user", a={"exec": {"command": "login"}})
    assert select(None, None, files(tmp_path, CONTEXT | CLUSTER | user)).user["exec"] == {"command": "login"}


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (None, "does not exist"),
        ("", "no current-context"),
        (CONTEXT | USER, "no cluster named 'a'"),
        (CONTEXT | CLUSTER, "no user named 'a'"),
        (CLUSTER | {"current-context": "b"}, "no context named 'b'"),
        ('users:\n- name: a\n  user:\n    token: "s3cret\n', "not valid YAML at line"),
        ("token: !s3cret x", "not valid YAML"),
        ("token: *s3cret", "not valid YAML"),
        ("[" * 2000, "not valid YAML"),
        ("s3cret", "is not a kubeconfig"),
        ({"users": {"a": {"token": "s3cret"}}}, "is not a kubeconfig"),
        ({"users": ["s3cret"]}, "is not a kubeconfig"),
        (named("user", a={"exec": "s3cret"}), "is not a kubeconfig"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_bad_kubeconfig_is_refused_with_its_cause_and_no_token(tmp_path, document, cause):
    with pytest.raises(ConfigError, match=cause) as refusal:
        select(None, None, files(tmp_path, document))
    assert "s3cret" not in str(refusal.value)


WHOLE = CONTEXT | CLUSTER | USER
AS_YAML = yaml.safe_dump(WHOLE)


@pytest.mark.parametrize(
    "saved",
    [
        f"{AS_YAML}---\n",
        f"---\n{AS_YAML}---\ncurrent-context: [\n",
        json.dumps(WHOLE, indent="\t"),
        AS_YAML.replace(": ", ":\t").replace("\n", "\t\n"),
        f"{AS_YAML}preferences: {{seen: 2024-13-45, operator: =}}\n",
        f"{AS_YAML}- null\n- user: {{}}\n- {{name: b, user: {{exec: {{command: null}}}}}}\n",
    ],
    ids=["separator", "second-document", "json-tabs", "yaml-tabs", "odd-values", "unused-entries"],
)
def test_file_that_kubectl_reads_means_the_same_as_a_clean_one(tmp_path, saved):
    chosen = select(None, None, files(tmp_path, saved))
    assert (chosen.cluster, chosen.user) == ({"server": "https://127.0.0.1:1"}, {"token": "first"})


def test_values_that_are_text_to_go_stay_as_written(tmp_path):
    user = "users: [{name: a, user: {exec: {command: login, args: [12:30, 2024-01-02T03:04:05Z]}}}]"
    chosen = select(None, None, files(tmp_path, CONTEXT | CLUSTER, user))
    assert chosen.user["exec"]["args"] == ["12:30", "2024-01-02T03:04:05Z"]


def test_plain_http_server_needs_no_user(tmp_path):
    cluster = named("cluster", a={"server": "http://127.0.0.1:1"})
    assert select(None, None, files(tmp_path, CONTEXT | cluster)).user == {}


def test_path_in_an_unknown_home_is_refused():
    with pytest.raises(ConfigError, match="~nobody-here/config does not exist"):
        select("~nobody-here/config", None, {})


def test_folder_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="Is a directory"):
        select(str(tmp_path), None, {})
