"""Learning by trying: bandits, routes and episodic problems, by Thompson sampling and its kin.

Importing this package also registers Longgame's environments with Gymnasium.
"""

from longgame.explore.bandit import Choice
from longgame.explore.beliefs.base import Belief
from longgame.explore.beliefs.beta_bernoulli import BetaBernoulli
from longgame.explore.beliefs.contextual import Linear, Logistic
from longgame.explore.beliefs.correlated_edges import CorrelatedEdges
from longgame.explore.beliefs.dictionaries import Contextual
from longgame.explore.beliefs.edges import IndependentEdges
from longgame.explore.beliefs.gaussian import Gaussian
from longgame.explore.beliefs.hypotheses import Hypotheses
from longgame.explore.episodes.ensemble import EnsembleRLSVI
from longgame.explore.episodes.loop import run
from longgame.explore.episodes.lsvi import LinearLSVI, TabularLSVI
from longgame.explore.episodes.planning import value_iteration
from longgame.explore.episodes.psrl import PSRL
from longgame.explore.episodes.rlsvi import LinearRLSVI, TabularRLSVI
from longgame.explore.logged import evaluate_log, learn_log
from longgame.explore.routes.files import read_graph
from longgame.explore.routes.router import Router
from longgame.explore.routes.simulation import simulate_routes
from longgame.explore.rules import UCB, EpsilonGreedy, Greedy, Thompson
from longgame.explore.saving import load
from longgame.worlds.bridge import bridge_graph

__all__ = [
    "PSRL",
    "UCB",
    "Belief",
    "BetaBernoulli",
    "Choice",
    "Contextual",
    "CorrelatedEdges",
    "EnsembleRLSVI",
    "EpsilonGreedy",
    "Gaussian",
    "Greedy",
    "Hypotheses",
    "IndependentEdges",
    "Linear",
    "LinearLSVI",
    "LinearRLSVI",
    "Logistic",
    "Router",
    "TabularLSVI",
    "TabularRLSVI",
    "Thompson",
    "bridge_graph",
    "evaluate_log",
    "learn_log",
    "load",
    "read_graph",
    "run",
    "simulate_routes",
    "value_iteration",
]
