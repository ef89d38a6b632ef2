"""Turns the bytes of one response into its status, headers and body. No I/O."""

import re

import httptools

# client-go takes 10 MiB of headers, however they are divided. The apiserver sends a header for each warning.
_LONGEST_HEAD = 10 << 20
_MOST_HEADERS = 1 << 16
_HEAD_END = re.compile(rb"\n\r?\n")
_INTERIM = re.compile(rb"HTTP/1\.\d +1(?!01)")


class BadResponseError(Exception):
    """Its message never quotes the response, which may hold a Secret."""


class ResponseParser:
    def __init__(self, method: str, may_upgrade: bool) -> None:
        self.status = 0  # Until the final response's head is whole.
        self.headers: list[tuple[bytes, bytes]] = []  # Names are in lower case.
        # The size of what has come of the body and has not been taken.
        self.buffered = 0
        self.has_begun = self.is_whole = self.keeps_alive = False
        self._chunks: list[bytes] = []
        self._method = method
        self._may_upgrade = may_upgrade
        self._bytes_since_body = 0
        # A head is kept until it is whole, since one that llhttp refuses gets a second reading.
        self._head = bytearray()
        self._llhttp: httptools.HttpResponseParser | None = None

    def feed(self, data: bytes) -> None:
        """Raises BadResponseError."""
        self.has_begun = True
        self._bytes_since_body += len(data)
        if self.status == 101:
            self.on_body(data)
        elif self.status:
            self._parse(data)
        else:
            self._feed_head(data)
        if self._bytes_since_body > _LONGEST_HEAD:
            raise BadResponseError(f"its headers are longer than {_LONGEST_HEAD >> 20} MiB")

    def _feed_head(self, data: bytes) -> None:
        head, searched = self._head, max(len(self._head) - 2, 0)
        head += data
        while (end := _HEAD_END.search(head, searched)) and _INTERIM.match(head):
            del head[: end.end()]
            searched = 0
        if not b"HTTP/1.".startswith(head[:7]):
            raise BadResponseError("it has no status line")
        if end:
            try:
                self._parse_anew(head)
            except BadResponseError:
                if self.status or len(self.headers) >= _MOST_HEADERS:
                    raise
                self._parse_anew(_respelt(bytes(head[: end.start()])) + head[end.end() :])
            self._head = bytearray()

    def _parse_anew(self, response: bytes | bytearray) -> None:
        self.headers.clear()
        self._llhttp = httptools.HttpResponseParser(self)
        # Go's client takes both.
        self._llhttp.set_dangerous_leniencies(
            lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True
        )
        self._parse(response)

    def _parse(self, data: bytes | bytearray) -> None:
        assert self._llhttp
        try:
            self._llhttp.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            if rest := data[upgrade.args[0] :]:
                self.on_body(bytes(rest))
        except httptools.HttpParserError as error:
            self.keeps_alive = False
            if not self.is_whole:
                ours = error.__context__
                raise ours if isinstance(ours, BadResponseError) else BadResponseError(error) from None

    def feed_eof(self) -> None:
        """Only a body that states no end of its own may end with its connection."""
        coding = b",".join(value for name, value in self.headers if name == b"transfer-encoding")
        states_end = b"chunked" in coding.lower() if coding else self.header("Content-Length")
        self.is_whole = self.status == 101 or (self.status > 0 and not states_end)

    def header(self, name: str) -> str:
        wanted = name.lower().encode()
        for each, value in self.headers:
            if each == wanted:
                return value.strip().decode(errors="replace")
        return ""

    def take(self) -> bytes:
        chunks, self._chunks, self.buffered = self._chunks, [], 0
        return b"".join(chunks)

    def stop_parsing(self) -> None:
        """llhttp refers back to this object, which would otherwise wait for the garbage collector."""
        self._llhttp = None

    # llhttp calls the rest.

    def on_message_begin(self) -> None:
        if self.status:
            raise BadResponseError("a second response followed")

    def on_header(self, name: bytes, value: bytes) -> None:
        if self.status:  # A trailer.
            return
        if len(self.headers) >= _MOST_HEADERS:
            raise BadResponseError(f"it has more than {_MOST_HEADERS} headers")
        self.headers.append((name.lower(), value))

    def on_headers_complete(self) -> None:
        assert self._llhttp
        status = self._llhttp.get_status_code()
        if status < 200 and not (status == 101 and self._may_upgrade and self._llhttp.should_upgrade()):
            raise BadResponseError(f"its status, {status}, was not asked for")
        self.status = status
        self.is_whole = status != 101 and self._method in ("HEAD", "CONNECT")
        # An upgrade that was refused may still have been handed to another server.
        self.keeps_alive = self._method == "CONNECT" or (
            self._llhttp.should_keep_alive() and not self._may_upgrade
        )

    def on_body(self, chunk: bytes) -> None:
        if self.is_whole:
            raise BadResponseError("it has a body where none belongs")
        self._bytes_since_body = 0
        self._chunks.append(chunk)
        self.buffered += len(chunk)

    def on_message_complete(self) -> None:
        self.is_whole = self.status >= 200


def _respelt(head: bytes) -> bytes:
    """For what Go's client takes and llhttp does not."""
    status, *lines = re.split(rb"\r?\n", re.sub(rb"\r?\n[ \t]+", b" ", head.removesuffix(b"\r")))
    kept, lengths, is_chunked = [b" ".join(status.split(None, 1))], {}, False
    for line in lines:
        name, _, value = line.lower().partition(b":")
        is_chunked = is_chunked or (name, value.strip()) == (b"transfer-encoding", b"chunked")
        if name == b"content-length":
            lengths[value.strip()] = line
        elif b" " not in name:
            kept.append(line)
    return b"\r\n".join([*kept, *([] if is_chunked else lengths.values()), b"\r\n"])
