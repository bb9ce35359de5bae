"""What the app says to someone who has no terminal."""

import ast
import re
from pathlib import Path

import numpy as np
import pytest

import pcle_torch
from pcle_torch.advice import Advice, plainly
from tests.cohorts import texture
from tests.web.test_search import examined, png

CODE = re.compile(
    r"`|--[a-z]|\w=\w|[a-z]_[a-z]|\b(sift|mosaic|data|deep)\.[a-z]|pip install|Input "
)
READERS = ("io/recordings/*.py", "io/image*.py", "io/tiff*.py", "mosaic/**/*.py")
READERS += tuple(f"pipeline/corpus/{name}.py" for name in ("reading", "fields", "pixel_sizes"))


def test_each_advice_has_a_plain_form():
    for advice in Advice:
        assert CODE.search(f"{advice}")
        assert not CODE.search(plainly(f"A cause. {advice}"))


def test_what_reads_an_upload_names_code_only_through_an_advice():
    package, sentences = Path(pcle_torch.__file__).parent, []
    for file in (file for pattern in READERS for file in package.glob(pattern)):
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        texts = (x.value for x in nodes if isinstance(x, ast.Constant) and x not in docstrings)
        sentences += [x for x in texts if isinstance(x, str) and x.count(" ") > 3]
    assert len(sentences) > 50
    assert [text for text in sentences if CODE.search(text)] == []


def test_a_file_that_cannot_be_used_is_explained_plainly(stored_atlas, client_of):
    client = client_of(stored_atlas)
    for pixels, cause in ((texture(1.0, 0, 20), "too little"), (np.zeros((99, 99), "u1"), "blank")):
        error = examined(client, png(pixels), "a.png")["error"]
        assert error.startswith("a.png") and cause in error
        assert not CODE.search(error)


@pytest.mark.parametrize("typed", ["-1", "0", "nan", "wide", "1,000"])
@pytest.mark.parametrize("unit", ["pixel_size_um", "field_um"])
def test_a_scale_that_cannot_be_meant_is_refused_plainly(stored_atlas, client_of, unit, typed):
    answer = client_of(stored_atlas).post("/uploads", params={unit: typed}, content=b"x")
    assert answer.status_code == 400
    assert not CODE.search(answer.json()["error"])
