from dataclasses import replace

import pytest

from cachesvc.config.errors import ConfigError
from cachesvc.config.schema import Address
from tests.inject.manifests import (
    ACCOUNT_PATH,
    ADDRESS,
    CLIENT_MOUNT,
    SIDECAR,
    container,
    injected,
    injected_pod,
    notes,
    pod_of,
    sidecar_of,
    token_volume,
    variable,
    workload,
)

WITH_QUEUES = replace(SIDECAR, wants_plain_port=True)
HIDING = {"name": "hide", "emptyDir": {}}


def mount(name, path=ACCOUNT_PATH, **fields):
    return {"name": name, "mountPath": path, **fields}


def account(name="default", **metadata):
    metadata = {"name": name, **metadata}
    return {
        "apiVersion": "v1",
        "kind": "ServiceAccount",
        "metadata": metadata,
        "automountServiceAccountToken": False,
    }


def test_sidecar_goes_first_and_every_other_container_is_pointed_at_it():
    mine, data = variable("URL", "https://$(KUBERNETES_SERVICE_HOST)"), mount("data", "/data")
    pod = injected_pod(
        initContainers=[container("migrate")],
        containers=[container(env=[mine], volumeMounts=[data]), container("proxy")],
    )
    sidecar, migrate = pod["initContainers"]
    manager, proxy = pod["containers"]
    assert (sidecar["name"], sidecar["restartPolicy"]) == ("cachesvc", "Always")
    assert sidecar["startupProbe"]["httpGet"]["path"] == "/livez"
    assert not sidecar.keys() & {"readinessProbe", "lifecycle"}
    assert (manager["env"], manager["volumeMounts"]) == ([*ADDRESS, mine], [data, CLIENT_MOUNT])
    for each in (migrate, proxy):
        assert each == container(each["name"], env=ADDRESS, volumeMounts=[CLIENT_MOUNT])
    assert {"name": "cachesvc-client", "emptyDir": {"medium": "Memory", "sizeLimit": "8Mi"}} in pod["volumes"]


def test_null_fields_count_as_absent():
    manifest = workload(
        containers=[container(env=None, volumeMounts=None, ports=None, livenessProbe=None)],
        initContainers=None,
        volumes=None,
        hostNetwork=None,
        automountServiceAccountToken=None,
        metadata={"namespace": None, "annotations": None},
    )
    manifest["spec"]["template"]["metadata"] = {"labels": None}
    config_map, result = injected(manifest)
    assert "namespace" not in config_map["metadata"]
    assert pod_of(result)["containers"][0]["env"] == ADDRESS
    assert result["spec"]["template"]["metadata"]["labels"] == {"cachesvc": "sidecar"}


def test_null_items_are_passed_over():
    pod = injected_pod(containers=[container(env=[None, variable("A", "b")], ports=[None])], volumes=[None])
    assert pod["containers"][0]["env"] == [*ADDRESS, variable("A", "b")]


def test_sidecar_follows_the_native_sidecars_and_leaves_those_before_it_alone():
    before = [container("iptables"), container("mesh", restartPolicy="Always")]
    *same, sidecar, migrate = injected_pod(initContainers=[*before, container("migrate")])["initContainers"]
    assert (same, sidecar["name"], migrate["env"]) == (before, "cachesvc", ADDRESS)


def test_autoscaler_may_evict_the_sidecars_volumes_beside_the_pods_own():
    key, manifest = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes", workload()
    manifest["spec"]["template"]["metadata"] = {"annotations": {key: "scratch"}}
    annotations = injected(manifest)[-1]["spec"]["template"]["metadata"]["annotations"]
    assert annotations == {key: "scratch,cachesvc-client,cachesvc-tls,cachesvc-tmp"}


def test_label_that_a_selector_may_need_keeps_its_value():
    manifest = workload()
    manifest["spec"]["template"]["metadata"] = {"labels": {"cachesvc": "mine"}}
    assert injected(manifest)[-1]["spec"]["template"]["metadata"]["labels"] == {"cachesvc": "mine"}


