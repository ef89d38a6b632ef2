"""Every reason and every kind of decision, from plain values. Informers hold the pod a/p at version 10."""

import math

import pytest

from cachesvc import clock
from cachesvc.informers.answers import ListHit, ObjectHit, Reject, WatchHit
from cachesvc.informers.fences.known_versions import KnownVersion
from cachesvc.informers.fences.unknown_outcomes import Subject
from cachesvc.informers.informer import Health, State
from cachesvc.informers.reads.decision import Wait
from cachesvc.informers.reads.readable import ReadState
from cachesvc.kube import Reason, Scope, Status
from tests.support.parity import METADATA_LIST, TABLE
from tests.support.parts import (
    PODS,
    WIDGETS,
    decided,
    new_informer,
    selector,
    store_of,
    synced_informer,
)
from tests.support.strategies import pod_at

LIST = "/api/v1/namespaces/a/pods"
GET, ABSENT, WATCH = f"{LIST}/p", f"{LIST}/absent", f"{LIST}?watch=1"
BY_OWNER = f"{LIST}?fieldSelector=metadata.ownerReferences.uid=u"
POD = pod_at("a", "p", 5, {"app": "web"})
CACHED_ONLY = {"cache_control": "only-if-cached"}
LIVE_PLAIN = {"plain_reads": "live"}


def synced(pods=(POD,), version=10, resource=PODS, labels="", metadata_only=False, slim=False, **settings):
    scope = Scope(resource, selector(labels=labels), metadata_only, drop_managed_fields=slim)
    return synced_informer(scope, pods, version, **settings)


def in_state(state, lasting_refusal=None):
    (informer := synced()).mark(Health(state, "trouble", lasting_refusal))
    return informer


def silent(**settings):
    (informer := synced(**settings)).heard_at -= 100
    return informer


def behind(key):
    """A client has been shown this object at version 11."""
    (informer := synced()).fences.known.add(KnownVersion(key, 11, {"app": "web"}))
    return informer


def with_unknown_outcome(name="p", uid="", **settings):
    (informer := synced(**settings)).fences.unknown.add(Subject("a", name), clock.now(), uid=uid)
    return informer


def refreshed(version=20, **more):
    """A relist has found another body at the same version."""
    informer = synced(**more)
    informer.replace(store_of(informer, [POD | {"spec": {"nodeName": "default"}}]), version, began=0)
    return informer


def summary(decision):
    if isinstance(decision, ObjectHit | ListHit | WatchHit):
        return "Hit"
    if isinstance(decision, Wait):
        return f"{'Accept' if decision.first.patience == math.inf else 'Wait'} {decision.first.reason}"
    code = decision.status.code if isinstance(decision, Reject) else ""
    return " ".join(map(str, filter(None, [type(decision).__name__, getattr(decision, "reason", ""), code])))


