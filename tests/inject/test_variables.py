import pytest

from cachesvc.config.errors import ConfigError
from cachesvc.config.pod import with_controllers_route
from tests.inject.manifests import (
    ADDRESS,
    container,
    injected,
    injected_pod,
    pod_of,
    sidecar_of,
    variable,
    workload,
)

PROXY = variable("HTTPS_PROXY", "http://proxy:3128")
FROM_SECRET = {"valueFrom": {"secretKeyRef": {"name": "proxy", "key": "exempt"}}}
INHERITED = variable("no_proxy", "$(no_proxy),$(NO_PROXY),127.0.0.1")
SETTINGS = [{"configMapRef": {"name": "settings"}}]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([variable("no_proxy", ".svc"), PROXY], [variable("no_proxy", ".svc,127.0.0.1"), PROXY]),
        ([PROXY, variable("NO_PROXY", "")], [PROXY, variable("NO_PROXY", "127.0.0.1")]),
        (
            [{"name": "NO_PROXY", **FROM_SECRET}],
            [
                {"name": "CACHESVC_OWN_NO_PROXY", **FROM_SECRET},
                variable("NO_PROXY", "$(CACHESVC_OWN_NO_PROXY),127.0.0.1"),
            ],
        ),
        ([PROXY, variable("NO_PROXY", "*")], None),
        ([PROXY, variable("NO_PROXY", ".svc, 127.0.0.1")], None),
        ([variable("HTTPS_PROXY", "")], None),
    ],
)
def test_loopback_is_exempt_from_a_proxy_and_the_sidecar_has_none(before, after):
    pod = injected_pod(containers=[container(env=before)])
    assert pod["containers"][0]["env"] == [*ADDRESS, *(after or before)]
    assert not any("PROXY" in each["name"].upper() for each in sidecar_of(pod)["env"])


def test_sidecar_takes_the_proxy_along_with_the_pods_own_address():
    own = [variable("KUBERNETES_SERVICE_HOST", "api.example.com"), PROXY, variable("NO_PROXY", "127.0.0.1")]
    assert sidecar_of(injected_pod(containers=[container(env=own)]))["env"][-3:] == own


def settings(data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}, "data": data}


@pytest.mark.parametrize(
    ("stream", "own"),
    [
        ([], {"env": [PROXY]}),
        ([], {"env": [{"name": "https_proxy", **FROM_SECRET}]}),
        ([settings({"HTTPS_PROXY": "http://proxy"})], {"envFrom": SETTINGS}),
    ],
)
def test_proxy_with_no_exemption_gets_one_under_both_names(stream, own):
    pod = pod_of(injected(*stream, workload(containers=[container(**own)]))[-1])
    added = [variable("NO_PROXY", "127.0.0.1"), variable("no_proxy", "127.0.0.1")]
    assert pod["containers"][0]["env"] == [*ADDRESS, *own.get("env", ()), *added]


@pytest.mark.parametrize(
    ("data", "added", "may_have_route"),
    [
        (None, [INHERITED], True),
        ({}, [INHERITED], True),
        # Java's client reads this name alone, and the other may be the image's.
        ({"NO_PROXY": ".svc"}, [variable("NO_PROXY", "$(NO_PROXY),127.0.0.1")], True),
        ({"HTTPS_PROXY": "http://proxy", "NO_PROXY": ".svc,127.0.0.1"}, [], True),
        ({"KUBERNETES_SERVICE_HOST": "api.example.com"}, [], True),
        ({"LOG_LEVEL": "debug"}, [], False),
    ],
)
def test_env_from_is_allowed_for_unless_the_stream_shows_it_harmless(data, added, may_have_route):
    stream = [settings(data)] * (data is not None)
    pod = pod_of(injected(*stream, workload(containers=[container(envFrom=SETTINGS)]))[-1])
    assert pod["containers"][0]["env"] == ADDRESS + added
    prefixed = {"prefix": "CACHESVC_CONTROLLER_", "configMapRef": {"name": "settings", "optional": True}}
    assert sidecar_of(pod).get("envFrom", []) == [prefixed] * may_have_route


