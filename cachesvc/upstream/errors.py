"""The ways in which a request to the apiserver fails."""

from cachesvc.kube import Status

_LONGEST_RETRY_AFTER = 300.0


class UpstreamError(Exception):
    pass


class UnreachableError(UpstreamError):
    """No whole response came. Unless `maybe_sent`, the apiserver never saw the request."""

    def __init__(self, message: str, maybe_sent: bool = True) -> None:
        super().__init__(message)
        self.maybe_sent = maybe_sent


class SilenceError(UnreachableError):
    """The connection stayed open, and nothing came."""


class ApiError(UpstreamError):
    """The apiserver answered with an error, as a status code or as a watch's ERROR event."""

    def __init__(self, status: Status, retry_after: float | None = None) -> None:
        super().__init__(f"{status.message} ({status.code})")
        self.status = status
        self.retry_after = retry_after or status.retry_after


def retry_after(error: Exception) -> float:
    """The seconds for which the apiserver asks to be left alone, within reason."""
    return min(error.retry_after or 0, _LONGEST_RETRY_AFTER) if isinstance(error, ApiError) else 0
