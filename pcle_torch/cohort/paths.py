"""Finds the files that a table names, whichever system the table was written on."""

import os
from pathlib import Path, PureWindowsPath

from pcle_torch.cohort.cells import CellError, trim
from pcle_torch.cohort.problems import TableError, listed

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")


def plain_path(text: str) -> str:
    """With forward slashes, and without the quotes of Windows' "Copy as path"."""
    return text.strip('"').replace("\\", "/").removeprefix("./")


class Locator:
    """Resolves paths against a folder. A file that is not there keeps the path as written."""

    def __init__(self, folder: Path, relocate: bool = False) -> None:
        self.folder = folder
        self.relocate = relocate
        """Whether files on a Windows drive or share are looked for under `folder`."""
        self._listings: dict[Path, dict[str, list[str]]] = {}

    def find(self, text: str) -> Path:
        """An absolute path, with accents and letter case as the file system has them."""
        written = plain_path(text)
        if not written:
            raise CellError("names no file", "Write a path")
        if any(ord(letter) < 32 for letter in written):
            raise CellError("holds a line break or a control character", "Write one path a cell")
        try:
            os.fsencode(written)
        except UnicodeEncodeError:
            raise CellError("cannot be spelled in this locale", "Set PYTHONUTF8=1") from None
        if os.name != "nt" and PureWindowsPath(written).drive and not os.path.exists(written):  # noqa: PTH110
            return self._relocated(PureWindowsPath(written))
        path = self.folder / written
        if written.startswith("~/"):
            path = Path(written).expanduser()
        found = self._existing(path) or path
        # A link keeps its own name, whose suffix says how to read it.
        return Path(os.path.realpath(found.parent), found.name)

    def entries(self, folder: Path, name: str) -> list[str]:
        """The names in `folder` that equal `name` but for letter case and the form of accents."""
        if folder not in self._listings:
            listing = self._listings[folder] = {}
            try:
                names = sorted(entry.name for entry in folder.iterdir())
            except OSError:
                names = []
            for entry in names:
                listing.setdefault(trim(entry).casefold(), []).append(entry)
        return self._listings[folder].get(trim(name).casefold(), [])

    def _existing(self, path: Path) -> Path | None:
        found = Path(path.anchor)
        for part in path.parts[1:]:
            # Unlike Path.exists, this does not raise on a name that is too long.
            if os.path.exists(found / part):  # noqa: PTH110
                found /= part
                continue
            names = self.entries(found, part)
            names = [name for name in names if trim(name) == part] or names
            if len(names) > 1:
                raise CellError(f"could be any of {listed(names)}", "Write the name exactly")
            if not names:
                return None
            found /= names[0]
        return found

    def _relocated(self, path: PureWindowsPath) -> Path:
        if not self.relocate:
            remedy = "Make it relative to the table, or set data.images to the files' folder"
            raise CellError("is on a Windows drive", remedy)
        for start in range(1, len(path.parts)):
            if found := self._existing(self.folder.joinpath(*path.parts[start:])):
                return found
        return self.folder / path.name


def table_in(folder: Path, stem: str) -> Path | None:
    """The one table called `stem` in a folder, if there is one."""
    locator = Locator(folder)
    names = [name for suffix in TABLE_SUFFIXES for name in locator.entries(folder, stem + suffix)]
    if len(names) > 1:
        key = "data.ratings" if stem == "ratings" else "data.cohort"
        remedy = f"Remove all but one, or give the table's own path as {key}"
        raise TableError(folder, None, f"it holds more than one table: {listed(names)}", remedy)
    return folder / names[0] if names else None


def setting_path(key: str, value: str, table: Path) -> Path:
    """The path in a `data.*` key, which may start from the table or from the working directory."""
    path = os.path.expanduser(value)  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    places = {os.path.realpath(start / path) for start in (table.parent, Path.cwd())}
    found = sorted(filter(os.path.exists, places))
    if not found:
        cause = f"{key}={value} does not exist"
        raise TableError(table, None, cause, "Give a path from here or from the table's folder")
    if len(found) > 1:
        raise TableError(table, None, f"{key} could be {' or '.join(found)}", "Give the full path")
    return Path(found[0])
