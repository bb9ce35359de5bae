"""Uploaded recordings: received within a limit, examined one at a time, and then removed."""

import asyncio
import errno
import logging
import secrets
import shutil
import tempfile
import threading
import time
import traceback
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from fastapi import HTTPException

from pcle_torch.advice import plainly
from pcle_torch.atlas.playback import write_playback
from pcle_torch.errors import InputError
from pcle_torch.io.scratch import Scratch
from pcle_torch.pipeline.graph import Run
from pcle_torch.pipeline.views.descriptor_store import DescriptorStore
from pcle_torch.pipeline.views.view import TooSmallError
from pcle_torch.progress import listening
from pcle_torch.web.site import Edition
from pcle_torch.web.subjects import Subject

log = logging.getLogger(__name__)

MOST_WAITING = 4
PATIENCE = 30.0  # seconds in which an upload must bring LEAST_BYTES, or lose its place
LEAST_BYTES = 64_000
MOST_KEPT = 16
KEPT_SECONDS = 3600


class _StoppedError(Exception):
    pass


class GivenScale(NamedTuple):
    pixel_size_um: float | None = None
    field_um: float | None = None


@dataclass
class Upload:
    name: str
    folder: Path
    key: str = field(default_factory=lambda: secrets.token_hex(16))
    doing: str = "Waiting for an earlier upload"
    share: float | None = None
    """Of what it is doing, if that is known."""
    subject: Subject | None = None
    error: str | None = None
    ended: float | None = None
    """When it was examined or, after that, last asked for."""

    @property
    def file(self) -> Path:
        """Its name is ours, so that no reader is chosen by the user's."""
        return self.folder / "recording"


class Uploads:
    def __init__(self, limit_mb: float) -> None:
        self.limit_mb = limit_mb
        self._all: dict[str, Upload] = {}
        self._scratch = Scratch()
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._worker = ThreadPoolExecutor(1)
        threading.Thread(target=self._expire, daemon=True).start()

    def get(self, key: str) -> Upload | None:
        upload = self._all.get(key)
        if upload and upload.ended is not None:
            upload.ended = time.monotonic()
        return upload

    async def receive(self, name: str, length: int | None, body: AsyncIterator[bytes]) -> Upload:
        self._check_size(length or 0)
        try:
            upload = self._admit(name)
            try:
                await self._store(body, upload.file)
            except BaseException:
                upload.ended = time.monotonic()
                self.forget(upload)
                raise
        except TimeoutError:
            raise HTTPException(408, "The upload stalled, and was given up. Try again.") from None
        except OSError as error:
            raise HTTPException(507, _unwritable(error)) from None
        return upload

    def _admit(self, name: str) -> Upload:
        with self._lock:
            if sum(upload.ended is None for upload in self._all.values()) >= MOST_WAITING:
                raise HTTPException(429, "Other uploads are still being examined. Try again soon.")
            upload = Upload(name, Path(tempfile.mkdtemp("", "pcle-upload-", self._scratch.path)))
            self._all[upload.key] = upload
        return upload

    async def _store(self, body: AsyncIterator[bytes], path: Path) -> None:
        mark = 0
        with path.open("wb") as file:
            async with asyncio.timeout(PATIENCE) as limit:
                async for chunk in body:
                    self._check_size(file.tell() + len(chunk))
                    file.write(chunk)
                    if file.tell() - mark >= LEAST_BYTES:
                        mark = file.tell()
                        limit.reschedule(asyncio.get_running_loop().time() + PATIENCE)

    def examine(self, upload: Upload, edition: Edition, scale: GivenScale) -> None:
        self._worker.submit(self._examine, upload, edition, scale)

    def rescale(self, upload: Upload, scale: GivenScale) -> None:
        """Answer it again from its mosaics, in its turn. If that fails, it keeps its answer."""
        if upload.subject is None:
            raise HTTPException(409, "This upload has no answer whose scale could be changed.")
        try:
            upload.subject = self._worker.submit(_rescaled, upload.subject, scale).result()
        except (InputError, OSError) as cause:
            raise InputError(_told(cause, upload)) from None

    def forget(self, upload: Upload) -> None:
        """One that is being examined stops at its next step, and is removed then."""
        with self._lock:
            self._all.pop(upload.key, None)
        if upload.ended is not None:
            shutil.rmtree(upload.folder, ignore_errors=True)

    def close(self) -> None:
        self._closed.set()
        self._worker.shutdown(cancel_futures=True)
        self._all.clear()
        self._scratch.remove()

    def _check_size(self, size: int) -> None:
        if size > self.limit_mb * 1e6:
            raise HTTPException(413, f"The file is over the limit of {self.limit_mb:g} MB.")

    def _examine(self, upload: Upload, edition: Edition, scale: GivenScale) -> None:
        def report(description: str, done: int, total: int | None) -> None:
            if self._closed.is_set() or upload.key not in self._all:
                raise _StoppedError
            if description == upload.file.name:
                upload.share = min(done / total, 1) if total else None

        subject = error = None
        try:
            report("", 0, None)  # it may have been cancelled while it waited
            with listening(report):
                subject = _subject(upload, edition, scale)
        except _StoppedError:
            error = "It was cancelled."
        except (InputError, OSError) as cause:
            error = _told(cause, upload)
        except Exception:  # the command's log prints only a record's message
            log.error("An upload could not be examined.\n%s", traceback.format_exc().rstrip())
            error = f"{upload.name} could not be examined. The app's log has the cause."
        for leftover in upload.folder.iterdir() if subject is None else [upload.file]:
            shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()
        upload.subject, upload.error, upload.ended = subject, error, time.monotonic()
        if upload.key not in self._all:
            self.forget(upload)
        self._forget_old()

    def _forget_old(self) -> None:
        with self._lock:
            ended = [(u.ended, u) for u in reversed(self._all.values()) if u.ended is not None]
        for place, (when, upload) in enumerate(ended):
            if place >= MOST_KEPT or time.monotonic() - when > KEPT_SECONDS:
                self.forget(upload)

    def _expire(self) -> None:
        while not self._closed.wait(60):
            self._forget_old()


