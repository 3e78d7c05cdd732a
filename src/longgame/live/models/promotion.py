"""`promote` and `rollback`: changing what every replica serves."""

from contextlib import closing, suppress
from typing import TYPE_CHECKING

from longgame.core.errors import InputError, StorageError
from longgame.live.store import Store, registry
from longgame.live.store.frames import reading
from longgame.live.store.registry import Deployment, Entry

if TYPE_CHECKING:
    from longgame.live.models.files import Run
    from longgame.model.fitted import Fitted

_RECENT, _FEWEST_RECENT = 2_000, 10  # events, and lists
_LEAST_KNOWN = 0.2


def promote(
    run: "Run",
    store: str,
    *,
    canary: float | None = None,
    force: bool = False,
    shared: bool = False,
) -> str:
    """Have every replica of a store serve a model, now and after restarts.

    Args:
        run: A model, or the folder or URL of a run.
        store: The store's URL. It is created if there is none.
        canary: The share of users to serve it to. By default it replaces the present model.
        force: Promote it even if it knows few of the items in the store's traffic.
        shared: Leave the file where it is, at a path or URL that every replica can read. By
            default it is copied into the store.

    Returns:
        The model's version.
    """
    from longgame.live.models import files

    share = checked_share(canary)
    version = files.version_of(fitted := files.fitted_of(run))
    if not shared:
        entry = files.copied(fitted, version)
    elif isinstance(run, files.Model):
        raise InputError("A shared model needs a path or URL. Save it, and give its folder.")
    else:
        entry = files.named(fitted, version, run)
    with closing(Store(store)) as opened:
        if not force:
            require_overlap(opened, fitted, None)
        before = unpromoted(opened)
        opened.database.write(lambda each: registry.put(each, entry, share, before=before))
    return version


def rollback(store: str) -> str:
    """End the canary if there is one, and otherwise go back to the model before the present one.

    Args:
        store: The store's URL.

    Returns:
        The version that is then served.
    """
    from longgame.live.models import files

    with closing(existing(store)) as opened:
        state = deployment_of(opened)
        if not state.canary and len(state.promoted) > 1:
            files.fetch(opened, state.promoted[-2])  # or replicas could not follow
        return opened.database.write(registry.roll_back).promoted[-1]


def existing(url: str) -> Store:
    """A mistyped URL must not leave a new store behind."""
    with reading(url):
        pass
    return Store(url)


def deployment_of(store: Store) -> Deployment:
    return store.database.read(registry.deployment)


def checked_share(canary: float | None) -> float | None:
    """None is everyone."""
    if canary is not None and (isinstance(canary, bool | str) or not 0 < canary <= 1):
        raise InputError(f"--canary is a share above 0 and at most 1, such as 0.1, not {canary!r}.")
    return None if canary == 1 else canary


def unpromoted(store: Store) -> list[Entry]:
    """The run that the service was started with, if it is being served and can still be read."""
    from longgame.live.models import files

    if (state := deployment_of(store)).started and not state.promoted:
        with suppress(StorageError, InputError):
            return [files.copied(files.fetch(store, state.started), state.started)]
    return []


def require_overlap(store: Store, new: "Fitted", present: "Fitted | None") -> None:
    """Refuse a model of some other catalogue, unless the present one knows no more of this one."""
    from longgame.live.models import files

    items = store.latest_items(_RECENT)

    def known(fitted: "Fitted") -> float:
        return float((fitted.scorer.catalogue.find(items) >= 0).mean())

    if len(items) < _FEWEST_RECENT or known(new) >= _LEAST_KNOWN:
        return
    if present is None and (version := deployment_of(store).model):
        with suppress(StorageError):
            present = files.fetch(store, version)
    if present is None or known(new) < known(present) / 2:
        raise InputError(
            f"The model knows only {known(new):.0%} of the items in the store's latest traffic, "
            "so it was probably fitted on another catalogue. To serve it anyway, give --force."
        )
