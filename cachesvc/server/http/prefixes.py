"""What may stand before an apiserver's path, for clients that take a server's URL but no header."""

CLAIMED = b"/cachesvc/claimed/"
LIVE = b"/cachesvc/live"
# What CLAIMED stands in for.
CLAIM_HEADER = b"cachesvc-claim"

_LIVE_ROOT = LIVE + b"/"


def split_claim(raw_path: bytes) -> tuple[bytes, bytes]:
    """The claim's id and the rest, for a path that starts with CLAIMED."""
    claim_id, _, rest = raw_path.removeprefix(CLAIMED).partition(b"/")
    return claim_id, b"/" + rest


def without_live(raw_path: bytes) -> bytes:
    is_live = raw_path == LIVE or raw_path.startswith(_LIVE_ROOT)
    return (raw_path.removeprefix(LIVE) or b"/") if is_live else raw_path


def without_any(raw_path: bytes) -> bytes:
    return without_live(split_claim(raw_path)[1] if raw_path.startswith(CLAIMED) else raw_path)
