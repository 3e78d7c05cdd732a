"""The relevance model: which item a user has next, and how they will like it."""

from longgame.state.relevance.fit import Fit, fit_relevance
from longgame.state.relevance.model import Encoded, Relevance

__all__ = ["Encoded", "Fit", "Relevance", "fit_relevance"]
