from hypothesis import given
from hypothesis import strategies as st

from cachesvc.server.http.backpressure import WriteBatch

BODIES = [b"a", b"bc", b"d" * 300_000]


def as_chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


class Transport:
    def __init__(self):
        self.written, self.closing = [], False

    def writelines(self, pieces):
        self.written += pieces

    def is_closing(self):
        return self.closing


@given(st.lists(st.tuples(st.integers(0, 2), st.sampled_from(BODIES), st.booleans()), max_size=12))
def test_each_transport_gets_its_own_bytes_in_order(writes):
    batch, transports, expected = WriteBatch(), [Transport() for _ in range(3)], [[], [], []]
    for place, body, is_chunk in writes:
        batch.add_shared(transports[place], body, as_chunk if is_chunk else bytes)
        expected[place].append(f"{len(body):x}\r\n".encode() + body + b"\r\n" if is_chunk else body)
    batch.send()
    assert [each.written for each in transports] == expected


def test_a_crowd_shares_one_copy_of_a_chunk_and_the_departed_get_none():
    batch, transports = WriteBatch(), [Transport() for _ in range(100)]
    for each in transports:
        batch.add_shared(each, BODIES[1], as_chunk)
    departed = transports.pop(50)
    departed.closing = True
    batch.send()
    assert len({id(each.written[0]) for each in transports}) == 1
    assert departed.written == []


def test_writes_do_not_pile_up_even_if_they_share_a_chunk():
    batch, transport, chunk = WriteBatch(), Transport(), bytes(100_000)
    for _ in range(100):
        batch.add_shared(transport, chunk, as_chunk)
    assert len(transport.written) > 90
