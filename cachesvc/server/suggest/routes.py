"""The route behind `suggest`, which asks the apiserver what a suggestion must know."""

import asyncio
from functools import partial
from typing import Annotated, Self

import msgspec
from fastapi import APIRouter, HTTPException, Query
from pydantic import Field

from cachesvc import clock
from cachesvc.bodies import Body, OfResource, resource_fields
from cachesvc.informers.cache import Cache
from cachesvc.kube import MalformedError, Resource, Scope
from cachesvc.kube.negotiation import JSON
from cachesvc.kube.resources import ResourceInfo, parse_resource_name
from cachesvc.server.admin.application import StatusView
from cachesvc.server.admin.asgi import beside_reads
from cachesvc.server.stats import ReadStats
from cachesvc.server.stats.traffic import Traffic
from cachesvc.server.suggest.needs import Facts, MayWatch, Question, Selects, Streams, by_name, name_of
from cachesvc.server.suggest.plan import Suggestion, one_line, suggest
from cachesvc.upstream.client import Purpose, Request, Upstream
from cachesvc.upstream.discovery import Discovery
from cachesvc.upstream.errors import ApiError, SilenceError, UpstreamError
from cachesvc.upstream.listwatch import ListWatch

_TIMEOUT = 50.0
_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_HEADERS = [("Accept", JSON), ("Content-Type", JSON)]
_AT_ONCE = 8
_STREAM_TIMEOUT = 10

_OneRun = Annotated[
    bool,
    Query(
        alias="oneRun", description="Leaves out informers that would not pay if they lived only this long."
    ),
]


class AdviceView(OfResource):
    entries: list[str] = Field(description="For under `resources`, each as one line of YAML.")
    left_out: list[str] = Field(description="The reads that they do not cover, and why.")


class SuggestionView(Body):
    config: str = Field(description="A whole config file, with comments.")
    items: list[AdviceView]
    verdict: str = Field(description="With oneRun, what its informers would cost and save.")

    @classmethod
    def of(cls, suggestion: Suggestion) -> Self:
        items = [
            AdviceView(
                **resource_fields(each.resource),
                entries=[one_line(entry.keys) for entry in each.entries],
                left_out=each.left_out,
            )
            for each in suggestion.advice
        ]
        return cls(config=suggestion.as_yaml(), items=items, verdict=suggestion.verdict)


def suggestion_routes(cache: Cache, stats: ReadStats, upstream: Upstream) -> APIRouter:
    router = APIRouter(prefix="/cachesvc/v1")
    # Each makes many requests to the apiserver.
    one_at_a_time = asyncio.Lock()

    @router.get("/suggestion", responses={503: {"model": StatusView}})
    async def suggest_config(one_run: _OneRun = False) -> SuggestionView:
        """The narrowest config that makes the reads since the start hit."""
        try:
            async with asyncio.timeout(_TIMEOUT), one_at_a_time:
                suggestion = await _Inquiry(upstream).suggest(stats.traffic, cache, one_run)
        except (UpstreamError, MalformedError, TimeoutError) as error:
            cause = str(error) or f"it took more than {_TIMEOUT:.0f} s"
            raise HTTPException(503, f"cannot ask the apiserver what may be cached: {cause}") from None
        return await beside_reads(partial(SuggestionView.of, suggestion))

    return router


class _Verdict(msgspec.Struct):
    allowed: bool = False


class _Review(msgspec.Struct):
    status: _Verdict


