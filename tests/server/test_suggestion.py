"""Suggestions, for reads counted as the server counts them, and a cluster that is a few plain values."""

import json
from types import SimpleNamespace
from urllib.parse import quote

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from cachesvc.config.load import ConfigSource
from cachesvc.informers.answers import Origin
from cachesvc.kube import Form, Reason, Resource, Selector, Verb
from cachesvc.kube.negotiation import METADATA, METADATA_LIST
from cachesvc.kube.objects import key_field
from cachesvc.kube.resources import ResourceInfo
from cachesvc.server.stats import ReadStats, traffic
from cachesvc.server.suggest.needs import Facts, MayWatch, Streams, name_of
from cachesvc.server.suggest.plan import suggest
from tests.support.parts import read_of

FEWER = settings(max_examples=settings().max_examples // 4)
WATCHABLE = frozenset({"get", "list", "watch"})
SERVED = [
    *(ResourceInfo(Resource("", "v1", name), "Kind", True, WATCHABLE) for name in ("pods", "secrets")),
    ResourceInfo(Resource("", "v1", "nodes"), "Node", False, WATCHABLE),
    ResourceInfo(Resource("coordination.k8s.io", "v1", "leases"), "Lease", True, WATCHABLE),
    ResourceInfo(Resource("metrics.k8s.io", "v1beta1", "pods"), "Usage", True, frozenset({"get", "list"})),
    *(
        ResourceInfo(Resource("x.io", version, "things"), "Thing", True, WATCHABLE)
        for version in ("v1", "v2")
    ),
]
# Each exists in every namespace.
LABELS = {"web": {"app": "web", "tier": "1"}, "db": {"app": "db"}, "release": {"owner": "helm"}}
PODS, SECRETS = "/api/v1/namespaces/a/pods", "/api/v1/namespaces/a/secrets"


def object_at(namespace, name):
    key = f"{namespace}/{name}" if namespace else name
    return SimpleNamespace(
        key=key, uid="u", labels=LABELS[name], field=lambda path: key_field(key, path) or ""
    )


def load(text):
    return ConfigSource().parse(text.encode())


def parsed(request):
    url, _, form = request.partition(" ")
    read = read_of(url, accept=(METADATA_LIST if "?" in url else METADATA) if form else "")
    assert read.form is (Form.METADATA if form else Form.FULL)
    return read


def suggested(*requests, config=None, allowed=lambda question: True, members=None, run=None, streams=True):
    """A request is a URL, then " metadata" for that form; or a method and a URL. Returns the YAML.

    After "watched ", it is a read that found no informer, from a program that watches the resource.
    `run` is the length of the one run that the suggestion is for.
    """
    stats, running = ReadStats(), load(json.dumps(config or {}))
    for request in requests:
        url = request.removeprefix("watched ")
        if not url.startswith("/"):
            method, path = request.split(" ")
            stats.count_write(method, path)
            continue
        read = parsed(url.removesuffix("!"))
        read.is_watched = url != request
        exchange = SimpleNamespace(arrived=0.0, path="/", headers={}, query=read.query)
        if read.is_watched or url.endswith("!") or (read.verb is Verb.GET and read.target.name not in LABELS):
            stats.count_other(exchange, read, Reason.NO_INFORMER, False, code=404)
        else:
            stats.count_hit(exchange.arrived, read, Origin("id", 1, 0, False))
    names = [*map(name_of, stats.traffic.usages), *(entry.resource for entry in running.entries)]
    served = {name: next(filter(name.matches, SERVED), "it is not served") for name in names}
    facts = Facts(served, members or {})
    while True:
        text = suggest(stats.traffic, running, facts, run).as_yaml()
        if not facts.open:
            return text
        while facts.open:
            it = facts.open.pop()
            if isinstance(it, MayWatch):
                facts.answers[it] = allowed(it)
            elif isinstance(it, Streams):
                facts.answers[it] = streams
            else:
                exists = it.name in LABELS
                facts.answers[it] = exists and it.selector.matches(object_at(it.selector.namespace, it.name))


def entries(*requests, **keywords):
    text = suggested(*requests, **keywords)
    load(text)
    return yaml.safe_load(text)["resources"]


def in_a(resource, **keys):
    return {"resource": f"v1/{resource}", "namespaces": ["a"], **keys}


def scopes_of(config, resource):
    namespaced = next(info.namespaced for info in SERVED if info.resource == resource)
    own = [it.for_resource(namespaced) for it in config.entries if it.resource.best_guess == resource]
    merged = [entry.scope_in(resource, "") for entry in own if entry.merges]
    return [scope for entry in own for scope in entry.scopes(resource)], merged


def is_covered(read, config):
    scopes, merged = scopes_of(config, read.target.resource)
    if read.verb is not Verb.GET:
        return any(scope.covers(read.scope) for scope in scopes + ([] if read.target.namespace else merged))
    fit = [scope for scope in scopes if read.form is Form.METADATA or not scope.metadata_only]
    return any(scope.selector.matches(object_at(read.target.namespace, read.target.name)) for scope in fit)


@st.composite
def requests(draw):
    root, plural = draw(
        st.sampled_from(
            [("/api/v1", name) for name in ("pods", "pods", "secrets", "secrets", "nodes")]
            + [(f"/apis/x.io/{version}", "things") for version in ("v1", "v2")]
        )
    )
    namespace = "" if plural == "nodes" else draw(st.sampled_from(["", "a", "a", "b", "no", "123"]))
    url = f"{root}/namespaces/{namespace}/{plural}" if namespace else f"{root}/{plural}"
    if (namespace or plural == "nodes") and draw(st.booleans()):
        url += f"/{draw(st.sampled_from(list(LABELS)))}"
    else:
        labels = ["app=web", "app=db", "tier", "tier=1", "tier!=2", "owner=helm", "app in (db,web)", "no"]
        fields = ["metadata.name=web", "metadata.name!=a: #\n'\x85"]
        fields += {"pods": ["spec.nodeName=n", "spec.nodeName="], "secrets": ["type=x"]}.get(plural, [])
        for name, terms in (("?labelSelector", labels), ("&fieldSelector", fields)):
            url += f"{name}={quote(','.join(draw(st.lists(st.sampled_from(terms), max_size=2))))}"
    return url + draw(st.sampled_from(["", "", " metadata"]))


CONFIGS = st.sampled_from(
    [
        {},
        {
            "resources": ["v1/pods", in_a("secrets", labelSelector="app=web", optional=True)],
            "maxInformers": 2,
        },
        {"defaults": {"namespaces": ["a", "b"]}},
        {"defaults": {"namespaces": ["a"], "allNamespaces": "merge"}},
        {
            "defaults": {
                "shardSelector": "shardRange(object.metadata.uid, '0x0000000000000000', '0x8000000000000000')"
            }
        },
        {"queues": [{"name": "q", "for": in_a("pods", labelSelector="app=web", metadataOnly=True)}]},
    ]
)


@FEWER
@given(st.lists(requests(), max_size=8), CONFIGS)
def test_suggestion_loads_and_covers_every_read(asked, config):
    text = suggested(*asked, config=config)
    suggestion = load(text)
    assert [each for each in asked if not is_covered(parsed(each), suggestion)] == [], text


@FEWER
@given(st.lists(requests(), max_size=8), st.sets(st.sampled_from(["a", "b", "no"])))
def test_suggestion_holds_all_that_the_sidecar_may_watch_and_nothing_else(asked, namespaces):
    suggestion = load(suggested(*asked, allowed=lambda question: question.namespace in namespaces))
    assert all(entry.namespaces and namespaces.issuperset(entry.namespaces) for entry in suggestion.entries)
    for read in map(parsed, asked):
        assert is_covered(read, suggestion) == (read.target.namespace in namespaces)
    # All Secrets are held only if a client listed them all.
    lists = [read.scope for read in map(parsed, asked) if read.verb is Verb.LIST]
    for scope in scopes_of(suggestion, Resource("", "v1", "secrets"))[0]:
        assert scope.selector.filtered or scope in lists


@FEWER
@given(st.text(st.sampled_from("a:#'\"\\,={[\n\r\t\0\x85\u2028\ufeffé"), min_size=1))
@example("\nallowRemote:\ttrue")
def test_text_of_a_client_stays_text(text):
    asked = [f"/api/v1/{text}", f"/api/v1/namespaces/{text}/pods", f"{SECRETS}/{text}", f"/apis/{text}/v1/x"]
    suggestion = load(suggested(*asked))
    assert list(suggestion.document) == ["resources"]
    [secrets] = scopes_of(suggestion, Resource("", "v1", "secrets"))[0]
    assert [term.value for term in secrets.selector.fields] == [text]


def test_entry_has_the_namespaces_and_the_terms_that_all_reads_share():
    asked = [f"/api/v1/namespaces/{name}/pods?labelSelector=app=web,tier={name} metadata" for name in "ab"]
    assert entries(*asked) == [
        in_a("pods", namespaces=["a", "b"], labelSelector="app=web", metadataOnly=True)
    ]


def test_get_keeps_a_selector_only_if_that_selects_its_object():
    listed = f"{PODS}?labelSelector=app=web"
    assert entries(listed, f"{PODS}/web", f"{PODS}/gone") == [in_a("pods", labelSelector="app=web")]
    assert entries(listed, f"{PODS}/db") == [in_a("pods")]


def test_plain_list_of_one_namespace_does_not_widen_the_entry_for_the_cluster():
    assert entries("/api/v1/pods?labelSelector=app=web", PODS) == [
        {"resource": "v1/pods", "labelSelector": "app=web"},
        in_a("pods"),
    ]


def test_secrets_are_held_by_the_terms_that_lists_share_and_others_by_name():
    asked = [f"{SECRETS}?labelSelector=owner=helm{more}" for more in ("", ",status=deployed")]
    asked += [f"{SECRETS}/release", f"{SECRETS}/db"]
    assert entries(*asked) == [
        in_a("secrets", labelSelector="owner=helm"),
        in_a("secrets", fieldSelector="metadata.name=db"),
    ]
    assert "# The sidecar's memory will hold these Secrets." in suggested(*asked)


def test_many_selectors_are_remembered_by_their_shared_terms_which_never_mean_all_secrets():
    assert entries(*(f"{PODS}?labelSelector=app=web,job={n}" for n in range(100))) == [
        in_a("pods", labelSelector="app=web")
    ]
    asked = [f"{SECRETS}?fieldSelector=metadata.name=s{n}" for n in range(100)]
    assert all("fieldSelector" in entry for entry in entries(*asked))
    assert "only an entry for all Secrets would hold" in suggested(*asked)


@pytest.mark.parametrize("count", [51, 300])
def test_many_namespaces_become_the_cluster_where_that_is_allowed(count):
    asked = [f"/api/v1/namespaces/n{n}/pods" for n in range(count)]
    assert entries(*asked) == ["v1/pods"]
    [entry] = entries(*asked, allowed=lambda question: bool(question.namespace))
    assert len(entry["namespaces"]) == min(count, 200)


def test_rbac_for_one_name_gives_an_entry_for_that_name():
    asked = [f"{PODS}?watch=1&fieldSelector=metadata.name=web", f"{PODS}/db"]
    assert entries(*asked, allowed=lambda it: it.name == "web") == [
        in_a("pods", fieldSelector="metadata.name=web")
    ]


def test_comments_say_what_was_left_out_and_why():
    asked = ["/apis/metrics.k8s.io/v1beta1/pods", "/api/v1/podz", PODS]
    assert suggested(*asked, config={"resources": ["v1/nodes"]}, allowed=lambda _: False).splitlines() == [
        "resources: []",
        "# Left out:",
        "# - v1/pods in a: the sidecar may not list and watch it",
        "# - v1/podz: it is not served",
        "# - metrics.k8s.io/v1beta1/pods: the apiserver cannot watch it",
        "# - v1/nodes: it is configured, but was not read",
    ]


def test_404s_are_never_trusted_unless_the_config_does():
    assert entries(f"{PODS}/web!", f"POST {PODS}") == [in_a("pods")]
    trusting = in_a("pods", notFound="trust")
    asked = [f"{PODS}/web!", "/api/v1/namespaces/b/pods/web!"]
    assert entries(*asked, config={"resources": [trusting]}) == [trusting, in_a("pods", namespaces=["b"])]


WATCH_AND_GET = [f"{PODS}?watch=1&labelSelector=app=web", f"watched {PODS}/db"]


def test_reads_that_stay_live_widen_no_entry_and_a_comment_names_the_key_with_its_risk():
    assert entries(*WATCH_AND_GET) == [in_a("pods", labelSelector="app=web")]
    comment = " ".join(suggested(*WATCH_AND_GET).partition("\n# ")[2].split("\n# "))
    assert comment.startswith("v1/pods: ") and "`plainReads: cached`" in comment and "stale" in comment


@pytest.mark.parametrize("query", ["resourceVersion=0", "watch=1"])
def test_read_that_opts_in_is_cached_though_its_program_watches(query):
    assert "plainReads" not in suggested(f"watched {PODS}?{query}")
    assert entries(f"watched {PODS}?{query}") == [in_a("pods")]


@pytest.mark.parametrize(("value", "keys"), [("cached", {}), ("live", {"labelSelector": "app=web"})])
def test_plain_reads_of_the_defaults_stays_and_decides_what_must_be_held(value, keys):
    config = {"defaults": {"plainReads": value}}
    text = suggested(*WATCH_AND_GET, config=config)
    assert (yaml.safe_load(text), "#" in text) == (config | {"resources": [in_a("pods", **keys)]}, False)


def test_plain_reads_cached_stays_on_its_entry_and_spreads_to_no_other():
    own = in_a("pods", plainReads="cached")
    asked = [PODS, "/api/v1/namespaces/b/pods"]
    assert entries(*asked, config={"resources": [own]}) == [own, in_a("pods", namespaces=["b"])]


def test_leases_that_are_watched_are_suggested_like_any_resource():
    assert entries("/apis/coordination.k8s.io/v1/leases?watch=1") == ["coordination.k8s.io/v1/leases"]


def test_only_a_write_that_stores_something_needs_allow_writes():
    assert load(suggested(f"DELETE {PODS}/web")).allow_writes
    assert not load(suggested("POST /apis/authorization.k8s.io/v1/selfsubjectaccessreviews")).allow_writes


def test_other_settings_queues_and_tuned_entries_are_kept():
    tuned = in_a("pods", indexes=["spec.x"], plainReads="live")
    settings = {"maxStaleness": "never", "queues": [{"name": "q", "for": "nodes", "resync": "1h"}]}
    asked = [PODS, "/api/v1/nodes", "/api/v1/namespaces/b/pods?fieldSelector=spec.x=1"]
    text = suggested(*asked, config=settings | {"resources": [tuned]})
    assert yaml.safe_load(text) == settings | {"resources": [tuned, tuned | {"namespaces": ["b"]}]}


def test_reads_of_tenants_get_an_entry_that_follows_the_defaults():
    config = {"defaults": {"namespaceSelector": "tenant", "allNamespaces": "merge"}}
    asked = ["/api/v1/pods", PODS, "/api/v1/namespaces/other/pods", "/api/v1/nodes"]
    assert entries(*asked, config=config, members={"tenant": {"a"}}) == [
        "v1/nodes",
        "v1/pods",
        in_a("pods", namespaces=["other"], allNamespaces="forward"),
    ]


def test_record_of_the_traffic_is_bounded(monkeypatch):
    monkeypatch.setattr(traffic, "_MOST_ITEMS", 100)
    stats = ReadStats()
    for n in range(2000):
        for url in (f"/api/v1/namespaces/n{n % 250}/r{n % 601}/x{n}", f"{PODS}?labelSelector=k{n}"):
            stats.traffic.note(read_of(url), exists=True)
    usages = [usage for by_namespace in stats.traffic.usages.values() for usage in by_namespace.values()]
    assert sum(1 + len(each.names) + len(each.listings) for each in usages) < 1300
    assert stats.traffic.is_incomplete
    assert Selector() in [each.selector for usage in usages for each in usage.listings]


def test_one_resource_cannot_fill_the_record_with_its_names_or_namespaces():
    record = traffic.Traffic()
    for n in range(300):
        for url in (f"/api/v1/namespaces/first/pods/p{n}", f"/api/v1/namespaces/n{n}/pods"):
            record.note(read_of(url), exists=True)
    (usages,) = record.usages.values()
    assert len(usages.keys() - {traffic.OTHER_NAMESPACES}) == traffic.MOST_NAMESPACES
    assert (len(usages["first"].names), usages["first"].has_more_names) == (traffic.MOST_NAMES, True)


def comments(text):
    return " ".join(line.strip("#- ") for line in text.splitlines() if line.startswith("#"))


@pytest.mark.parametrize(
    ("reads", "streams", "seconds", "is_kept"),
    [(1, True, 1, True), (1, False, 1, False), (2, False, 1, True), (2, True, 86_400, False)],
)
def test_one_run_gets_no_informer_that_costs_more_than_it_saves(reads, streams, seconds, is_kept):
    assert entries(*[PODS] * reads, run=seconds, streams=streams) == [in_a("pods")] * is_kept


def test_each_namespace_must_pay_for_its_own_informer_and_404s_save_nothing():
    absent = "/api/v1/namespaces/b/pods/absent"
    text = suggested(*[PODS] * 9, *[absent] * 9, run=1)
    assert yaml.safe_load(text)["resources"] == [in_a("pods")]
    assert "v1/pods in b: caching it would cost 1 request and save 0" in comments(text)
    assert "the suggested informers would cost 4 requests and save 9" in comments(text)
    assert "Nothing pays" not in text


def test_custom_resource_costs_one_more_request_in_all():
    text = suggested(*(f"/apis/x.io/v1/namespaces/{each}/things" for each in "aaabbb"), run=1)
    assert "the suggested informers would cost 6 requests and save 6" in comments(text)


def test_suggestion_says_when_nothing_pays():
    assert "Nothing pays: no informer" in suggested(PODS, run=1, streams=False)
    text = suggested(f"{PODS}?watch=1", run=86_400)
    assert yaml.safe_load(text)["resources"] == [in_a("pods")]
    assert "Nothing pays in a run like this one" in text and "outlives the command" in comments(text)


def test_writes_that_changed_nothing_are_counted_in_a_comment_and_never_skipped_unasked():
    stats, pods = ReadStats(), SERVED[0].resource
    for is_skipped in (False, False, True):
        stats.count_unchanged(pods, is_skipped)
    text = suggest(stats.traffic, load("{}"), Facts()).as_yaml()
    assert yaml.safe_load(text) == {"resources": []}
    assert "Writes that changed nothing: 2 of v1/pods. `unchangedWrites: skip`" in comments(text)


def test_entry_that_confines_a_program_to_its_tenants_need_not_pay():
    config = {"defaults": {"namespaces": ["a", "b"], "allNamespaces": "merge"}}
    text = suggested("/api/v1/pods?limit=9", config=config, run=1, streams=False)
    assert (yaml.safe_load(text)["resources"], comments(text)) == (["v1/pods"], "")
