"""Turning items' titles and descriptions into a few numbers."""

import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from longgame.state.pretrained_text import embed

TEXT_DIMS = 32
DEFAULT_PRETRAINED = "Xenova/all-MiniLM-L6-v2"
_MOST_TEXTS = 20_000  # from which the projection is learnt
_MOST_WORDS = 20_000
_CHARACTERS = 2000
# Chinese and Japanese are written without spaces, so each of their characters is a word.
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W_\u3040-\u30ff\u3400-\u9fff]+")

Texts = Sequence[str | None]


@dataclass(frozen=True, eq=False)
class TextEncoder:
    """TF-IDF of words, or a pretrained model's embedding, cut down by PCA.

    A text that is missing, or has no known word, gives zeros: the average.
    """

    pretrained: str | None
    words: np.ndarray  # hashes, rising
    rarity: np.ndarray
    centre: np.ndarray
    projection: np.ndarray

    @classmethod
    def of(cls, texts: Texts, pretrained: str | None = None) -> "TextEncoder":
        """Learn an encoder from a catalogue's texts.

        Args:
            texts: One for each item, or None.
            pretrained: An ONNX sentence encoder, as a name on the Hugging Face Hub or a folder.
                With None nothing is downloaded, and the words themselves are used.

        Returns:
            The encoder. Its `size` is 0 if the texts have nothing in common.
        """
        given = [text for text in texts if text and text.strip()]
        given = given[:: len(given) // _MOST_TEXTS + 1]
        words, rarity = np.empty(0, np.int64), np.empty(0, np.float32)
        if pretrained is None:
            words, counts = np.unique(_hashed(given)[1], return_counts=True)
            kept = np.sort(np.argsort(-counts, kind="stable")[:_MOST_WORDS])
            kept = kept[(counts[kept] > 1) & (counts[kept] < len(given))]
            words, rarity = words[kept], np.log(len(given) / counts[kept]).astype(np.float32)
        raw = cls(pretrained, words, rarity, np.empty(0, np.float32), np.empty((0, 0), np.float32))
        if len(given) < 2 or (pretrained is None and not len(words)):
            return raw
        return cls(pretrained, words, rarity, *_principal_axes(raw._raw(given)))

    @property
    def size(self) -> int:
        return self.projection.shape[1]

    def encode(self, texts: Texts) -> np.ndarray:
        """A vector of length about 1 for each text."""
        encoded = np.zeros((len(texts), self.size), np.float32)
        given = [(row, text) for row, text in enumerate(texts) if text and text.strip()]
        for first in range(0, len(given) if self.size else 0, _MOST_TEXTS):
            rows, part = zip(*given[first : first + _MOST_TEXTS], strict=True)
            raw = self._raw(part)
            vectors = raw @ self.projection - self.centre @ self.projection
            encoded[list(rows)] = vectors * (abs(raw).sum(axis=1) > 0)[:, None]
        return encoded

    def _raw(self, texts: Sequence[str]) -> np.ndarray | sparse.csr_array:
        if self.pretrained is not None:
            return embed(self.pretrained, [text[:_CHARACTERS] for text in texts])
        rows, hashes = _hashed(texts)
        places = np.searchsorted(self.words, hashes).clip(max=len(self.words) - 1)
        found = self.words[places] == hashes
        rows, places = rows[found], places[found]
        weights = self.rarity[places]
        weights = weights / np.sqrt(np.bincount(rows, weights**2))[rows]
        return sparse.csr_array((weights, (rows, places)), (len(texts), len(self.words)))

    def to_saved(self, prefix: str) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        arrays = {f"{prefix}.{name}": getattr(self, name) for name in _ARRAYS}
        return {"pretrained": self.pretrained}, arrays

    @classmethod
    def from_saved(
        cls, meta: Mapping[str, Any], arrays: Mapping[str, np.ndarray], prefix: str
    ) -> "TextEncoder":
        return cls(meta["pretrained"], *(arrays[f"{prefix}.{name}"] for name in _ARRAYS))


_ARRAYS = ("words", "rarity", "centre", "projection")


def _hashed(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """The row and the hash of each distinct word of each text."""
    found = [sorted(set(_WORD.findall(text[:_CHARACTERS].casefold()))) for text in texts]
    hashes = [zlib.crc32(word.encode()) for words in found for word in words]
    lengths = np.array([len(words) for words in found], np.int64)
    return np.repeat(np.arange(len(texts)), lengths), np.array(hashes, np.int64)


def _principal_axes(raw: np.ndarray | sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """The centre and the projection, by subspace iteration, which keeps sparse rows sparse."""
    centre = raw.mean(axis=0)

    def covariance_times(axes: np.ndarray) -> np.ndarray:
        return raw.T @ (raw @ axes) / raw.shape[0] - np.outer(centre, centre @ axes)

    axes = np.random.default_rng(0).standard_normal((raw.shape[1], 2 * TEXT_DIMS))
    for _ in range(4):
        axes = np.linalg.qr(covariance_times(axes))[0]
    variance, turn = np.linalg.eigh(axes.T @ covariance_times(axes))
    kept = np.flatnonzero(variance > 1e-6)[::-1][:TEXT_DIMS]
    projection = axes @ turn[:, kept] / np.sqrt(variance[kept].sum() or 1)
    return centre.astype(np.float32), np.ascontiguousarray(projection, np.float32)
