import codecs
import json
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from cachesvc.config.errors import ConfigError
from cachesvc.config.load import ConfigSource
from cachesvc.config.schema import Address, Config

CLEAN = """\
listen: 127.0.0.1:9000  # é
maxStaleness: never
onDemand: ["*.example.com"]
resources:
  - v1/configmaps
  - resource: v1/pods
    namespaces: [team-a, "123"]
    labelSelector: app=web
    indexes: [spec.volumes.secret.secretName]
"""


def load(content, flags=None, environ=None):
    source = ConfigSource(Path("config.yaml"), flags or {}, environ or {})
    return source.parse(content if isinstance(content, bytes) else content.encode())


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "  \n\n"),
        CLEAN.encode("utf-16"),
        codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
        CLEAN.rstrip(),
        json.dumps(yaml.safe_load(CLEAN), indent="\t"),
        CLEAN.replace(": ", ":\t").replace("\n", "\t\n"),
        f"---\n{CLEAN}---\n",
        f"{CLEAN}allowWrites:\n",
    ],
)
def test_file_as_people_save_it_means_the_same_as_a_clean_one(saved):
    assert load(saved) == load(CLEAN)


def test_users_are_uids_or_any():
    assert load("allowUsers: [7, 1000]") == load("{}", environ={"CACHESVC_ALLOW_USERS": "1000, 7"})
    assert load("allowUsers: 7").allow_users == load("{}", {"allowUsers": ["7"]}).allow_users == {7}
    assert (
        load("allowUsers: any").allow_users == load("{}", {"allowUsers": ["7", "any"]}).allow_users == "any"
    )


def test_cache_is_verified_hourly_unless_that_is_turned_off():
    assert (load("{}").verify_interval, load("verifyInterval: never").verify_interval) == (3600, float("inf"))


def test_members_do_not_count_towards_max_informers():
    merged = "maxInformers: 1\n" + entry("namespaces: [a, b]\n  allNamespaces: merge")
    assert load(merged).resources[0].namespaces == ["a", "b"]


def entry(text):
    return f"resources:\n- resource: v1/pods\n  {text}\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("allowWrite: true", "allowWrite: unknown key; did you mean allowWrites?"),
        ("allow_writes: true", "did you mean allowWrites?"),
        ("allowWrites: true\nallowWrites: false", "line 2: allowWrites: appears twice"),
        ("allowWrites: 'yes'", "allowWrites: must be true or false"),
        ("namespaces: [a]", "namespaces: belongs in an entry under resources"),
        ("allowUsers: [alice]", "allowUsers: 'alice' is not a uid; give numbers"),
        ("allowUsers: true", "'True' is not a uid"),
        ("allowUsers: [-1]", "'-1' is not a uid"),
        ("maxStaleness: 300", "maxStaleness: 300 needs a unit"),
        ("maxStaleness: 0s", "maxStaleness: must be longer than zero"),
        ("listen: 8080", "listen: 8080 is not an address; write it like 127.0.0.1:8080"),
        ("listen: 0.0.0.0:8080", "pass --allow-remote"),
        ("listen: ':8080'", "pass --allow-remote"),
        ("tlsListen: ':6443'", "tlsListen: :6443 is not loopback"),
        ("tlsListen: unix:/run/c.sock", "tlsListen: in-cluster clients cannot use a unix socket"),
        ("clientDir: /c", "clientDir: its clients need HTTPS; set tlsListen too"),
        ("tlsDir: [a]", "tlsDir: ['a'] is not a folder's path"),
        ("tlsListen: localhost:1\nclientDir: /c\ntlsDir: /c/", "tlsDir: must be outside clientDir"),
        ("tlsListen: localhost:1\nclientDir: /c\ntlsDir: /d/../c/k", "tlsDir: must be outside clientDir"),
        ("onDemand: [*.example.com]", "put a value that starts with * in quotes"),
        ("resources: v1/pods", "resources: must be a list; write resources: [v1/pods]"),
        ("resources:\n\t- v1/pods", "line 2: a tab; indent with spaces"),
        ("listen: :1\n\tresources: []", "line 2: a tab; indent with spaces"),
        ("```yaml\nresources: []\n```", "line 1: a backtick"),
        ("resources: [apps/deployments]", "resources[0].resource: 'apps/deployments' is not a resource name"),
        ("resources: [{namespaces: [a]}]", "resources[0].resource: is required"),
        ("maxInformers: 1\nresources: [pods, nodes]", "raise maxInformers"),
        (entry("namespaces: a"), "resources[0].namespaces: must be a list; write namespaces: [a]"),
        (entry("namespaces: [010]"), "namespaces[0]: must be a string, but was read as 8; put it in quotes"),
        (entry("namespaces: [no]"), "was read as False; put it in quotes"),
        (entry("namespaces: []"), "namespaces: is empty"),
        (entry("namespaces:"), "namespaces: must be a list"),
        (entry("namespaces: [Team_A]"), "'Team_A' is not a namespace name"),
        (entry("namespace: a"), "did you mean namespaces?"),
        (entry("labelSelector: {app: web}"), "labelSelector: must be one string, like app=web"),
        (entry("labelSelector: 'a in b'"), "labelSelector: in and notin need values in parentheses"),
        (entry("indexes: ['spec.volumes[*].name']"), "is not a dotted path"),
        (entry("notFound: trust\n  labelSelector: a"), "notFound: trust would hide objects"),
        (entry("metadataOnly: true\n  indexes: [spec.a]"), "only be paths under metadata"),
        ("```yaml\nresources: []\n```", "remove the Markdown fence"),
        ("listen:\xa0a:1\nresources: []", "line 1 has a no-break space"),
        ("# nothing\n", "is empty"),
        ("- v1/pods", "must be keys and values"),
        ("resources: []\n---\nresources: []", "several YAML documents"),
        ("# é".encode("latin-1"), "save it as UTF-8"),
        ("a: !!python/object/apply:os.getcwd []", "could not determine a constructor"),
    ],
)
def test_mistake_is_named_with_its_fix(content, message):
    with pytest.raises(ConfigError) as error:
        load(content)
    assert str(error.value).startswith("config.yaml: ")
    assert message in str(error.value)


