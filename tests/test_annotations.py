"""Python 3.12 and 3.13 evaluate annotations eagerly. The tests run on a version that does not."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def iter_evaluated_annotations(node, is_in_function=False):
    is_function = isinstance(node, ast.FunctionDef)
    is_stored = isinstance(node, ast.AnnAssign) and not is_in_function
    if is_function and node.returns:
        yield node.returns
    elif is_stored or (isinstance(node, ast.arg) and node.annotation):
        yield node.annotation
    is_in_function = is_function or (is_in_function and not isinstance(node, ast.ClassDef))
    for child in ast.iter_child_nodes(node):
        yield from iter_evaluated_annotations(child, is_in_function)


def find_forward_references(source):
    """Return the unquoted names in annotations that are bound later, or only for type checkers."""
    tree, binding_lines = ast.parse(source), {}
    for statement in tree.body:
        if isinstance(statement, ast.ClassDef):
            binding_lines[statement.name] = statement.end_lineno
        elif isinstance(statement, ast.TypeAlias):
            binding_lines[statement.name.id] = statement.end_lineno
        elif isinstance(statement, ast.If) and ast.unparse(statement.test) == "TYPE_CHECKING":
            aliases = (node for node in ast.walk(statement) if isinstance(node, ast.alias))
            binding_lines |= {alias.asname or alias.name: float("inf") for alias in aliases}
    return [
        f"{node.id} on line {node.lineno}"
        for annotation in iter_evaluated_annotations(tree)
        for node in ast.walk(annotation)
        if isinstance(node, ast.Name) and node.lineno <= binding_lines.get(node.id, 0)
    ]


@pytest.mark.parametrize(
    "source",
    [
        "def make():\n    def get(model: Model): ...\nclass Model: ...",
        "class Model:\n    def copy(self) -> list[Model]: ...",
        "if TYPE_CHECKING:\n    from a import Model\nclass Result:\n    model: Model",
    ],
)
def test_a_forward_reference_is_found(source):
    assert len(find_forward_references(source)) == 1


def test_the_source_quotes_its_forward_references():
    paths = [*ROOT.glob("gpucluster/**/*.py"), *ROOT.glob("benchmarks/**/*.py")]
    references = {path: find_forward_references(path.read_text("utf-8")) for path in paths}
    assert {str(path): names for path, names in references.items() if names} == {}
