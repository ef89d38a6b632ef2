import asyncio
import itertools
import json

from cachesvc import clock
from cachesvc.bodies import Body
from cachesvc.server.admin.application import listed


class Item(Body):
    its_number: int


def test_other_work_runs_between_the_items_of_a_long_list(monkeypatch):
    order = []

    def items():
        for number in range(2):
            asyncio.get_running_loop().call_soon(order.append, "other work")
            order.append(number)
            yield Item(its_number=number)

    # Each item takes a second.
    monkeypatch.setattr(clock, "now", itertools.count().__next__)
    response = asyncio.run(listed(items(), total=2))
    assert order == [0, "other work", 1, "other work"]
    assert json.loads(response.body) == {"items": [{"itsNumber": 0}, {"itsNumber": 1}], "total": 2}
