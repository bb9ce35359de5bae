"""The app's JavaScript modules as one script, for a page that is a single file."""

import re
from importlib.resources import files

IMPORT = re.compile(r'^import .* from "\./(.+)";\n', re.MULTILINE)


def inlined(entry: str) -> str:
    """A module of `static/` after all that it imports. Their top-level names must differ."""
    texts: dict[str, str] = {}

    def add(name: str) -> None:
        text = (files("pcle_torch.report") / "static" / name).read_text(encoding="utf-8")
        for needed in IMPORT.findall(text):
            add(needed)
        texts.setdefault(name, re.sub(r"(?m)^export ", "", IMPORT.sub("", text)))

    add(entry)
    return "\n".join(texts.values())
