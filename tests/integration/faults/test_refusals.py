"""The apiserver says no, truly or falsely. No error ever becomes a DELETED."""

from tests.integration.faults.cases import SHORTEST_BACKOFF, Case, pauses
from tests.support.faults import error_in_stream, error_line, refusal, resumed_watch
from tests.support.hop import informer_watch
from tests.support.waiting import wait_until

RBAC = "/apis/rbac.authorization.k8s.io/v1"


def own_request(seen):
    return seen.from_sidecar


def own_list(seen):
    return seen.from_sidecar and not seen.is_watch


def grant(api, case, verb, account_namespace):
    rule = {"apiGroups": [""], "resources": [case.resource.removeprefix("v1/")], "verbs": [verb]}
    root, metadata = f"{RBAC}/namespaces/{case.namespace}", {"name": verb}
    api.post(f"{root}/roles", {"metadata": metadata, "rules": [rule]}).ok()
    binding = {
        "metadata": metadata,
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": verb},
        "subjects": [{"kind": "ServiceAccount", "name": "sidecar", "namespace": account_namespace}],
    }
    api.post(f"{root}/rolebindings", binding).ok()


def test_a_missing_verb_is_named_and_heals_when_granted(
    api, hop, namespace, new_namespace, start_sidecar, tmp_path
):
    accounts = f"/api/v1/namespaces/{namespace}/serviceaccounts"
    api.post(accounts, {"metadata": {"name": "sidecar"}}).ok()
    token = api.post(f"{accounts}/sidecar/token", {"spec": {}}).ok().json["status"]["token"]
    sidecar = start_sidecar(kubeconfig=hop.kubeconfig(tmp_path / "account.kubeconfig", token))
    lacking = [
        (Case(sidecar, hop, api, new_namespace(), resource), has, lacks)
        for resource, has, lacks in (
            ("v1/configmaps", "list", "watch"),
            ("v1/secrets", "list", "watch"),
            ("v1/secrets", "watch", "list"),  # A streaming list would need only watch.
        )
    ]
    for case, has, _ in lacking:
        case.create("a")
        grant(api, case, has, namespace)
        case.add()
    for case, has, lacks in lacking:
        case.wait_for_state("forbidden", f'cannot {lacks} resource "{case.resource.removeprefix("v1/")}"')
        listed = sidecar.get(case.path)
        assert (listed.outcome, listed.status) == ("forbidden", 200 if has == "list" else 403)
        grant(api, case, lacks, namespace)
    for case, _, _ in lacking:
        case.wait_for_state("synced")
        case.assert_converges()


def test_a_passing_403_or_404_deletes_nothing_and_ends_no_watch(new_case, subtests):
    refused = []
    # Informers of one resource share the list by which they check the cluster, so these have their own.
    for code, state, other in ((403, "forbidden", "v1/secrets"), (404, "missing", "v1/serviceaccounts")):
        for when, form in ((own_list, refusal), (resumed_watch, refusal), (resumed_watch, error_in_stream)):
            case = new_case(other) if when is own_list else new_case()
            case.create("a")
            refused.append((case, case.start().watch(), state, when, form(code)))
    for case, _, _, when, answer in refused:
        case.on(when, times=1, answer=answer)
        case.cut()
    for case, watch, state, when, answer in refused:
        with subtests.test(state=state, when=when.__name__, status=answer[0]):
            wait_until(
                lambda c=case, s=state: any(c.namespace in x and s in x for x in c.sidecar.log.split("\n"))
            )
            case.create("b")
            case.assert_converges(watch)
            assert watch.summary == [("ADDED", "b")]


def test_a_resource_that_is_briefly_absent_from_discovery_deletes_nothing(case):
    case.create("a")
    watch = case.start().watch()
    empty = (200, {}, b'{"kind":"APIResourceList","groupVersion":"v1","resources":[]}')
    rule = case.hop.on(lambda seen: seen.path == "/api/v1", answer=empty)
    case.end(error_line(404))
    case.wait_for_state("missing", "does not serve")
    rule.times = 0
    listed = case.sidecar.get(case.path)
    assert listed.names == ["a"]
    case.create("b")
    case.assert_converges(watch)
    assert watch.summary == [("ADDED", "b")]


