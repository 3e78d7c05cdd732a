"""Shortlisting a very large catalogue with Faiss: a few clusters of items are searched."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from longgame.ranking.scoring import best_columns

_RECALL = 0.99
_MOST_SEARCHED = 1 / 8  # of the clusters; beyond it, exact search is as quick


@dataclass(frozen=True, eq=False)
class ItemIndex:
    clusters: Any
    unit: np.ndarray

    @classmethod
    def of(cls, keys: np.ndarray, queries: np.ndarray, k: int) -> "ItemIndex | None":
        """Searches as few clusters as find the best `k` for these queries. None if too many."""
        import faiss
        from faiss.contrib.ivf_tools import add_preassigned

        # In these units, a key's distance from its centre is about the error in its score.
        unit = np.sqrt((queries**2).mean(axis=0)) + 1e-9
        points = np.ascontiguousarray(keys.T * unit)
        count, dims = int(np.sqrt(len(points))), points.shape[1]
        means = faiss.Kmeans(dims, count, niter=8, seed=0, max_points_per_centroid=100)
        means.train(points)
        centres = faiss.IndexFlatIP(dims)
        centres.add(means.centroids)
        clusters = faiss.IndexIVFFlat(centres, dims, count, faiss.METRIC_INNER_PRODUCT)
        add_preassigned(clusters, points, means.assign(points)[1])

        index, wanted = cls(clusters, unit), min(k, len(points))
        parts = np.array_split(queries, -(-len(queries) // 32))
        exact = np.vstack([best_columns(part @ keys, wanted) for part in parts])
        while clusters.nprobe <= _MOST_SEARCHED * count:
            found = index.shortlist(queries, wanted)
            if (exact[:, :, None] == found[:, None]).any(axis=2).mean() >= _RECALL:
                return index
            clusters.nprobe = clusters.nprobe * 3 // 2 + 1
        return None

    def shortlist(self, queries: np.ndarray, count: int) -> np.ndarray:
        """Positions of about the best `count` items for each query, padded with −1."""
        return self.clusters.search(queries / self.unit, count)[1]
