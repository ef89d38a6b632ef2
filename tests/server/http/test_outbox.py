from hypothesis import given
from hypothesis import strategies as st

from cachesvc.server.http.outbox import Outbox

BODIES = [b"a", b"bc", b"d" * 300_000]


class Transport:
    def __init__(self):
        self.written, self.closing = [], False
        self.write = self.written.append

    def is_closing(self):
        return self.closing


@given(st.lists(st.tuples(st.integers(0, 2), st.sampled_from(BODIES), st.booleans()), max_size=12))
def test_each_transport_gets_its_own_bytes_in_order(writes):
    outbox, transports, expected = Outbox(), [Transport() for _ in range(3)], [[], [], []]
    for place, body, is_chunk in writes:
        (outbox.add_chunk if is_chunk else outbox.add)(transports[place], body)
        expected[place].append(f"{len(body):x}\r\n".encode() + body + b"\r\n" if is_chunk else body)
    outbox.send()
    assert [each.written for each in transports] == expected


def test_a_crowd_shares_one_copy_of_a_chunk_and_the_departed_get_none():
    outbox, transports = Outbox(), [Transport() for _ in range(100)]
    for each in transports:
        outbox.add_chunk(each, BODIES[1])
    departed = transports.pop(50)
    departed.closing = True
    outbox.send()
    assert len({id(each.written[0]) for each in transports}) == 1
    assert departed.written == []


def test_writes_do_not_pile_up_even_if_they_share_a_chunk():
    outbox, transport, chunk = Outbox(), Transport(), bytes(100_000)
    for _ in range(100):
        outbox.add_chunk(transport, chunk)
    assert len(transport.written) > 90
