"""Bayesian regression with weights that all items share, and a few more for each item.

    y = w·x + θ_item·u + noise,   w and each θ Gaussian around 0

Given w the items are independent, so they are eliminated one by one (a Schur complement) and the
posterior is exact at a cost linear in their number. It keeps sums only, so an observation can be
taken back or revised. A target may be several columns, which are mixed when solving.
"""

import numpy as np
from scipy import sparse


class ItemRegression:
    def __init__(self, shared_sd: np.ndarray, own: int, noise_sd: float, columns: int = 1) -> None:
        """Precisions are kept in units of one observation's."""
        self.noise_sd, self.shared = noise_sd, len(shared_sd)
        width = self.shared + columns
        self._reduced = np.zeros((self.shared, width))  # [precision | sums], items eliminated
        self._reduced[:, : self.shared] = np.diag((noise_sd / shared_sd) ** 2)
        self._precision = np.empty((0, own, own))
        self._gain = np.empty((0, own, width))  # an item's precision, inverted, × Σ u [x | y]
        self._root = np.empty((0, own, own), np.float32)  # root @ root.T is θ's covariance given w
        self.solve(np.ones(columns))

    def __len__(self) -> int:
        return len(self._precision)

    def add_items(self, prior_sd: np.ndarray) -> None:
        """One row an item."""
        diagonal = np.eye(prior_sd.shape[1]) * prior_sd[:, None]
        precision = np.eye(prior_sd.shape[1]) * (self.noise_sd / prior_sd[:, None]) ** 2
        self._precision = np.concatenate([self._precision, precision])
        self._root = np.concatenate([self._root, diagonal], dtype=np.float32)
        self._gain = np.concatenate([self._gain, np.zeros((len(prior_sd), *self._gain.shape[1:]))])

    def observe(
        self, x: np.ndarray, u: np.ndarray, item: np.ndarray, weight: np.ndarray, y: np.ndarray
    ) -> None:
        """Weight 1 adds a row; −1 with −y takes it back; 0 with a change in y revises it."""
        if not len(item):
            return
        x, u = x.astype(np.float64), u.astype(np.float64)
        rows = np.hstack([weight[:, None] * x, y])
        items, group = np.unique(item, return_inverse=True)
        cells = group, np.arange(len(item))
        by_item = [sparse.csr_array((column, cells), (len(items), len(item))) for column in u.T]

        precision, gain = self._precision[items], self._gain[items]
        cross = precision @ gain
        self._reduced += x.T @ rows + self._explained(cross, gain)
        cross += np.stack([sums @ rows for sums in by_item], axis=1)
        precision += np.stack([sums @ (weight[:, None] * u) for sums in by_item], axis=1)
        covariance = np.linalg.inv(precision)
        self._precision[items], self._gain[items] = precision, covariance @ cross
        self._root[items] = self.noise_sd * np.linalg.cholesky(covariance)
        self._reduced -= self._explained(cross, self._gain[items])

    def solve(self, mix: np.ndarray) -> None:
        """Bring predictions up to date, for the target `y @ mix`."""
        covariance = np.linalg.inv(self._reduced[:, : self.shared])
        self._mix, self.mean = mix, covariance @ self._reduced[:, self.shared :] @ mix
        self._shared_root = self.noise_sd * np.linalg.cholesky((covariance + covariance.T) / 2)

    def item_means(self, items: np.ndarray) -> np.ndarray:
        return self._gain[items] @ np.append(-self.mean, self._mix)

    def item_sds(self, items: np.ndarray) -> np.ndarray:
        return np.linalg.norm(self._root[items], axis=-1)

    def predict(
        self,
        x: np.ndarray,
        u: np.ndarray,
        items: np.ndarray,
        shared_noise: np.ndarray,
        own_noise: np.ndarray,
    ) -> np.ndarray:
        """Each request's values of some items. Standard normal noise gives a posterior draw.

        Shapes: x (n, m, shared), u (n, own), items (n, m), noises (n, shared) and (n, m, own).
        """
        w = self.mean + shared_noise @ self._shared_root.T
        signed = np.hstack([-w, np.broadcast_to(self._mix, (len(w), len(self._mix)))])
        gain = self._gain[items].reshape(len(w), -1, signed.shape[1])
        own = (gain @ signed[:, :, None]).reshape(own_noise.shape)
        if (drawn := own_noise.any(axis=(1, 2))).any():
            own[drawn] += np.einsum("nmij,nmj->nmi", self._root[items[drawn]], own_noise[drawn])
        return (x @ w[:, :, None].astype(x.dtype) + own @ u[:, :, None])[..., 0]

    def _explained(self, cross: np.ndarray, gain: np.ndarray) -> np.ndarray:
        width = gain.shape[-1]
        return cross.reshape(-1, width)[:, : self.shared].T @ gain.reshape(-1, width)