def test_listeners_avoid_the_ports_that_the_pod_declares():
    ports = [{"containerPort": port} for port in (17443, 17444, 17080)]
    probed = container("probed", readinessProbe={"httpGet": {"port": 17090}})
    manifest = workload(containers=[container(ports=ports)], initContainers=[probed])
    pod = pod_of(injected(manifest, sidecar=WITH_QUEUES)[-1])
    sidecar = pod["initContainers"][0]
    listeners = ["--listen=127.0.0.1:17081", "--metrics-listen=:17091", "--tls-listen=127.0.0.1:17445"]
    assert [arg for arg in sidecar["args"] if "listen" in arg] == listeners
    assert sidecar["ports"][0]["containerPort"] == 17091
    values = [each["value"] for each in pod["containers"][0]["env"]]
    assert values == ["127.0.0.1", "17445", "17445", "http://127.0.0.1:17081"]
    assert pod_of(injected(*injected(manifest, sidecar=WITH_QUEUES))[-1]) == pod_of(injected(manifest)[-1])


def test_without_a_plain_port_the_sidecar_listens_in_a_volume_of_its_own():
    pod = injected_pod()
    sidecar = pod["initContainers"][0]
    assert "--listen=unix:/tmp/admin.sock" in sidecar["args"]
    assert variable("CACHESVC_URL", "unix:/tmp/admin.sock") in sidecar["env"]
    assert mount("cachesvc-tmp", "/tmp") in sidecar["volumeMounts"]
    assert pod["containers"][0]["volumeMounts"] == [CLIENT_MOUNT]


@pytest.mark.parametrize("place", ["containers", "initContainers"])
@pytest.mark.parametrize("volume", [HIDING, {"name": "other", "secret": {"secretName": "other"}}])
def test_plain_port_is_refused_beside_a_container_that_lacks_the_token(place, volume):
    manifest = workload(volumes=[volume])
    pod_of(manifest).setdefault(place, []).append(container("logs", volumeMounts=[mount(volume["name"])]))
    for sidecar in (WITH_QUEUES, replace(SIDECAR, listen=Address("127.0.0.1", 9000))):
        with pytest.raises(ConfigError, match=r"container logs does not have .* plain port"):
            injected(manifest, sidecar=sidecar)
    assert injected(manifest, sidecar=replace(SIDECAR, listen=Address(socket_path="/tmp/mine")))


def test_listen_of_the_config_file_is_kept_unless_the_pod_has_that_port():
    sidecar = replace(SIDECAR, listen=Address("127.0.0.1", 17443))
    args = pod_of(injected(workload(), sidecar=sidecar)[-1])["initContainers"][0]["args"]
    assert {"--listen=127.0.0.1:17443", "--tls-listen=127.0.0.1:17444"} <= set(args)
    with pytest.raises(ConfigError, match="port 17443 is in use"):
        injected(workload(containers=[container(ports=[{"containerPort": 17443}])]), sidecar=sidecar)


def as_user(user, name="manager", **fields):
    return container(name, securityContext={"runAsUser": user}, **fields)


@pytest.mark.parametrize(
    ("on_pod", "containers", "expected"),
    [
        ({}, [container()], {"runAsNonRoot": True}),
        ({"runAsUser": 1000}, [container()], {"runAsNonRoot": True}),
        ({"runAsUser": 1000}, [as_user(7), as_user(7, "b")], {"runAsNonRoot": True, "runAsUser": 7}),
        ({"runAsUser": 1000}, [as_user(7), container("b")], {"runAsNonRoot": True}),
        ({}, [as_user(7), as_user(8, "b")], {"runAsNonRoot": True}),
        ({}, [as_user(1.00068e9)], {"runAsNonRoot": True, "runAsUser": 1000680000}),
        ({"runAsUser": 0}, [container()], {"runAsNonRoot": False}),
        ({}, [container(securityContext={"runAsGroup": 9})], {"runAsNonRoot": True, "runAsGroup": 9}),
    ],
)
def test_sidecar_runs_as_the_user_that_the_containers_share(on_pod, containers, expected):
    context = sidecar_of(injected_pod(securityContext=on_pod, containers=containers))["securityContext"]
    assert {key: value for key, value in context.items() if key.startswith("runAs")} == expected