def doubling(first, again):
    return "\n".join(
        [f"a0: &a0 {first}", *(f"a{n}: &a{n} {again.replace('@', f'*a{n - 1}')}" for n in range(1, 60))]
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (doubling("[x]", "[@, @]"), "expands to more than"),
        (doubling("{x: 1}", "{<<: [@, @]}"), "expands to more than"),
        ("a: &a [*a]", "expands to more than"),
        ("[" * 500_000, "nests more than"),
        ("#" * 2_000_000, "larger than 1 MiB"),
    ],
    ids=["aliases", "merges", "cycle", "nesting", "size"],
)
def test_file_built_to_expand_or_nest_without_end_is_refused(content, message):
    with pytest.raises(ConfigError, match=message):
        load(content)


PIECES = [
    "resources",
    "listen",
    "namespaces",
    "resource",
    ": ",
    "- ",
    "\n",
    "  ",
    "[",
    "]",
    "{",
    "}",
    ",",
    "? ",
]
PIECES += [
    "&a ",
    "*a",
    "<<",
    "!!set ",
    "!!int ",
    "!!bool ",
    "!!binary ",
    "!!map ",
    "2024-13-45",
    "1:2",
    "pods",
    "~",
]


@given(st.lists(st.sampled_from([piece.encode() for piece in PIECES]) | st.binary(max_size=2), max_size=15))
def test_any_file_gives_a_config_or_a_config_error(pieces):
    try:
        assert isinstance(load(b"".join(pieces)), Config)
    except ConfigError as error:
        assert str(error).startswith("config.yaml: ")


def test_flags_beat_variables_which_beat_the_file():
    environ = {
        "CACHESVC_LISTEN": "[::1]:2",
        "CACHESVC_ALLOW_WRITES": "true",
        "CACHESVC_RESOURCES": "pods, nodes",
    }
    config = load(CLEAN, {"listen": "unix:/run/c.sock"}, environ)
    assert (config.listen, config.allow_writes) == (Address(socket_path="/run/c.sock"), True)
    assert [str(each.resource) for each in config.resources] == ["pods", "nodes"]
    assert load(CLEAN, None, environ).listen == Address("::1", 2)


def test_variables_that_a_service_injects_are_ignored():
    assert load(CLEAN, None, {"CACHESVC_PORT": "tcp://10.0.0.1:80", "CACHESVC_SERVICE_HOST": "x"}) == load(
        CLEAN
    )


def test_error_names_the_flag_or_variable_that_caused_it():
    with pytest.raises(ConfigError, match=r"^CACHESVC_MAX_WATCHERS: maxWatchers: must be a whole number"):
        load(CLEAN, None, {"CACHESVC_MAX_WATCHERS": "many"})
    with pytest.raises(ConfigError, match=r"^--metrics-listen: "):
        load(CLEAN, {"metricsListen": "9090"})
