"""Who falls in which group, as a pure function of ids, so that every process and restart agrees."""

import hashlib

_KEYS = 2**63


def key_of(*parts: object) -> int:
    digest = hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


def falls_within(share: float, *parts: object) -> bool:
    """True for a stable random `share` of all `parts`. A larger share keeps those of a smaller."""
    return share > 0 and key_of(*parts) < share * _KEYS


def is_held_out(user: str, share: float, seed: int) -> bool:
    return falls_within(share, "holdout", seed, user)


def holdout_rank(user: str, seed: int) -> float:
    """From 0 to 1. The user is held out by any share above it."""
    return key_of("holdout", seed, user) / _KEYS


def canary_seed(version: str) -> int:
    return key_of("canary", version)


def is_in_canary(user: str, version: str, share: float) -> bool:
    """The others are its holdout, so that it is judged as any experiment is."""
    return not is_held_out(user, 1 - share, canary_seed(version))