SECRET_TOKEN = {"name": "token", "secret": {"secretName": "token", "defaultMode": 0o400}}
TOKEN_ALONE = {"name": "token", "projected": {"sources": [{"serviceAccountToken": {"path": "token"}}]}}


@pytest.mark.parametrize(
    ("volume", "on_pod", "cause"),
    [
        (token_volume(defaultMode=0o400), {"runAsUser": 1000}, None),
        (token_volume(defaultMode=0o400), {"fsGroup": 1000}, None),
        (token_volume(defaultMode=0o440), {"runAsGroup": 0}, None),
        (
            token_volume(defaultMode=0o400),
            {},
            "could not read token, .* mode 0400 in volume token; .*fsGroup",
        ),
        (SECRET_TOKEN, {"runAsUser": 0}, None),
        (SECRET_TOKEN, {"runAsUser": 1000}, "could not read token"),
        (TOKEN_ALONE, {}, "has no ca.crt"),
    ],
)
def test_token_that_the_sidecar_could_not_use_is_refused(volume, on_pod, cause):
    own = container(volumeMounts=[mount("token")])
    spec = {"securityContext": on_pod, "containers": [own], "volumes": [volume]}
    if cause:
        with pytest.raises(ConfigError, match=cause):
            injected_pod(**spec)
    else:
        assert mount("token") in sidecar_of(injected_pod(**spec))["volumeMounts"]


@pytest.mark.parametrize(
    "own",
    [
        mount("token", readOnly=True),
        mount("token", f"{ACCOUNT_PATH}/"),
        mount("token", ACCOUNT_PATH.removeprefix("/var")),
    ],
)
def test_pods_own_token_moves_to_the_sidecar_and_reaches_no_container_that_lacked_it(own):
    spec = {
        "automountServiceAccountToken": False,
        "containers": [container("logs"), container(volumeMounts=[own])],
        "volumes": [token_volume()],
    }
    pod = injected_pod(**spec)
    assert own in pod["initContainers"][0]["volumeMounts"]
    assert pod["containers"] == [container("logs"), container(env=ADDRESS, volumeMounts=[CLIENT_MOUNT])]
    assert notes(workload(**spec)) == [
        "Deployment operator: container logs does not have the controller's token, and is left as it is"
    ]


def test_token_that_is_mounted_as_one_file_moves_to_the_sidecar():
    own = mount("token", f"{ACCOUNT_PATH}/token", subPath="token")
    pod = injected_pod(containers=[container(volumeMounts=[own])], volumes=[TOKEN_ALONE])
    assert own in sidecar_of(pod)["volumeMounts"]
    assert pod["containers"][0]["volumeMounts"] == [CLIENT_MOUNT]


@pytest.mark.parametrize("volume", [HIDING, {"name": "other", "secret": {"secretName": "other"}}])
def test_container_that_hides_the_token_or_has_another_is_left_alone(volume):
    other = container("other", volumeMounts=[mount(volume["name"])])
    manager, after = injected_pod(containers=[container(), other], volumes=[volume])["containers"]
    assert (manager["env"], after) == (ADDRESS, other)


def test_container_with_another_token_of_the_same_volume_keeps_it():
    manager, other = (container(it, volumeMounts=[mount("tokens", subPath=it)]) for it in ("a", "b"))
    items = [{"key": f"{it}-{name}", "path": f"{it}/{name}"} for it in "ab" for name in ("token", "ca.crt")]
    volume = {"name": "tokens", "secret": {"secretName": "tokens", "items": items}}
    assert injected_pod(containers=[manager, other], volumes=[volume])["containers"][1] == other


