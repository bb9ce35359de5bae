"""Only a few files in `ops` ask which device a tensor is on."""

import ast
from pathlib import Path

import pytest

import pcle_torch

PACKAGE = Path(pcle_torch.__file__).parent
MAY_ASK = {
    f"ops/{n}.py" for n in ("dispatch", "devices", "batching", "precision", "cuda/launching")
}


def questions(source):
    """The lines that ask."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute):
            owner = ast.unparse(node.value)
            about_type = node.attr == "type" and "device" in owner
            if (
                about_type
                or node.attr in ("is_cuda", "is_cpu", "GPU")
                or (owner, node.attr) == ("torch", "cuda")
            ):
                yield node.lineno
        elif isinstance(node, ast.Compare):
            sides = [ast.unparse(side) for side in (node.left, *node.comparators)]
            if any("'cuda" in side or "'cpu'" in side for side in sides):
                yield node.lineno


@pytest.mark.parametrize(
    "source", ["x.device.type", "x.is_cuda", "torch.cuda.synchronize()", "d.type in ('cpu',)"]
)
def test_a_question_is_noticed(source):
    assert list(questions(source))


def test_no_other_file_asks():
    files = {file.relative_to(PACKAGE).as_posix(): file for file in PACKAGE.rglob("*.py")}
    assert set(files) > MAY_ASK
    asking = [
        f"{name}:{line}"
        for name, file in files.items()
        if name not in MAY_ASK
        for line in questions(file.read_text(encoding="utf-8"))
    ]
    assert asking == []
