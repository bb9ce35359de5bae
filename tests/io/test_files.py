import errno
import logging
from pathlib import Path

import pytest

from pcle_torch.cli.logs import recording
from pcle_torch.io.files import code_digest, replacing, write_text

FULL = Path("/dev/full")
needs_a_full_disk = pytest.mark.skipif(not FULL.exists(), reason="no device that is always full")


@needs_a_full_disk
def test_a_failed_write_names_its_file_and_keeps_the_old_one(tmp_path):
    write_text(path := tmp_path / "metrics.json", "old")
    with pytest.raises(OSError, match="metrics") as error, replacing(path) as scratch:
        scratch.symlink_to(FULL)
        scratch.write_text("new")
    assert (error.value.errno, error.value.filename) == (errno.ENOSPC, str(path))
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_an_error_names_the_file_and_not_its_draft(tmp_path):
    (tmp_path / "taken").mkdir()
    with pytest.raises(IsADirectoryError) as error:
        write_text(tmp_path / "taken", "")
    assert "taken" in str(error.value) and ".part" not in str(error.value)
    with pytest.raises(FileNotFoundError, match="source"), replacing(tmp_path / "copy"):
        (tmp_path / "source").read_bytes()


@needs_a_full_disk
def test_a_log_that_cannot_be_written_is_named_once(caplog, capsys):
    log = logging.getLogger("pcle_torch")
    with recording(FULL, []):
        log.addHandler(caplog.handler)
        log.warning("one")
        log.warning("two")
    assert caplog.text.count(f"{FULL} cannot be written") == 1 and not capsys.readouterr().err


def test_the_codes_digest_follows_its_source_and_not_its_place(tmp_path):
    for name, text in (("a", "x = 1"), ("b", "x = 1"), ("c", "x = 2")):
        write_text(tmp_path / name / "models" / "svm.py", text)
    assert code_digest(tmp_path / "a") == code_digest(tmp_path / "b") != code_digest(tmp_path / "c")
