"""Generated requests, valid and mangled. HYPOTHESIS_PROFILE=fuzz tries many more."""

from hypothesis import given
from hypothesis import strategies as st

from cachesvc.kube.fields import parse_fields
from cachesvc.kube.labels import parse_labels
from tests.support.parity import METADATA, METADATA_LIST, TABLE, url


def one_of(*choices):
    return st.sampled_from(choices)


def joined(separator, parts, most=3, least=0):
    return st.lists(parts, min_size=least, max_size=most).map(separator.join)


def glued(*parts):
    return st.tuples(*parts).map("".join)


@st.composite
def mangled(draw, texts, alphabet):
    text = draw(texts)
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(text)))
        text = text[:start] + draw(one_of("", *alphabet)) + text[start + draw(st.integers(0, 2)) :]
    return text


SPACE = one_of("", "", " ", "\t")
KEYS = one_of("app", "tier", "n", "in", "notin", "example.com/team", "a" * 63)
VALUES = one_of("web", "db", "Web", "back", "2", "007", "a", "in", "notin", "b" * 63)
VALUE_SETS = joined(",", VALUES, 3) | joined(",", VALUES | st.just(""), 2)
LABEL_SELECTORS = joined(
    ",",
    st.one_of(
        glued(SPACE, one_of("", "!"), SPACE, KEYS),
        glued(KEYS, SPACE, one_of("=", "==", "!="), SPACE, VALUES | st.just("")),
        glued(KEYS, SPACE, one_of("<", ">"), SPACE, one_of("0", "2", "07", "10", str(2**63 - 1))),
        glued(KEYS, one_of(" in", " notin"), SPACE, st.just("("), VALUE_SETS, st.just(")")),
    ),
)
MANGLED_LABEL_SELECTORS = mangled(LABEL_SELECTORS, [*"=!<>(),/._-+ \n\r\v\0\xa0é٣aZ9", ",,", " in "])

FIELDS = one_of("metadata.name", "metadata.namespace", "spec.nodeName", "status.phase", "spec.hostNetwork")
FIELD_VALUES = one_of("", "web", "db", "node-1", "Running", "true", "false", r"a\,b\=\\", "a b")
FIELD_SELECTORS = joined(",", glued(FIELDS, one_of("=", "==", "!="), FIELD_VALUES))
MANGLED_FIELD_SELECTORS = mangled(FIELD_SELECTORS, "=!,\\ \n\0/.%éa")

RESOURCES = one_of("v1/configmaps", "widgets", "gadgets")


def is_valid(parse, text):
    try:
        parse(text)
    except ValueError:
        return False
    return True


@given(resource=RESOURCES, selector=LABEL_SELECTORS)
def test_valid_label_selector_is_a_hit_with_the_same_items(same, world, resource, selector):
    same(url(world.path(resource), labelSelector=selector), status=200)


@given(selector=MANGLED_LABEL_SELECTORS)
def test_mangled_label_selector_is_judged_as_by_the_apiserver(same, world, selector):
    answer = same(url(world.path("v1/configmaps"), labelSelector=selector), outcome=None)
    assert answer.status in (200, 400)
    # Go's lexer takes a NUL for the end, and only some versions let a set end in empty values.
    if "\0" not in selector and ",,)" not in "".join(selector.split()):
        assert is_valid(parse_labels, selector) == (answer.status == 200)


@given(selector=FIELD_SELECTORS)
def test_valid_field_selector_is_a_hit_with_the_same_items(same, world, selector):
    same(url(world.path("v1/pods"), fieldSelector=selector), status=200)


@given(selector=MANGLED_FIELD_SELECTORS)
def test_mangled_field_selector_is_judged_as_by_the_apiserver(same, world, selector):
    answer = same(url(world.path("v1/pods"), fieldSelector=selector), outcome=None)
    assert answer.status in (200, 400)
    well_formed = answer.status == 200 or "field label not supported" in answer.json["message"]
    assert is_valid(parse_fields, selector) == well_formed


SEGMENTS = one_of(
    *("web", "nope", "status", "finalize", "namespaces", "configmaps", "widgets", "default"),
    *(
        "",
        ".",
        "..",
        "%2F",
        "%2e%2e",
        "%25",
        "%00",
        "%0A",
        "%ff",
        "%C3%A9",
        "%20",
        "web;a",
        "%3F",
        "%5C",
        "*",
    ),
)


@given(resource=RESOURCES, kept=st.integers(3, 7), added=st.lists(SEGMENTS, max_size=3))
def test_any_path_gets_the_apiservers_answer(same, world, resource, kept, added):
    path = "/".join([*world.path(resource).split("/")[:kept], *added])
    # The selector keeps other tests' objects out of the comparison.
    same(url(path, labelSelector="example.com/team"), outcome=None)


NUMBERS = one_of("", "0", "1", "2", "00", "+1", "%2B1", "-1", "1e1", "x", "%D9%A3")
FLAGS = one_of("", "0", "1", "true", "false", "False", "no")
PARAMETERS = st.one_of(
    glued(one_of("limit=", "timeoutSeconds=", "l%69mit=", "Limit="), NUMBERS),
    glued(st.just("resourceVersion="), one_of("", "0", "00", "1", "01", "-1", "x")),
    glued(st.just("resourceVersionMatch="), one_of("", "NotOlderThan", "notolderthan")),
    glued(one_of("pretty=", "allowWatchBookmarks=", "sendInitialEvents="), FLAGS),
    glued(st.just("timeout="), one_of("", "0", "30s", "1m30s", "1.5m", "30", "s", "1d", ".5h")),
    one_of("watch=0", "watch=false", "continue=", "continue=x", "limit", "pretty", "", "=", "a=b", "%", ";"),
    one_of("labelSelector=app", "labelSelector=app+in+(web)", "labelSelector=", "labelSelector=%"),
    one_of("fieldSelector=metadata.name=web", "fieldSelector=metadata.name", "fieldSelector"),
)


@given(resource=RESOURCES, suffix=one_of("", "/web", "/nope"), query=joined("&", PARAMETERS, 4))
def test_any_query_string_gets_the_apiservers_answer(same, world, resource, suffix, query):
    same(f"{world.path(resource)}{suffix}?{query}", outcome=None)


MEDIA_TYPES = one_of(
    *("application/json", "application/yaml", "*/*", "application/*", "*", "*/json", "text/html"),
    *("Application/JSON", METADATA, METADATA_LIST, TABLE),
)
MEDIA_PARAMETERS = one_of(
    *("", "", "", ";q=0", ";q=0.5", "; q=0.9", ";q=1", ";q=2", ";q=x", ";q=-1", ";charset=utf-8"),
    *(";stream=watch", ";pretty=1", ";v=v1", ";as=Nope", ";"),
)
ACCEPTS = joined(",", glued(one_of("", " "), MEDIA_TYPES, MEDIA_PARAMETERS), least=1)


@given(resource=RESOURCES, suffix=one_of("", "/web"), accept=ACCEPTS | mangled(ACCEPTS, ',;=/* \t"q0'))
def test_any_accept_header_gets_the_apiservers_answer(sidecar, api, same, world, resource, suffix, accept):
    path, headers = world.path(resource) + suffix, {"Accept": accept}
    answer = sidecar.get(path, headers)
    if answer.headers.get_content_type() == "application/yaml":
        # A list's version moves between the two requests, and YAML is not parsed here.
        assert api.get(path, headers).headers.get_content_type() == "application/yaml"
    else:
        same(path, None, headers)