def for_nodes(operator, system):
    term = {"matchExpressions": [{"key": "kubernetes.io/os", "operator": operator, "values": [system]}]}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}


@pytest.mark.parametrize("affinity", [for_nodes("In", "linux"), for_nodes("NotIn", "windows")])
def test_pod_that_avoids_windows_gets_the_sidecar(affinity):
    assert sidecar_of(injected_pod(affinity=affinity))


def test_containers_own_apiserver_address_moves_to_the_sidecar():
    own = [variable("KUBERNETES_SERVICE_HOST", "api.internal"), variable("KUBERNETES_SERVICE_PORT", "6443")]
    pod = injected_pod(containers=[container(env=own), container("proxy")])
    assert pod["initContainers"][0]["env"][-2:] == own
    assert [each["env"] for each in pod["containers"]] == [ADDRESS, ADDRESS]


@pytest.mark.parametrize(
    ("fields", "noted"),
    [
        ({"env": [variable("KUBECONFIG", "/etc/config")]}, True),
        ({"args": ["--kubeconfig", "/etc/config"]}, True),
        ({"env": [variable("KUBECONFIG", "")], "args": ["--kubeconfig=", ""]}, False),
    ],
)
def test_container_with_a_kubeconfig_is_noted(fields, noted):
    said = notes(workload(containers=[container(), container("other", **fields)]))
    assert ["container other names a kubeconfig" in each for each in said] == [True] * noted


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"hostNetwork": True}, "has hostNetwork"),
        ({"hostNetwork": "false"}, "hostNetwork must be true or false"),
        ({"automountServiceAccountToken": False}, "no token mounted: .* false on the pod"),
        ({"containers": [container(volumeMounts=[mount("hide")])], "volumes": [HIDING]}, "volume hides"),
        ({"containers": [container(env=[variable("KUBECONFIG", "/k")])]}, "sets KUBECONFIG"),
        ({"containers": [container(env=[variable("KUBERNETES_SERVICE_HOST", "$(IP)")])]}, "refers to"),
        (
            {"containers": [container(it, env=[variable("KUBERNETES_SERVICE_HOST", it)]) for it in "ab"]},
            "differently",
        ),
        ({"initContainers": [container("cachesvc")]}, "a container named cachesvc"),
        ({"volumes": [{"name": "cachesvc-tls"}]}, "a volume named cachesvc-tls"),
        ({"os": {"name": "windows"}}, "runs on Windows"),
        ({"nodeSelector": {"beta.kubernetes.io/os": "windows"}}, "runs on Windows"),
        ({"affinity": for_nodes("In", "windows")}, "runs on Windows"),
        ({"affinity": for_nodes("NotIn", "linux")}, "runs on Windows"),
        ({"containers": None}, "has no containers"),
        ({"containers": [container(env={"A": "b"})]}, "env must be a list"),
    ],
)
def test_unfit_pod_is_refused_by_name(spec, cause):
    with pytest.raises(ConfigError, match=f"^Deployment ops/operator: .*{cause}"):
        injected(workload(metadata={"namespace": "ops"}, **spec))


@pytest.mark.parametrize(
    ("its_account", "spec", "refused"),
    [
        (account(namespace="ops"), {}, True),
        (account("mine"), {"serviceAccountName": "mine"}, True),
        (account("mine"), {"serviceAccount": "mine"}, True),
        (account(), {"automountServiceAccountToken": True}, False),
        (account(namespace="elsewhere"), {}, False),
        (account("another"), {}, False),
    ],
)
def test_service_account_decides_on_the_token_unless_the_pod_does(its_account, spec, refused):
    manifests = (workload(metadata={"namespace": "ops"}, **spec), its_account)
    if refused:
        with pytest.raises(ConfigError, match="false on ServiceAccount"):
            injected(*manifests)
    else:
        assert pod_of(injected(*manifests)[1])["containers"][0]["env"] == ADDRESS
