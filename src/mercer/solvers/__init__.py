"""Solvers, for `solver=`. With "auto", one is chosen from the data."""

from mercer.solvers.base import Solver
from mercer.solvers.dense import Dense
from mercer.solvers.state_space import StateSpace
from mercer.solvers.vecchia import LowRank, Vecchia
from mercer.solvers.weight_space import SparsePrecision, WeightSpace

__all__ = ["Dense", "LowRank", "Solver", "SparsePrecision", "StateSpace", "Vecchia", "WeightSpace"]
