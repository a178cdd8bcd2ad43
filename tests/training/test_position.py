"""Each field of a run's position has one owner."""

import ast
from collections import defaultdict
from dataclasses import fields

from support import ROOT

from hpc_train.training.position import Position


def test_each_field_is_written_by_one_module():
    writers = defaultdict(set)
    for path in (ROOT / "hpc_train").rglob("*.py"):
        text = path.read_text()
        sees_position = "Position" in text or "TrainingState" in text
        for node in ast.walk(ast.parse(text)) if sees_position else ():
            is_written = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
            if is_written and ast.unparse(node.value).endswith(("at", "position")):
                writers[node.attr].add(path.name)
    assert {name: len(files) for name, files in writers.items()} == {
        field.name: 1 for field in fields(Position)
    }
