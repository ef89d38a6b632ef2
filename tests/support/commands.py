import subprocess

from tests.support.sidecar import CACHESVC, isolated_env


def cachesvc(home, *args, **env):
    command = [*CACHESVC, *map(str, args)]
    done = subprocess.run(command, env=isolated_env(home, **env), capture_output=True, text=True, timeout=120)
    assert "Traceback" not in done.stderr, done.stderr
    return done
