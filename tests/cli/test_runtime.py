import subprocess
import sys

from tests.support.pki import Authority
from tests.support.sidecar import isolated_env

REPORTING_SIDECAR = """
import gc
from cachesvc.cli import main
from cachesvc.cli.commands import serve

async def report(*_):
    print(gc.isenabled(), gc.get_freeze_count() > 0, flush=True)
    return 0

serve._serve = report
main.main()
"""


def test_garbage_is_collected_once_the_imports_are_frozen(tmp_path):
    (tmp_path / "token").write_text("token")
    (tmp_path / "ca.crt").write_text(Authority().pem)
    pod = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": "1"}
    env = isolated_env(tmp_path, CACHESVC_SERVICE_ACCOUNT_DIR=str(tmp_path), **pod)
    command = [sys.executable, "-c", REPORTING_SIDECAR, "serve", "--listen=127.0.0.1:0"]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
    assert done.stdout == "True True\n", done.stderr


def test_commands_that_only_ask_a_sidecar_import_nothing_slow():
    modules = [
        f"cachesvc.cli.commands.{name}" for name in ("wait", "status", "explain", "verify", "suggest", "run")
    ]
    script = f"import sys, cachesvc.cli.main, {', '.join(modules)}; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert not {"pydantic", "asyncio", "importlib.metadata"} & set(done.stdout.split())
