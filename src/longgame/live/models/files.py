"""Models to entries of the registry and back. A file is checked whole before anyone serves it."""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import fsspec

from longgame.core.archive import checksum
from longgame.core.errors import InputError, LonggameError, StorageError
from longgame.live.store import Store, registry
from longgame.live.store.registry import Entry
from longgame.model.fitted import Fitted
from longgame.model.model import Model, load
from longgame.model.run_folder import MODEL
from longgame.model.saving import read_model, to_archive, write_model
from longgame.ranking.format1 import Format1Scorer

Run = Model | str | Path
_METRICS = {"length": "session_length", "feedback": "feedback_per_user"}
_LARGEST_FILE = 900_000_000  # bytes; both databases stop at about a gigabyte


def fitted_of(run: Run) -> Fitted:
    if isinstance(run, str) and "://" in run:
        with _on_disk(_file_of(run)) as file:
            return _read(file, run)
    model = load(run) if isinstance(run, str | Path) else run
    if not isinstance(model, Model):
        raise InputError(f"{run} is not a recommender. Give a run that `fit` made.")
    return model._fitted


def version_of(fitted: Fitted) -> str:
    """Names a model by its contents."""
    scorer = fitted.scorer
    if isinstance(scorer, Format1Scorer):  # as the release that saved it named it
        arrays = scorer.policy.to_saved("policy")[1] | {"keys": scorer.catalogue.keys}
        facts = f"{fitted.split.end} {scorer.departure} {scorer.repeats.allowed}"
        return checksum(facts, arrays)[:12]
    saved = to_archive(fitted)
    return checksum(json.dumps(saved.meta["scorer"], sort_keys=True), saved.arrays)[:12]


def copied(fitted: Fitted, version: str) -> Entry:
    """An entry that holds the model's file."""
    with tempfile.TemporaryDirectory() as folder:
        write_model(fitted, Path(folder))
        if (file := Path(folder) / MODEL).stat().st_size > _LARGEST_FILE:
            raise InputError(
                "The model is too large to keep in the store. Put it where every replica can read "
                "it, and run: longgame promote RUN --shared"
            )
        return Entry(version, _digest(file), None, file.read_bytes(), _details(fitted))


def named(fitted: Fitted, version: str, run: str | Path) -> Entry:
    """An entry that says where the model's file is."""
    with _on_disk(place := _file_of(run)) as file:
        return Entry(version, _digest(file), place, None, _details(fitted))


def fetch(store: Store, version: str) -> Fitted:
    entry = store.database.read(lambda connection: registry.entry(connection, version))
    if entry is None or not (entry.contents or entry.path):
        raise StorageError(f"The store no longer has the model {version}. Promote its run again.")
    source = store.label if entry.contents else entry.path or ""
    with _on_disk(source, entry.contents or None) as file:
        place = f"The model {version} at {source}"
        if _digest(file) != entry.checksum:
            raise StorageError(f"{place} is damaged, or has been replaced. Promote its run again.")
        return _read(file, place)


def _details(fitted: Fitted) -> dict[str, Any]:
    """What is asked of a model without loading it."""
    weights = fitted.rule.weights
    main = "return" if weights.get("return", 0) > 0 else max(weights, key=weights.__getitem__)
    metric = "returns_per_user" if main in ("return", "custom") else _METRICS.get(main, main)
    return {
        "metric": metric,
        "usual_gap": fitted.histories.usual_gap,
        "session_gap": fitted.histories.session_gap,
        "end": fitted.histories.end - round(fitted.rule.churn_horizon),  # of the settled sessions
        "position": fitted.report.get("refit", {}).get("position", 0),
    }


def _file_of(run: str | Path) -> str:
    place = str(run) if "://" in str(run) else str(Path(run).expanduser().resolve())
    return place if place.endswith(MODEL) else f"{place.rstrip('/')}/{MODEL}"


@contextmanager
def _on_disk(place: str, contents: bytes | None = None) -> Iterator[Path]:
    """A model's file on this machine. It may be far larger than memory, so it is streamed."""
    try:
        if contents is None and "://" not in place:
            yield Path(place)
            return
        # A large model stays mapped from its file, which not every system can then delete.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            with (file := Path(folder) / MODEL).open("wb") as copy:
                if contents is None:
                    _download(place, copy)
                else:
                    copy.write(contents)
            yield file
    except OSError as error:
        why = "it is missing" if isinstance(error, FileNotFoundError) else error
        raise StorageError(f"Cannot read the model at {place}: {why}.") from error


def _download(url: str, copy: BinaryIO) -> None:
    try:
        with fsspec.open(url, "rb") as opened:
            shutil.copyfileobj(opened, copy)
    except Exception as error:  # each file system has errors of its own
        raise StorageError(f"Cannot read the model at {url}: {error}") from error


def _read(file: Path, place: str) -> Fitted:
    try:
        return read_model(file.parent)
    except LonggameError as error:
        raise StorageError(str(error).replace(str(file), place)) from error


def _digest(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()