def test_lower_case_exemption_from_a_source_is_widened_beside_an_upper_case_one():
    own = container(env=[variable("NO_PROXY", ".svc")], envFrom=SETTINGS)
    after = [*ADDRESS, variable("NO_PROXY", ".svc,127.0.0.1"), INHERITED]
    assert injected_pod(containers=[own])["containers"][0]["env"] == after


@pytest.mark.parametrize(
    ("kind", "content", "is_kept"),
    [
        ("ConfigMap", {"data": {"NO_PROXY": "*"}}, True),
        ("Secret", {"data": {"no_proxy": "Kg==", "other": "<é>"}}, True),
        ("Secret", {"stringData": {"no_proxy": "*"}}, True),
        ("ConfigMap", {"data": {"NO_PROXY": "*", "no_proxy": ".svc"}}, False),
    ],
)
def test_wildcard_from_a_source_in_the_stream_stays_on_its_own(kind, content, is_kept):
    source = {"apiVersion": "v1", "kind": kind, "metadata": {"name": "settings"}, **content}
    reference = {"secretRef" if kind == "Secret" else "configMapRef": {"name": "settings"}}
    pod = pod_of(injected(source, workload(containers=[container(env=[PROXY], envFrom=[reference])]))[-1])
    added = [] if is_kept else [variable("no_proxy", "$(no_proxy),127.0.0.1")]
    assert pod["containers"][0]["env"] == [*ADDRESS, PROXY, *added]


def test_env_from_with_a_prefix_of_its_own_is_harmless():
    pod = injected_pod(containers=[container(envFrom=[{"prefix": "APP_", **SETTINGS[0]}])])
    assert pod["containers"][0]["env"] == ADDRESS and "envFrom" not in sidecar_of(pod)


@pytest.mark.parametrize(
    ("env", "env_from", "expected"),
    [
        ({}, {"HTTPS_PROXY": "http://proxy", "KUBECONFIG": "/k"}, ("10.96.0.1", None)),
        ({}, {"KUBERNETES_SERVICE_HOST": "api", "HTTPS_PROXY": "http://proxy"}, ("api", "http://proxy")),
        ({"HTTPS_PROXY": "http://p"}, {"KUBERNETES_SERVICE_HOST": "api"}, ("api", "http://p")),
        ({"HTTPS_PROXY": "http://p"}, {"LOG_LEVEL": "debug"}, ("10.96.0.1", None)),
        ({"KUBERNETES_SERVICE_HOST": "own"}, {"KUBERNETES_SERVICE_HOST": "api"}, ("own", None)),
    ],
)
def test_sidecar_finds_the_apiserver_where_the_controller_did(env, env_from, expected):
    own = container(env=[variable(*each) for each in env.items()], envFrom=SETTINGS)
    sidecar = sidecar_of(injected_pod(containers=[own]))
    environ = {"KUBERNETES_SERVICE_HOST": "10.96.0.1"}
    environ |= {sidecar["envFrom"][0]["prefix"] + name: value for name, value in env_from.items()}
    environ |= {each["name"]: each.get("value") for each in sidecar["env"]}
    route = with_controllers_route(environ)
    assert (route["KUBERNETES_SERVICE_HOST"], route.get("HTTPS_PROXY")) == expected
    assert "KUBECONFIG" not in route


def test_an_exemption_from_a_key_that_may_be_absent_is_refused():
    optional = {"secretKeyRef": {"name": "proxy", "key": "exempt", "optional": True}}
    with pytest.raises(ConfigError, match="NO_PROXY from an optional key"):
        injected_pod(containers=[container(env=[PROXY, {"name": "NO_PROXY", "valueFrom": optional}])])
