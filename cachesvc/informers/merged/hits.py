"""Answers a LIST or WATCH of all namespaces from a merged view, with the values that one informer gives."""

from cachesvc.informers.answers import Answer, Origin, Pending, Reject, WatchHit
from cachesvc.informers.merged.holders import Reader
from cachesvc.informers.merged.refusals import too_old
from cachesvc.informers.merged.survey import Survey
from cachesvc.informers.merged.view import View
from cachesvc.informers.reads import hits
from cachesvc.informers.reads.decision import expired_page, foreign_page
from cachesvc.kube import Read, Verb


def answer(view: View, read: Read, survey: Survey, now: float) -> Answer | Pending:
    """The view must be open, and have passed the read's barriers."""
    state, watchers, wire_format = view.state, view.state.watchers, view.wire_format
    assert watchers and wire_format
    reader = Reader(read.program, read.scope)
    # A version is given out only with the state that it stands for.
    version = watchers.give_version(reader, now) if takes_current_state(read) else watchers.log.version
    origin = Origin(view.id, version, survey.age(now), survey.is_disconnected, survey.warnings)
    if read.verb is Verb.LIST:
        if takes_current_state(read):
            return hits.list_of(state, read, origin, wire_format, now)
        return _next_page(view, read, origin)
    if read.wants_state:
        objects, remaining = state.select(read.selector)
        subscription = watchers.subscribe_after(reader, objects)
        return WatchHit(origin, wire_format, hits.initial_events(objects, remaining), subscription)
    resumed = watchers.resume(reader, start := read.query.version or 0)
    return WatchHit(origin, wire_format, None, resumed) if resumed else too_old(start)


def takes_current_state(read: Read) -> bool:
    page = read.query.page if read.verb is Verb.LIST else None
    return read.wants_state and (page is None or page.in_current_state)


def _next_page(view: View, read: Read, origin: Origin) -> Answer | Reject:
    snapshots, token = view.state.snapshots, read.query.page
    assert token and view.wire_format
    if (page := snapshots.resume(token)) is None:
        return expired_page(token)
    if page[0].selector != read.selector:
        return foreign_page()
    return hits.page_of(read, origin, view.wire_format, snapshots, *page)
