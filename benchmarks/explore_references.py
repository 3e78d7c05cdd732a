"""The reference figures of `longgame reproduce`, from plain NumPy that uses nothing of Longgame's.

    python benchmarks/explore_references.py

Each array has a first axis of independent runs. The table gives one run's sd too, from which the
error to expect of any number of runs follows.
"""

import itertools

import numpy as np
from recorded import record

SIDE, JOURNEYS = 11, 500  # the bridge of 20 stages is a square grid of nodes


def bernoulli(rng, thompson, runs=8000):
    rates, shapes, every = np.array([0.7, 0.8, 0.9]), np.ones((2, runs, 3)), np.arange(runs)
    regret = np.zeros(runs)
    for _ in range(1000):
        tie_breaks = 1e-9 * rng.random((runs, 3))
        arm = (rng.beta(*shapes) if thompson else shapes[0] / shapes.sum(0) + tie_breaks).argmax(1)
        shapes[(rng.random(runs) > rates[arm]).astype(int), every, arm] += 1
        regret += 0.9 - rates[arm]
    return regret


def shortest(times):
    """The flat numbers of a best path's edges, given `times[run, is up, ups, downs]`."""
    runs = len(times)
    left = np.full((SIDE + 1, SIDE + 1, runs), np.inf)
    left[SIDE - 1, SIDE - 1], goes_up = 0, np.zeros((SIDE, SIDE, runs), int)
    for ups, downs in list(np.ndindex(SIDE, SIDE))[-2::-1]:
        down = times[:, 0, ups, downs] + left[ups, downs + 1]
        up = times[:, 1, ups, downs] + left[ups + 1, downs]
        left[ups, downs], goes_up[ups, downs] = np.minimum(down, up), up < down
    ups, downs, path = np.zeros(runs, int), np.zeros(runs, int), []
    for _ in range(2 * SIDE - 2):
        up = goes_up[ups, downs, np.arange(runs)]
        path.append((up * SIDE + ups) * SIDE + downs)
        ups, downs = ups + up, downs + 1 - up
    return np.transpose(path)


def bridge(rng, runs, correlated=False, joint=False, epsilon=None):
    """Thompson sampling or, given `epsilon`, ε-greedy, whose ties are settled once a run.

    The joint belief keeps a square root of its covariance.
    """
    size, every = 2 * SIDE * SIDE, np.arange(runs)[:, None]
    is_up, ups, downs = np.unravel_index(np.arange(size), (2, SIDE, SIDE))
    half = (ups + is_up > downs).astype(int)
    truth, mean = rng.normal(-0.5, 1, (runs, size)), np.full((runs, size), -0.5)
    variance, root = np.ones((runs, size)), np.tile(np.eye(size), (runs * joint, 1, 1))
    best = np.exp(truth[every, shortest(np.exp(truth).reshape(runs, 2, SIDE, SIDE))]).sum(1)
    regret, tie_breaks = np.zeros(runs), 1e-9 * rng.random((runs, size))
    for _ in range(JOURNEYS):
        z = rng.standard_normal((runs, size))
        draw = mean + (np.matvec(root, z) if joint else np.sqrt(variance) * z)
        if epsilon is not None:
            draw = np.where(rng.random((runs, 1)) < epsilon, z, mean + variance / 2 + tie_breaks)
        path = shortest(np.exp(draw).reshape(runs, 2, SIDE, SIDE))
        regret += np.exp(truth[every, path]).sum(1) - best
        noise = rng.standard_normal(path.shape)
        if correlated:
            day, halves = rng.standard_normal((runs, 1)), rng.standard_normal((runs, 2))
            noise = (noise + day + halves[every, half[path]]) / np.sqrt(3)
        surprise = truth[every, path] + noise - mean[every, path]
        if not joint:
            variance[every, path] /= 1 + variance[every, path]
            mean[every, path] += variance[every, path] * surprise
            continue
        # Andrews' square-root form of the Kalman update.
        same = half[path][:, :, None] == half[path][:, None]
        covariance, rows = (np.eye(path.shape[1]) + same + 1) / 3, root[every, path]
        total = np.linalg.cholesky(rows @ rows.mT + covariance)
        gain = root @ (np.linalg.inv(total) @ rows).mT
        mean += np.matvec(gain, np.matvec(np.linalg.inv(total), surprise))
        root -= gain @ (np.linalg.inv(total + np.linalg.cholesky(covariance)) @ rows)
    return regret


def deep_sea(rng, size, runs=10, noise_sd=0.1, prior_sd=10):
    """Tabular RLSVI's episodes until its average regret is at most 0.5. Action 1 goes right."""
    visits, every = np.zeros((size, runs, size, 2)), np.arange(runs)
    ridge, afters = (
        (noise_sd / prior_sd) ** 2,
        (np.arange(size)[:, None] + [-1, 1]).clip(0, size - 1),
    )
    rewards = np.tile([0, -0.01 / size], (size, 1))
    rewards[-1, 1] += 1
    excess, times = np.zeros(runs), np.zeros(runs)
    for episode in itertools.count(1):
        spread = noise_sd / np.sqrt(visits + ridge)
        plan, values = spread * rng.standard_normal(visits.shape), np.zeros((runs, size))
        for row in reversed(range(size)):
            plan[row] += visits[row] / (visits[row] + ridge) * (rewards + values[:, afters])
            values = plan[row].max(axis=2)
        column, excess = np.zeros(runs, int), excess + 0.99 - 0.5
        for row in range(size):
            action = plan[row, every, column].argmax(axis=1)
            visits[row, every, column, action] += 1
            excess -= rewards[column, action]
            column = afters[column, action]
        times[(times == 0) & (excess <= 0)] = episode
        if times.all():
            return times


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    results = {
        ("bernoulli", "Thompson"): bernoulli(rng, True),
        ("bernoulli", "greedy"): bernoulli(rng, False),
        ("bridge", "Thompson"): bridge(rng, 1200),
        ("bridge", "greedy"): bridge(rng, 200, epsilon=0),
        **{
            ("bridge", f"ε-greedy, ε = {e}"): bridge(rng, 200, epsilon=e) for e in (0.01, 0.05, 0.1)
        },
        ("bridge-correlated", "Thompson, joint belief"): bridge(rng, 80, True, joint=True),
        ("bridge-correlated", "Thompson, assuming independence"): bridge(rng, 2000, True),
        ("bridge-correlated", "greedy"): bridge(rng, 200, True, epsilon=0),
        **{("deep-sea", f"tabular RLSVI, N = {n}"): deep_sea(rng, n) for n in (10, 20, 30, 50)},
    }
    rows = [
        {
            "experiment": f"`{experiment}`",
            "learner": learner,
            "reference": f"{runs.mean():.4g} ± {float(f'{runs.std() / len(runs) ** 0.5:.2g}'):g}",
            "sd of one run": f"{runs.std():.3g}",
        }
        for (experiment, learner), runs in results.items()
    ]
    record("explore_references", "references", rows)
