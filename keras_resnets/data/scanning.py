"""The one pass over the images that a run needs before it can split them. Its findings are kept between runs."""

import hashlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

import numpy as np
from filelock import FileLock

from keras_resnets._backend.workers import Workers
from keras_resnets._support import caches
from keras_resnets.data.splits import Split
from keras_resnets.errors import Failure
from keras_resnets.images import identity
from keras_resnets.images.pixels import Pixels
from keras_resnets.images.reading import SCAN_SIZE, Record, Source, attempts_at, decode, fetch, measure

SCAN = np.dtype(
    [
        ("path", "<u8"),  # a hash of the file's path, or 0 for an image in memory
        ("stamp", "<u8"),  # a hash of its size and times, from before it was read
        ("digest", "<u8"),
        ("signature", "u1", identity.SIGNATURE_BYTES),
        ("shape", "<u4", 3),  # as it was decoded, or zeros if it could not be
        ("jpeg_size", "<u2", 2),  # the full height and width of a plain JPEG, or zeros
        ("is_blank", "<u4"),
    ]
)
_CACHE = "scans-1"  # another way to scan needs another name

Keep = Callable[[str, int, Pixels], None]
"""Is offered each image that is decoded, with its split's name and its digest, to spare a second decoding."""


def scan(
    splits: Mapping[str, Split], keep: Keep | None, workers: Workers
) -> tuple[dict[str, np.ndarray], list[Failure]]:
    """A row of `SCAN` for each image, and why some could not be read. Only new and changed files are read."""
    scans, failures = {}, []
    workers.check_same([(name, len(split)) for name, split in splits.items()], "numbers of images")
    for name, split in splits.items():
        if split.scans is not None:
            scans[name] = split.scans
            continue
        with _cached(split.images, waits=workers.size == 1) as rows:
            read = partial(_read, split.images, rows, keep and partial(keep, name))
            if workers.size > 1:
                _share(split.images, rows, read, workers)
            failures += read(~is_read(rows))
        scans[name] = rows
    return scans, failures


def _share(sources: Sequence[Source], rows: np.ndarray, read: Callable[[np.ndarray], object], workers: Workers) -> None:
    """Each worker reads its share of the files, and gets the others' rows. They know the files by name and size."""
    files = [place[0] for source in sources if (place := _place(source))]
    sizes = {file: os.path.getsize(file) for file in filter(os.path.exists, set(files))}  # noqa: PTH202
    workers.check_same([(os.path.basename(file), sizes.get(file)) for file in files], "files")  # noqa: PTH119
    is_own = (rows["path"] != 0) & (np.arange(len(rows)) % workers.size == workers.number)
    read(is_own & ~is_read(rows))
    own = np.zeros_like(rows)
    own[is_own] = rows[is_own]
    merged = workers.add(own.view(np.int32)).view(SCAN)
    is_new = is_read(merged) & ~is_read(rows)
    for field in set(SCAN.names or ()) - {"path", "stamp"}:
        rows[field][is_new] = merged[field][is_new]


def is_read(rows: np.ndarray) -> np.ndarray:
    return rows["shape"][:, 0] > 0


def _read(
    sources: Sequence[Source], rows: np.ndarray, keep: Callable[[int, Pixels], None] | None, chosen: np.ndarray
) -> list[Failure]:
    """Fill in the rows of a mask."""

    def examine(number: int) -> None:
        content = fetch(sources[number])
        pixels, stored = decode(content, at_least=SCAN_SIZE)
        digest, thumbnail = identity.digest(stored), identity.thumbnail(pixels)
        may_be_jpeg = isinstance(content, bytes) or (isinstance(content, Path) and content.suffix[:3].lower() == ".jp")
        header = measure(content) if may_be_jpeg else None
        jpeg_size = header[:2] if header and header.is_plain_jpeg else (0, 0)
        found = digest, identity.signature(thumbnail), pixels.shape, jpeg_size, identity.is_blank(thumbnail)
        if keep:
            keep(digest, pixels)
        rows[number] = (rows["path"][number], rows["stamp"][number], *found)

    results = attempts_at(examine, sources, np.flatnonzero(chosen).tolist(), "Reading images")
    return [result for result in results if isinstance(result, Failure)]


@contextmanager
def _cached(sources: Sequence[Source], waits: bool) -> Iterator[np.ndarray]:
    """The rows as far as an earlier scan knows them. What is filled in meanwhile is saved, also after an error.

    If it `waits` for another process that is scanning the same folder, it finds the work done.
    """
    rows = np.zeros(len(sources), SCAN)
    places = [_place(source) for source in sources]
    files = list(dict.fromkeys(place[0] for place in places if place))
    if not files:
        yield rows
        return
    stamps = dict(zip(files, map(stamp_of, files), strict=True))
    rows["path"] = np.fromiter((hash_of(*place) if place else 0 for place in places), np.uint64)
    rows["stamp"] = np.fromiter((stamps[place[0]] if place else 0 for place in places), np.uint64)
    folder = os.path.commonpath([min(files), max(files)]) if min(files)[0] == max(files)[0] else ""  # on one drive
    path = caches.home() / _CACHE / f"{hash_of(folder):016x}.npz"
    lock = FileLock(path.with_suffix(".lock"))
    with ExitStack() as stack:
        with suppress(OSError):  # a cluster's nodes may have no home to write to
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(lock if waits else nullcontext())
        earlier = caches.read(path).get("rows", rows[:0])
        _recall(rows, earlier)
        known = is_read(rows).sum()
        try:
            yield rows
        finally:
            if is_read(rows).sum() > known:
                fresh = rows[is_read(rows) & (rows["stamp"] != 0)]
                with suppress(OSError), lock:
                    caches.write(
                        path, {"rows": np.concatenate([earlier[~np.isin(earlier["path"], fresh["path"])], fresh])}
                    )


def _recall(rows: np.ndarray, earlier: np.ndarray) -> None:
    if len(earlier):
        earlier = earlier[np.argsort(earlier["path"])]
        found = earlier[np.searchsorted(earlier["path"], rows["path"]) % len(earlier)]
        is_same = (found["path"] == rows["path"]) & (found["stamp"] == rows["stamp"])
        rows[is_same] = found[is_same]


def _place(source: Source) -> tuple[str, int] | None:
    """The file that holds an image, and its number there."""
    if isinstance(source, Record) and hasattr(source.store, "file_of"):
        return str(source.store.file_of(source.number)), source.number
    return (os.path.abspath(source), 0) if isinstance(source, Path) else None  # noqa: PTH100


def stamp_of(path: str | Path) -> int:
    """It changes with a file, also if a tool then sets the time of the last change back."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:  # reading will say why
        return 0
    return hash_of(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


def hash_of(*values: object) -> int:
    return int.from_bytes(hashlib.blake2b(ascii(values).encode(), digest_size=8).digest())
