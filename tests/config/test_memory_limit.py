import pytest

from cachesvc.config import memory_limit
from cachesvc.config.memory_limit import cgroup_limit, parse_memory_limit
from cachesvc.config.schema import Config

V2, V1 = "sys/fs/cgroup", "sys/fs/cgroup/memory"


@pytest.mark.parametrize(
    ("text", "size"), [("200Mi", 200 << 20), ("1.5Gi", 3 << 29), ("200M", 200_000_000), (1 << 30, 1 << 30)]
)
def test_quantity_is_read_as_kubernetes_reads_it(text, size):
    assert parse_memory_limit(text) == size


@pytest.mark.parametrize("text", ["200MB", "200m", "-1Gi", "", "Auto", True, None, 1.5])
def test_other_text_is_refused_with_an_example(text):
    with pytest.raises(ValueError, match="like 200Mi"):
        parse_memory_limit(text)


def test_limit_below_the_process_itself_is_refused():
    with pytest.raises(ValueError, match="at least 100Mi"):
        parse_memory_limit("64Mi")


@pytest.mark.parametrize(("limit", "size"), [(1000 << 20, 900 << 20), (110 << 20, None), (None, None)])
def test_default_is_nine_tenths_of_the_containers_limit_where_a_budget_fits(monkeypatch, limit, size):
    monkeypatch.setattr(memory_limit, "cgroup_limit", lambda _: limit)
    assert Config().max_memory == Config(maxMemory="auto").max_memory == size
    assert Config(maxMemory="never").max_memory is None


@pytest.mark.parametrize(
    ("cgroup", "files", "limit"),
    [
        ("0::/", {f"{V2}/memory.max": "500\n"}, 500),
        ("0::/", {f"{V2}/memory.max": "max\n"}, None),
        ("0::/pod/app", {f"{V2}/pod/app/memory.max": "900", f"{V2}/pod/memory.max": "700"}, 700),
        ("3:cpu:/x\n2:memory:/pod/app", {f"{V1}/memory.limit_in_bytes": "600"}, 600),
        ("2:memory:/", {f"{V1}/memory.limit_in_bytes": "9223372036854771712"}, None),
        ("", {}, None),
    ],
)
def test_lowest_limit_of_the_cgroup_and_its_parents_counts(tmp_path, cgroup, files, limit):
    for name, text in (files | {"proc/self/cgroup": cgroup}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cgroup_limit(tmp_path) == limit