class _Inquiry:
    """For one suggestion, since RBAC and labels change. Raises UpstreamError or MalformedError."""

    def __init__(self, upstream: Upstream) -> None:
        self._upstream = upstream
        self._facts = Facts()

    async def suggest(self, traffic: Traffic, cache: Cache, one_run: bool) -> Suggestion:
        run_seconds = clock.now() - traffic.began if one_run else None
        # Reads go on meanwhile, and could raise new questions without end.
        traffic, config, facts = await traffic.snapshot(), cache.config, self._facts
        for selector in cache.selectors():
            if selector.namespace_selector is not None:
                selected = {each.namespace for each in selector.members}.difference(selector.namespaces)
                facts.members.setdefault(selector.namespace_selector, set()).update(selected)
        names = [entry.resource for entry in config.entries]
        for resource in traffic.usages:
            if _can_be_named(resource):
                names.append(name_of(resource))
            else:
                facts.served[name_of(resource)] = "no resource has such a name"
        answers = await Discovery(self._upstream).resolve_all(dict.fromkeys(names))
        for name, answer in answers.items():
            facts.served[name] = answer if isinstance(answer, ResourceInfo) else "it is not served"
        if names and not answers:
            await self._upstream.fetch(Purpose.CONFIRM, "/api", JSON)  # Raises the cause.
        while True:
            suggestion = await beside_reads(partial(suggest, traffic, config, facts, run_seconds))
            if not facts.open:
                return suggestion
            await self._answer_all(facts.open)

    async def _answer_all(self, questions: set[Question]) -> None:
        async def work() -> None:
            while questions:
                await self._answer(questions.pop())

        for outcome in await asyncio.gather(*(work() for _ in range(_AT_ONCE)), return_exceptions=True):
            if outcome:
                raise outcome

    async def _answer(self, question: Question) -> bool:
        answers = self._facts.answers
        if question not in answers:
            match question:
                case MayWatch():
                    answers[question] = await self._may_watch(question)
                case Selects():
                    answers[question] = await self._selects(question)
                case Streams():
                    answers[question] = await self._streams(question)
        return answers[question]

    async def _may_watch(self, question: MayWatch) -> bool:
        """A review, unlike a trial, reads no Secret and leaves no 403 in the audit log."""
        resource, namespace, name = question
        wider = MayWatch(resource, namespace) if name else MayWatch(resource)
        if wider != question and await self._answer(wider):
            return True
        return await self._review("list", question) and await self._review("watch", question)

    async def _review(self, verb: str, question: MayWatch) -> bool:
        (group, version, plural), namespace, name = question
        subject = {"group": group, "version": version, "resource": plural, "namespace": namespace}
        review = {
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SelfSubjectAccessReview",
            "spec": {"resourceAttributes": subject | {"name": name, "verb": verb}},
        }
        request = Request(Purpose.CONFIRM, _REVIEWS, _HEADERS, "POST", msgspec.json.encode(review))
        async with self._upstream.open(request) as response:
            if response.status != 201:
                await response.raise_for_status()
            answer = await response.read()
        try:
            return msgspec.json.decode(answer, type=_Review).status.allowed
        except (ValueError, RecursionError):
            raise MalformedError("the apiserver's answer is not a SelfSubjectAccessReview") from None

    async def _selects(self, question: Selects) -> bool:
        resource, selector, name = question
        if not await self._answer(MayWatch(resource, selector.namespace, name)):
            return False
        try:
            page = await ListWatch(self._upstream, Scope(resource)).lookup(selector, name, metadata_only=True)
        except ApiError as error:
            if error.status.code not in (400, 403, 404):
                raise
            return False
        return bool(page.items)

    async def _streams(self, question: Streams) -> bool:
        """That depends on the apiserver's version, its flags and etcd, so only a trial tells."""
        selector = by_name(question.name or "-")._replace(namespace=question.namespace)
        listwatch = ListWatch(self._upstream, Scope(question.resource, selector, metadata_only=True))
        try:
            async with listwatch.watch(None, _STREAM_TIMEOUT, _STREAM_TIMEOUT) as events:
                return await events.next(_STREAM_TIMEOUT) is not None
        except (ApiError, SilenceError):
            return False


def _can_be_named(resource: Resource) -> bool:
    try:
        return parse_resource_name(str(resource)).best_guess == resource
    except ValueError:
        return False
