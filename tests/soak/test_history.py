import os

import pytest

from tests.soak.history.run import History

SEED = int(os.environ.get("CACHESVC_HISTORY_SEED", "1"))
FAULTS = int(os.environ.get("CACHESVC_HISTORY_FAULTS", "12"))


@pytest.mark.timeout(180 + 5 * FAULTS)
def test_no_merged_list_lacks_a_member_or_an_own_write_or_understates_its_age(cluster, tmp_path):
    print(f"Every step is in {tmp_path / 'history.log'}, beside the sidecars' logs.")
    counts = History(cluster, tmp_path, SEED).run(FAULTS)
    print(counts)
    for name in ("memberships checked", "own writes checked", "ages checked", "merged resumes"):
        assert counts[name] > 0, name
