import asyncio

import pytest

from cachesvc.upstream.auth.rotation import RotatingCredentials
from cachesvc.upstream.client import Purpose, Upstream
from cachesvc.upstream.errors import UnreachableError
from tests.support.identities import write_kubeconfig
from tests.support.pki import Authority, as_data


@pytest.mark.parametrize(
    ("rsa_bits", "client_only", "cause"),
    [(1024, False, "key too weak.*2048 bits"), (None, True, "certificate purpose.*nsCertType")],
)
def test_certificate_that_only_go_accepts_is_refused_with_advice(tmp_path, rsa_bits, client_only, cause):
    authority = Authority(rsa_bits=rsa_bits)
    tls = authority.server("127.0.0.1", client_only=client_only).serve(tmp_path)

    async def connect():
        async with await asyncio.start_server(lambda _, to: to.close(), "127.0.0.1", 0, ssl=tls) as server:
            url = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            cluster = {"server": url, "certificate-authority-data": as_data(authority.pem)}
            upstream = Upstream(
                RotatingCredentials(str(write_kubeconfig(tmp_path / "config", cluster, {})), None, {})
            )
            try:
                await upstream.fetch(Purpose.INFORMER, "/version", "*/*")
            finally:
                await upstream.close()

    with pytest.raises(UnreachableError, match=cause):
        asyncio.run(connect())