def _unwritable(error: OSError) -> str:
    log.error("An upload could not be stored in %s: %s", tempfile.gettempdir(), error)
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return "The disk of this app's computer is full. Free some space, and try again."
    return f"The app could not store the upload ({error.strerror}). Its log names the folder."


def _told(cause: InputError | OSError, upload: Upload) -> str:
    """For the person who chose the file."""
    if isinstance(cause, OSError):
        return _unwritable(cause)
    if isinstance(cause, TooSmallError):
        remedy = "Check its scale, or choose a larger picture"
        return f"{upload.name} shows too little tissue to compare. {remedy}."
    return plainly(str(cause)).replace(str(upload.file), upload.name)


def _rescaled(subject: Subject, scale: GivenScale) -> Subject:
    corpus = subject.run.corpus.at_scale(*scale)
    other = replace(subject, run=Run(DescriptorStore(corpus), subject.edition.atlas.states))
    other.result  # noqa: B018  # computed now, so that a failure replaces nothing
    return other


def _subject(upload: Upload, edition: Edition, scale: GivenScale) -> Subject:
    upload.doing = "Building the mosaics"
    run = edition.atlas.examine(
        [upload.file], scale.pixel_size_um, field_um=scale.field_um, scratch=upload.folder
    )
    videos = []
    for source in run.corpus.sources[0]:
        if source.summary.frames > 1:
            upload.doing, upload.share = "Preparing the video", None
            videos.append(upload.folder / "masked.mp4")
            write_playback(source, videos[-1])
    upload.doing, upload.share = "Searching the atlas", None
    subject = Subject(edition, upload.name, run, None, tuple(videos))
    subject.result  # noqa: B018  # computed now, while progress is shown
    return subject
