import hashlib
import shutil
from pathlib import Path

from cachesvc.incluster.certificate import load_or_issue
from cachesvc.incluster.client_folder import ClientFolder
from cachesvc.upstream.auth.rotation import RotatingCredentials
from tests.support.identities import write_kubeconfig

STORED = Path(__file__).with_name("stored")
SERVER = "https://127.0.0.1:1"


def record_of(client_folder):
    """This name is part of the format."""
    whose = hashlib.sha256(f"{client_folder}\0{SERVER}".encode()).hexdigest()
    return f"cachesvc-tokens-{whose[:16]}.json"


def test_folder_of_an_earlier_version_opens_with_its_ca_and_its_tokens(tmp_path):
    private, client = (
        shutil.copytree(STORED / "throwaway-tls", tmp_path / "tls"),
        tmp_path.resolve() / "client",
    )
    (private / record_of("/tmp/cachesvc-fixture/client")).rename(private / record_of(client))
    tokens = (STORED / "throwaway-tokens").read_text().split()
    kubeconfig = write_kubeconfig(tmp_path / "config", {"server": SERVER}, {})

    for _ in ("upgrade", "restart"):
        credentials = RotatingCredentials(str(kubeconfig), None, {})
        ClientFolder(client, private, load_or_issue(private, "127.0.0.1").authority, credentials, True)
        assert (client / "ca.crt").read_text() == (STORED / "ca.crt").read_text()
        assert (client / "token").read_text() == tokens[-1]
        owned = [credentials.is_own(f"Bearer {token}".encode()) for token in (*tokens, "made-up")]
        assert owned == [True, True, True, False]
