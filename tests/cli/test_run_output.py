"""What `run` writes and says once its command has ended."""

import pytest

from cachesvc.cli.commands.run.report import summary_lines, write_suggestion
from cachesvc.config.errors import ConfigError

QUIET = {"hit": 0, "miss": 0, "bypass": 0, "watched": 0, "writes": 0, "queues": 0, "items": []}
QUIET |= {"clientRequests": 0, "upstreamRequests": 0, "upstreamRequestsByPurpose": {}, "unchangedWrites": 0}


def about_reads(**counts):
    reads = sum(counts.get(result, 0) for result in ("hit", "miss", "bypass"))
    return list(summary_lines(QUIET | {"clientRequests": reads} | counts))[1:]


def test_suggestion_replaces_an_empty_file_and_an_earlier_suggestion(tmp_path):
    (path := tmp_path / "c.yaml").touch()
    for config in ("resources: [pods]\n", "resources: [nodes]\n"):
        write_suggestion(path, config)
        assert path.read_text().partition("\n")[2] == config


@pytest.mark.parametrize("was_suggested", [False, True])
def test_suggestion_never_replaces_what_someone_wrote(tmp_path, was_suggested):
    path = tmp_path / "c.yaml"
    if was_suggested:
        write_suggestion(path, "resources: [pods]\n")
    with path.open("a") as file:
        file.write("maxStaleness: 1m\n")
    before = path.read_text()
    with pytest.raises(ConfigError, match="remove it, or name another file"):
        write_suggestion(path, "resources: []\n")
    assert path.read_text() == before


def test_only_a_command_with_no_queue_is_told_that_it_ignores_the_sidecar():
    assert "no request arrived" in about_reads()[0]
    assert about_reads(queues=1) == []


def test_good_hit_ratio_does_not_hide_the_reads_that_a_watch_made_live():
    ratio, watched, others = about_reads(hit=2, bypass=53, watched=50)
    assert ratio == "2 of 2 reads were hits (100.0%)"
    assert "50 more were forwarded" in watched and "plainReads: cached" in watched
    assert "forwarded: 3 such as" in others


def test_command_that_asked_for_tables_alone_is_told_to_ask_for_json():
    assert "add -o json" in about_reads(bypass=3)[0]


def test_summary_leads_with_what_the_apiserver_got_and_what_skipping_would_save():
    counts = {"clientRequests": 9, "hit": 2, "upstreamRequests": 11, "unchangedWrites": 5}
    counts["upstreamRequestsByPurpose"] = {"forward": 7, "informer": 4}
    requests, unchanged, _ = summary_lines(QUIET | counts)
    assert requests == "clients sent 9 requests, and the apiserver got 11 (7 forward, 4 informer)"
    assert unchanged.startswith("5 of them changed nothing: `unchangedWrites: skip`")