def test_a_lasting_refusal_ends_watches_with_its_status_and_still_heals(new_case):
    bystander = new_case().start()
    unaffected = bystander.watch()
    refused = []
    for code, state in ((403, "forbidden"), (404, "missing"), (405, "missing")):
        case = new_case()
        case.create("a")
        watch = case.start().watch()
        refused.append((case, watch, case.on(informer_watch, answer=refusal(code)), code, state))
        case.end(error_line(code))
    for case, watch, rule, code, state in refused:
        assert watch.wait_for_end() == "clean"
        assert [(event["type"], event["object"]["code"]) for event in watch.events] == [("ERROR", code)]
        case.wait_for_state(state, f"injected {code}")
        listed = case.sidecar.get(case.path)
        assert (listed.outcome, listed.names) == (state, ["a"])
        assert len(case.seen(informer_watch)) >= 3
        # Only the attempt at the end of the grace comes early.
        assert sorted(pauses(case.seen(informer_watch)))[1] >= SHORTEST_BACKOFF
        rule.times = 0
    for case, *_ in refused:
        case.assert_converges()
    bystander.churn("a")
    bystander.assert_missed_nothing(unaffected)


def test_a_resource_without_the_watch_verb_says_so_and_is_forwarded(rig):
    sidecar, hop = rig
    sidecar.add("v1/componentstatuses", wait=False)
    wait_until(lambda: sidecar.informers()[0]["state"] == "missing")
    assert "does not support watch" in sidecar.informers()[0]["error"]
    hop.on(lambda seen: seen.path.endswith("/componentstatuses"), answer=(200, {}, b'{"items":["upstream"]}'))
    listed = sidecar.get("/api/v1/componentstatuses")
    assert (listed.outcome, listed.json) == ("missing", {"items": ["upstream"]})
    assert not any(informer_watch(seen) and "componentstatuses" in seen.path for seen in hop.requests)


def test_a_server_that_closes_every_watch_at_once_is_not_hammered(case):
    case.on(informer_watch, answer=(200, {}, b""))
    case.add().wait_for_state("disconnected", "closed the watch at once")
    wait_until(lambda: len(case.seen(resumed_watch)) >= 3)
    first, second, *_ = pauses(case.seen(resumed_watch))
    assert first >= SHORTEST_BACKOFF
    assert second >= 2 * SHORTEST_BACKOFF


def test_retry_after_is_honoured_even_while_other_requests_succeed(new_case, subtests):
    answers = {
        "429 to a list": (own_list, refusal(429, retry_after=3)),
        "429 to a watch": (informer_watch, refusal(429, retry_after=3)),
        "503 to a watch": (informer_watch, refusal(503, retry_after=3)),
        "429 in the stream": (informer_watch, error_in_stream(429, details={"retryAfterSeconds": 3})),
    }
    cases = {name: new_case("v1/secrets") if "list" in name else new_case() for name in answers}
    for name, (when, answer) in answers.items():
        cases[name].on(when, times=1, answer=answer)
        cases[name].add()
    for name, case in cases.items():
        with subtests.test(name):
            wait_until(lambda c=case: c.sidecar.get(c.path).ok().outcome == "hit", interval=0.1)
            requests = case.seen(own_request)
            refused = next(place for place, seen in enumerate(requests) if answers[name][0](seen))
            assert pauses(requests)[refused] >= 3


def test_server_errors_are_retried_after_a_longer_delay(new_case):
    failing = []
    for code in (429, 500, 502, 503):
        case = new_case()
        case.create("a")
        failing.append(
            (case, case.start().watch(), case.on(informer_watch, times=1, answer=refusal(code)), code)
        )
    case.hop.cut()
    for case, watch, _, code in failing:
        wait_until(lambda case=case: len(case.seen(resumed_watch)) >= 2)
        assert pauses(case.seen(resumed_watch))[0] >= 2 * SHORTEST_BACKOFF
        assert f"injected {code}" in case.sidecar.log
        case.churn("b")
        case.assert_missed_nothing(watch)
