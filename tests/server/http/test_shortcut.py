"""The shortcut may take a request only if the parser would have read it in the same way."""

import httptools
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cachesvc import clock
from cachesvc.server.http.exchange import Reply
from cachesvc.server.http.shortcut import Shortcut

PLAIN = b"GET /api/v1/pods?a=b HTTP/1.1\r\nHost: localhost\r\n\r\n"


class Recorder:
    def __init__(self):
        self.admitted, self.requests, self.admits = [], [], True

    def admit(self, headers, is_tls):
        self.admitted.append(headers)
        return (headers,) if self.admits else None

    def reply_at_once(self, client, path, query, arrived):
        self.requests.append((path, query, client[0]))
        return Reply(200, b"", b"")


class Parsed:
    """What the parser makes of some bytes."""

    def __init__(self, data):
        self.requests, self.begun = [], 0
        self._parser = httptools.HttpRequestParser(self)
        self._parser.feed_data(data)

    def on_message_begin(self):
        self.begun, self._url, self._headers = self.begun + 1, b"", []

    def on_url(self, url):
        self._url += url

    def on_header(self, name, value):
        self._headers.append((name.lower(), value.rstrip(b" \t")))

    def on_message_complete(self):
        assert self._parser.get_method() == b"GET" and self._parser.should_keep_alive()
        url = httptools.parse_url(self._url)
        self.requests.append((url.path.decode(), url.query or b"", self._headers))


def pieces(*choices, most):
    return st.lists(st.sampled_from(choices), max_size=most).map(b"".join)


TARGETS = pieces(b"/", b"api", b"?", b"a=b", b"%2F", b"#", b"..", b":", b" ", b"\xff", b"{", b"\r\n", most=3)
LINES = pieces(
    *(b"Host: localhost\r\n", b"Accept:  a \r\n", b"ACCEPT: b\r\n", b"Connection: keep-alive\r\n") * 4,
    *(b"Connection: close\r\n", b"Proxy-Connection: close\r\n", b"Content-Length: 3\r\n", b"Upgrade: a\r\n"),
    *(
        b"Transfer-Encoding: chunked\r\n",
        b"A : b\r\n",
        b" folded\r\n",
        b"A: b\n",
        b"\n",
        b"\r\n",
        b"A: \0\r\n",
    ),
    most=3,
)


@given(TARGETS, LINES, st.sampled_from([b"\r\n"] * 6 + [b"", b"\r", b"\r\nabc", b"\r\n" + PLAIN]))
def test_what_is_taken_is_one_whole_request_as_the_parser_reads_it(target, lines, ending):
    recorder, data = Recorder(), b"GET /" + target + b" HTTP/1.1\r\n" + lines + ending
    if Shortcut(recorder, is_tls=False).reply_to(data):
        parsed = Parsed(data)
        assert (parsed.requests, parsed.begun) == (recorder.requests, 1)
    else:
        assert not recorder.requests


@pytest.mark.parametrize(
    "data",
    [
        PLAIN[:-1],
        PLAIN * 2,
        PLAIN.replace(b"GET", b"HEAD"),
        PLAIN.replace(b"1.1", b"1.0"),
        PLAIN.replace(b"pods", b"po%64s"),
        *(
            PLAIN.replace(b"Host", line + b"\r\nHost")
            for line in (b"Content-Length: 1", b"Connection: close", b"Expect: 100-continue", b"A B: c")
        ),
    ],
)
def test_unusual_request_is_left_alone(data):
    shortcut = Shortcut(Recorder(), is_tls=False)
    assert shortcut.reply_to(PLAIN)
    assert shortcut.reply_to(data) is None


def test_headers_are_judged_again_each_second(monkeypatch):
    recorder, start = Recorder(), clock.now()
    shortcut = Shortcut(recorder, is_tls=False)
    monkeypatch.setattr(clock, "now", lambda: start)
    assert shortcut.reply_to(PLAIN) and shortcut.reply_to(PLAIN.replace(b"pods", b"nodes"))
    assert len(recorder.admitted) == 1
    recorder.admits = False
    monkeypatch.setattr(clock, "now", lambda: start + 1.01)
    assert shortcut.reply_to(PLAIN) is None