CASES = [
    *((url, {}, synced(), "Hit") for url in (GET, LIST, WATCH, BY_OWNER, "/api/v1/pods")),
    *((url, {}, in_state(State.DISCONNECTED), "Hit") for url in (GET, LIST, WATCH)),
    # Whatever the informer holds.
    (f"{GET}/status", {}, synced(), "Forward subresource"),
    (GET, {"own_identity": False}, synced(), "Forward other-identity"),
    (GET, {"cache_control": "no-cache"}, synced(), "Forward live"),
    (LIST, {"accept": TABLE}, synced(), "Forward format"),
    (f"{LIST}?resourceVersion=10&resourceVersionMatch=Exact", {}, synced(), "Forward parameter"),
    (f"{LIST}?continue=the-apiservers", {}, synced(), "Forward parameter"),
    (f"{LIST}?cachesvc.predicate=generation", {}, synced(), "Reject parameter 400"),
    # What it covers.
    (LIST, {}, synced(labels="app=web"), "Forward uncovered-selector"),
    (f"{LIST}?labelSelector=app=web,tier=1", {}, synced(labels="app"), "Hit"),
    (GET, {}, synced(labels="app=web"), "Hit"),
    (LIST, {}, synced(metadata_only=True), "Forward metadata-only"),
    (LIST, {"accept": METADATA_LIST}, synced(metadata_only=True), "Hit"),
    (
        f"{LIST}?fieldSelector=spec.nodeName=n",
        {"accept": METADATA_LIST},
        synced(metadata_only=True),
        "Forward metadata-only",
    ),
    (f"{LIST}?fieldSelector=spec.unheard=of", {}, synced(), "Forward parameter"),
    ("/api/v1/pods/p", {}, synced(), "Forward parameter"),
    ("/apis/example.com/v1/widgets?fieldSelector=spec.a=1", {}, synced((), 10, WIDGETS), "Wait parameter"),
    # Its health.
    *((url, {}, new_informer(), "Forward not-synced") for url in (GET, f"{WATCH}&resourceVersion=5")),
    (LIST, {}, new_informer(), "Wait not-synced"),
    (LIST, {}, in_state(State.SYNCING), "Forward not-synced"),
    (WATCH, {}, new_informer(), "Accept not-synced"),
    (BY_OWNER, {}, new_informer(), "Wait not-synced"),
    *((url, {}, in_state(State.MISSING), "Forward missing") for url in (GET, LIST, WATCH)),
    *((url, {}, in_state(State.FORBIDDEN), "Forward forbidden") for url in (GET, LIST, WATCH)),
    *((url, {}, in_state(State.OVERSIZED), "Forward oversized") for url in (GET, LIST, WATCH)),
    (LIST, {}, silent(), "Hit"),
    (LIST, {}, silent(max_staleness=50), "Forward too-stale"),
    (LIST, {"cache_control": "max-age=50"}, silent(), "Forward too-stale"),
    (LIST, {"cache_control": "max-age=86400"}, silent(), "Hit"),
    # An object that it lacks.
    (ABSENT, {}, synced(), "Confirm"),
    (ABSENT, {}, synced(trusts_absence=True), "Hit"),
    (f"{ABSENT}?resourceVersion=11", {}, synced(), "Forward not-found"),
    (ABSENT, {}, behind("a/absent"), "Wait fence"),
    # Versions and fences.
    *((f"{url}?resourceVersion=10", {}, synced(), "Hit") for url in (GET, LIST)),
    *((f"{url}?resourceVersion=11", {}, synced(), "Wait version-ahead") for url in (GET, LIST)),
    *((f"{WATCH}&resourceVersion={version}", {}, synced(), "Hit") for version in (0, 10, 11)),
    (f"{WATCH}&resourceVersion=9", {}, synced(), "Forward version-too-old"),
    (f"{WATCH}&resourceVersion=19", {}, refreshed(), "Reject version-too-old 410"),
    *((url, {}, behind("a/p"), "Wait fence") for url in (GET, LIST, WATCH)),
    *((url, {}, with_unknown_outcome(), "Wait fence") for url in (LIST, WATCH, BY_OWNER)),
    (GET, {}, with_unknown_outcome(), "Forward fence"),
    (GET, CACHED_ONLY, with_unknown_outcome(), "Wait fence"),
    (GET, {}, with_unknown_outcome(uid="deleted"), "Wait fence"),
    (GET, {}, with_unknown_outcome(name=""), "Wait fence"),
    (ABSENT, {}, with_unknown_outcome("absent", trusts_absence=True), "Confirm"),
    *((url, {}, behind("a/q"), "Hit") for url in (GET, f"{LIST}?labelSelector=app=db")),
    (f"{WATCH}&resourceVersion=10", {}, behind("a/p"), "Hit"),
    # plainReads: live.
    *((url, {}, synced(**LIVE_PLAIN), "Forward live") for url in (GET, ABSENT, LIST, f"{LIST}?limit=5")),
    (f"{GET}?resourceVersion=", {}, synced(**LIVE_PLAIN), "Forward live"),
    (LIST, {}, new_informer(**LIVE_PLAIN), "Forward live"),
    *((f"{url}?resourceVersion=0", {}, synced(**LIVE_PLAIN), "Hit") for url in (GET, LIST)),
    *((url, {}, synced(**LIVE_PLAIN), "Hit") for url in (WATCH, BY_OWNER)),
    (f"{LIST}?continue=cachesvc..0.YS9w", {}, synced(**LIVE_PLAIN), "Hit"),
    (GET, CACHED_ONLY, synced(**LIVE_PLAIN), "Hit"),
    # Reads that cannot be forwarded.
    (ABSENT, CACHED_ONLY, synced(), "Reject not-found 504"),
    (LIST, CACHED_ONLY, new_informer(), "Reject not-synced 504"),
    (BY_OWNER, {}, synced(labels="app"), "Reject uncovered-selector 400"),
    (BY_OWNER, {"cache_control": "no-cache"}, synced(), "Reject live 400"),
    (BY_OWNER, {}, in_state(State.FORBIDDEN), "Reject forbidden 503"),
    (f"{BY_OWNER}&watch=1&resourceVersion=9", {}, synced(), "Reject version-too-old 410"),
    (f"{LIST}?continue=cachesvc.ab.1.YS9w", {}, synced(), "Reject version-too-old 410"),
    (f"{LIST}?continue=cachesvc..0.YS9w", {}, synced(), "Hit"),
    (f"{LIST}?continue=cachesvc..0.YS9w", {}, in_state(State.SYNCING), "Reject not-synced 503"),
]
OF_THE_ROUTE = [Reason.NO_INFORMER, Reason.UNCOVERED_VERSION, Reason.UNCOVERED_NAMESPACE]


