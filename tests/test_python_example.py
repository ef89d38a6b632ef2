"""The docs promise that a controller needs under 25 lines beside its own logic."""

import ast
from pathlib import Path

SOURCE = (Path(__file__).parent.parent / "examples" / "python" / "greeter.py").read_text()


def test_the_machinery_is_under_25_lines():
    nodes = list(ast.walk(ast.parse(SOURCE)))
    logic = [node for node in nodes if isinstance(node, ast.FunctionDef) and node.name == "reconcile"]
    docstrings = [n for n in nodes if isinstance(n, ast.Expr) and isinstance(n.value, ast.Constant)]
    skipped = {line for node in logic + docstrings for line in range(node.lineno, node.end_lineno + 1)}

    lines = [line.strip() for number, line in enumerate(SOURCE.splitlines(), 1) if number not in skipped]
    machinery = [line for line in lines if line and not line.startswith("#")]

    assert len(machinery) < 25
    # The logic is not counted, so none of the loop may hide there.
    assert "/cachesvc/" not in ast.unparse(logic[0])
