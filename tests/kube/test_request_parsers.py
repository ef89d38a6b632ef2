import pytest
from hypothesis import given
from hypothesis import strategies as st

from cachesvc.kube.durations import parse_duration
from cachesvc.kube.negotiation import Form, parse_accept
from cachesvc.kube.paths import opens_tunnel, parse_path
from cachesvc.kube.query import parse_query, without_params
from cachesvc.kube.request import Freshness, parse_cache_control
from cachesvc.kube.resources import ResourceName, parse_resource_name


def spliced(*pieces):
    """Bytes made of the grammar's own pieces, with a little noise."""
    return st.lists(st.sampled_from([p.encode() for p in pieces]) | st.binary(max_size=2), max_size=12).map(
        b"".join
    )


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        (b"", Freshness()),
        (b"No-Cache", Freshness(live=True)),
        (b"max-age=5, only-if-cached", Freshness(only_if_cached=True, max_age=5)),
        (b'max-age="5"', Freshness(max_age=5)),
        (b"max-age=50,,max-age=5", Freshness(max_age=5)),
        (b"max-age=" + b"9" * 5000, Freshness(max_age=2**31)),
        (b'no-store, extension="a, no-cache"', Freshness()),
        *(
            (bad, Freshness(live=True))
            for bad in (b"max-age", b"max-age=-1", b"max-age=1.5", b"max-age = 5", b'a="')
        ),
    ],
)
def test_cache_control_follows_rfc_9111_and_errs_towards_fresh(header, expected):
    assert parse_cache_control(header) == expected


@given(spliced("max-age", "=", "5", ",", '"', "\\", " ", "only-if-cached", "²"))
def test_nothing_after_no_cache_undoes_it(rest):
    assert parse_cache_control(b"no-cache," + rest).live


@given(
    spliced("application/json", "*/*", "application/yaml", ",", ";", "q=", "0", "nan", "as=Table", "=", "*")
)
def test_any_accept_that_the_cache_serves_can_also_be_forwarded_as_json(header):
    accept = parse_accept(header)
    assert accept.readable is not None or accept[1:4] == (None, None, None)


def test_asking_to_drop_managed_fields_changes_neither_the_form_nor_the_forwarded_accept():
    drop = b"; drop=metadata.managedFields"
    for header in (
        b"application/json%s,*/*%s",
        b"application/json; as=PartialObjectMetadata%s; g=meta.k8s.io; v=v1,*/*%s",
    ):
        assert parse_accept(header % (drop, drop)) == parse_accept(header % (b"", b""))
    assert parse_accept(b"application/json;drop=metadata.managedFields.time").for_get is None


def test_protobuf_is_passed_over_and_left_out_of_the_forwarded_accept():
    accept = parse_accept(b"application/vnd.kubernetes.protobuf, */*")
    assert (accept.for_get, accept.readable) == (Form.FULL, b"*/*")


@given(
    spliced(
        "watch",
        "limit",
        "labelSelector",
        "fieldSelector",
        "resourceVersion",
        "=",
        "&",
        "%",
        "1",
        ";",
        "timeout",
    )
)
def test_dropping_a_parameter_leaves_the_others(raw):
    others = {name: value for name, value in parse_query(raw).params.items() if name != "limit"}
    assert parse_query(without_params(raw, {"limit"})).params == others


@given(
    st.lists(
        st.sampled_from(["api", "v1", "apis", "watch", "namespaces", "x", "", ".", "..", "%2f"]), max_size=9
    )
)
def test_a_path_that_is_not_odd_names_its_parts_literally(segments):
    path = "/" + "/".join(segments)
    target = parse_path(path)
    opens_tunnel(path)
    if target and not target.odd:
        assert {*target.resource, target.namespace, target.name, target.subresource} <= {*segments, ""}
        assert not {".", ".."} & set(segments)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("v1/configmaps", ("configmaps", "", "v1")),
        ("apps/v1/deployments", ("deployments", "apps", "v1")),
        ("deployments.apps", ("deployments", "apps", None)),
        ("deployments.v1.apps", ("deployments", "apps", "v1")),
        ("widgets.v1beta1.example.com", ("widgets", "example.com", "v1beta1")),
        ("Deployment", ("Deployment", None, None)),
    ],
)
def test_resource_spellings(text, expected):
    assert parse_resource_name(text) == ResourceName(*expected)


@pytest.mark.parametrize("text", ["", "apps/deployments", "/v1/pods/", "a b", "v1/../x", "*"])
def test_malformed_resource_name_shows_good_ones(text):
    with pytest.raises(ValueError, match="write it like v1/pods"):
        parse_resource_name(text)


def test_durations_are_spelt_as_in_go():
    assert [parse_duration(text) for text in ("0", "90s", "1h30m", "1.5s", "250ms")] == [
        0,
        90,
        5400,
        1.5,
        0.25,
    ]
    for text in ("", "5", "-1s", "1d", "s", "1s 2s", "999999999h"):
        with pytest.raises(ValueError, match="not a duration"):
            parse_duration(text)


def test_durations_as_programs_print_them():
    assert parse_duration("29.999999523162842s") == 29.999999523162842
    assert parse_duration("2µs") == 2e-6
