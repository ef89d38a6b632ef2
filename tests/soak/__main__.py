import argparse
import random
import shutil
import sys
import tempfile
import traceback
from pathlib import Path

from cachesvc.kube.durations import parse_duration
from tests.soak.rounds import INGREDIENTS, Soak
from tests.soak.stage import soak_cluster
from tests.support.versions import FIRST_VERSION, start_versions_at


def main():
    parser = argparse.ArgumentParser(prog="make soak ARGS=", description=sys.modules[__package__].__doc__)
    parser.add_argument("--duration", type=parse_duration, default="10m", help="default %(default)s")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="default: a random one")
    parser.add_argument("--rounds", type=int, help="run this many rounds, however long they take")
    parser.add_argument("--only", nargs="+", choices=INGREDIENTS, help="put just these in every round")
    args = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)

    folder = Path(tempfile.mkdtemp(prefix="cachesvc-soak-"))
    print(f"seed {args.seed}, logs in {folder}")
    cluster = soak_cluster(folder)
    start_versions_at(cluster, FIRST_VERSION)
    with cluster:
        soak = Soak(cluster, folder, args.seed, args.only, is_long=True)
        try:
            soak.run(args.rounds, args.duration)
        except Exception as failure:
            if not isinstance(failure, AssertionError):
                traceback.print_exc()
            print(f"\nFAILED in round {soak.round}: {failure}")
            print(f"Every step is in {folder / 'steps.log'}, beside the sidecar's log. To take them again:")
            only = f" --only {' '.join(args.only)}" if args.only else ""
            print(f'  make soak ARGS="--seed {args.seed} --rounds {soak.round or 1}{only}"')
            return 1
    shutil.rmtree(folder)
    return 0


sys.exit(main())