@pytest.mark.parametrize(
    ("url", "headers", "informer", "expected"), CASES, ids=lambda each: each if isinstance(each, str) else ""
)
def test_read_of_one_informer(url, headers, informer, expected):
    assert summary(decided(url, informer, **headers)) == expected


@pytest.mark.parametrize("reason", OF_THE_ROUTE)
def test_read_with_no_informer_is_forwarded_for_the_routes_reason(reason):
    assert summary(decided(LIST, if_none=reason)) == f"Forward {reason}"


def test_every_reason_has_a_case():
    given_by_the_server = {Reason.FRESH, Reason.DISCONNECTED, Reason.DISCOVERY}
    words = {word for *_, expected in CASES for word in expected.split()}
    assert set(Reason) - words - set(OF_THE_ROUTE) == given_by_the_server


@pytest.mark.parametrize(
    ("url", "other", "chosen"),
    [
        pytest.param(LIST, new_informer(), synced(), id="synced"),
        pytest.param(LIST, synced(labels="app", version=11), synced(), id="covering"),
        pytest.param(LIST, synced(), synced(version=11), id="later list"),
        pytest.param(LIST, synced(slim=True, version=11), synced(), id="with managedFields"),
        pytest.param(GET, synced(version=11), synced([pod_at("a", "p", 12)], 12), id="later object"),
        pytest.param(GET, synced(), synced([], 11, trusts_absence=True), id="later absence"),
        pytest.param(
            GET, synced([], 11, labels="x", trusts_absence=True), synced(), id="no absence by selector"
        ),
        pytest.param(f"{WATCH}&resourceVersion=10", synced(version=11), synced(), id="longer history"),
        pytest.param(
            f"{WATCH}&resourceVersion=20",
            refreshed(21, slim=True),
            refreshed(),
            id="refreshed at its version",
        ),
    ],
)
def test_informer_that_knows_best_serves(url, other, chosen):
    chosen.warnings = ("chosen",)
    for order in ((other, chosen), (chosen, other)):
        assert decided(url, *order).origin.warnings == ("chosen",)


def test_informer_that_came_closest_gives_the_reason():
    informers = [synced(labels="app"), new_informer(), synced(metadata_only=True)]
    assert summary(decided(LIST, *informers)) == "Wait not-synced"


@pytest.mark.parametrize(
    ("lasting", "expected"), [(None, "Accept forbidden"), (Status(403, "no"), "Reject forbidden 403")]
)
def test_accepted_watch_is_told_of_a_refusal_only_once_it_has_lasted(lasting, expected):
    accepted = ReadState(clock.now(), is_accepted=True)
    assert summary(decided(WATCH, in_state(State.FORBIDDEN, lasting), state=accepted)) == expected


def test_watch_from_before_a_refresh_gets_410_though_another_informer_could_replay():
    for informers in ([synced(), refreshed()], [refreshed(), synced()]):
        assert summary(decided(f"{WATCH}&resourceVersion=10", *informers)) == "Reject version-too-old 410"
        listed_at = decided(LIST, *informers).version
        assert summary(decided(f"{WATCH}&resourceVersion={listed_at}", *informers)) == "Hit"


def test_watch_can_follow_its_list_though_a_slimmer_informer_has_refreshed():
    informers = [refreshed(slim=True), synced()]
    listed_at = decided(LIST, *informers).version
    assert summary(decided(f"{WATCH}&resourceVersion={listed_at}", *informers)) == "Hit"


def test_waiting_read_is_not_held_by_a_write_that_came_after_it():
    informer, state = behind("a/p"), ReadState(clock.now())
    assert summary(decided(GET, informer, state=state)) == "Wait fence"
    informer.fences.known.add(KnownVersion("a/p", 12, {}))
    informer.replace(store_of(informer, [pod_at("a", "p", 11)]), 11, began=0)
    assert summary(decided(GET, informer, state=state)) == "Hit"
    assert summary(decided(GET, informer)) == "Wait fence"


@pytest.mark.parametrize(("url", "seconds"), [(LIST, 0.25), (BY_OWNER, 5), (f"{BY_OWNER}&timeout=2s", 1)])
def test_read_that_cannot_be_forwarded_waits_longer_for_a_write(url, seconds):
    assert decided(url, behind("a/p")).first.patience == seconds


def test_continue_token_leads_to_its_own_list_and_no_other():
    informer, first = synced([POD, pod_at("a", "q", 6)]), f"{LIST}?limit=1"
    second = f"{first}&continue={decided(first, informer).continue_token}"
    assert [each.key for each in decided(second, informer).objects] == ["a/q"]
    assert summary(decided(f"{second}&labelSelector=app", informer)) == "Reject parameter 400"
