"""Three values of each method's main setting, by true gain, in a world that no figure reports."""

from longgame.experiments.resact import FULL, gains
from longgame.model.settings import FitSettings
from longgame.ranking.candidates import PAGE

SEED = 100
GRIDS = {
    "resact": ("residual_penalty", (0.1, 0.3, 1)),
    "td3+bc": ("alpha", (2.5, 25, 250)),
    "iql": ("beta", (1, 3, 10)),
    "bcq": ("perturbation", (0.05, 0.3, 1)),
    "rebrac": ("actor_penalty", (0.01, 0.001, 0.0001)),
    "td3": ("actor_learning_rate", (3e-4, 1e-3, 3e-3)),
    "ddpg": ("actor_learning_rate", (3e-4, 1e-3, 3e-3)),
}

if __name__ == "__main__":
    shared = {"steps": FULL.steps, "seed": SEED, "departure": PAGE}
    entries = {
        f"{method} {name}={value}": FitSettings.of(method, None, shared | {name: value})
        for method, (name, values) in GRIDS.items()
        for value in values
    }
    for gain in gains(entries, FULL, SEED):
        print(f"{gain.label}: {gain.true:+.0f}% (estimated {gain.estimated:+.0f}%)", flush=True)
