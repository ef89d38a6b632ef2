"""Requests that ask who the caller is, or what it may do. They are POSTs, but store nothing."""

_SELF_REVIEWS = frozenset(
    {
        b"/apis/authentication.k8s.io/v1/selfsubjectreviews",
        b"/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
        b"/apis/authorization.k8s.io/v1/selfsubjectrulesreviews",
    }
)


def is_self_review(method: str, raw_path: bytes) -> bool:
    """Only as spelt here: a server on the way might read any other spelling as another path."""
    return method == "POST" and raw_path in _SELF_REVIEWS
