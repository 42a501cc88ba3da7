"""Learn a noise that varies with the input, together with the kernel."""

from dataclasses import replace

import numpy as np

from mercer.inference.doubts import doubt_convergence
from mercer.inference.errors import standard_errors
from mercer.inference.learning import Learner
from mercer.inputs import Array, Schema
from mercer.kernels import Kernel, Learn, Sum
from mercer.kernels.leaf import Leaf
from mercer.kernels.levels import variances_by_level
from mercer.kernels.spatial.coregional import output_columns
from mercer.kernels.spatial.globe import globe_columns
from mercer.kernels.spatial.noise import VaryingNoise
from mercer.models.gp.fitting import Fitting, Parameters
from mercer.models.observations import Merged, Observations
from mercer.models.problem import Problem
from mercer.solvers.sites import JITTERS, distinct_rows, with_jitter


def learn_with_noise(problem: Problem, rows: Observations, kernel: Kernel | None, noise: VaryingNoise) -> Parameters:
    """While they are learned, the noise is one more term of the kernel, and each reading is a site of its own."""
    if rows.y.shape[1] > 1:
        raise ValueError("VaryingNoise takes one target. Fit each by itself, or stack them and use Coregional().")
    schema, kernel = problem.schema, kernel or _default_kernel(problem)
    noise = noise.on_globe(globe_columns(kernel, schema), schema)
    apart = Merged(_told_apart(rows), 0.0)
    sites = replace(problem, merged=apart).sites()[1]
    variance = float(np.mean(sites.targets**2)) or 1e-20 * (float(np.mean(rows.y**2)) or 1.0)

    def learned(jitter: float) -> Parameters:
        learner = Learner(
            replace(sites, jitter=jitter), apart.scatter(), schema, variance, 0.0, problem.solver, problem.seed
        )
        coordinates, errors = learner.coordinates(kernel + noise), {}
        both = coordinates.at(np.zeros(coordinates.size))[0]
        if coordinates.size and sites.targets.any():
            found = learner.learn(kernel + noise)
            doubt_convergence(found.converged)
            both, errors = found.point.kernel, standard_errors(coordinates, found.point.theta, found.curvature)
        *parts, fitted = vars(both)["parts"]
        return Parameters(Sum(*parts) if parts[1:] else parts[0], 0.0, jitter, np.ones(1), [], errors, fitted)

    # Outputs may be in units of their own, and the jitter must be small for the least of them.
    texts = (np.unique(sites.X[:, at], return_inverse=True)[1] for at in noise.bound_to(schema, sites.X).coded)
    least = min((variances_by_level(sites.targets[:, 0], at, at.max() + 1).min() for at in texts), default=variance)
    return with_jitter(learned, [share * min(least, variance) for share in JITTERS])


def noise_by_output(kernel: Kernel | None, schema: Schema, rows: Observations) -> VaryingNoise | None:
    """What a noise that is left out means in cokriging."""
    outputs = output_columns(kernel, schema)
    if len(outputs) != 1 or rows.y.shape[1] > 1:
        return None
    return VaryingNoise(columns=schema.label(outputs[0]) if schema.names else outputs[0])


def varying_variances(found: Parameters, schema: Schema, X: Array) -> Array:
    """What a varying noise adds at these points, if there is one."""
    noise = found.varying_noise
    return noise.bound_to(schema, X).variances(X) if noise else np.zeros(len(X))


def _default_kernel(problem: Problem) -> Kernel:
    """The one that is chosen under a constant noise, as a start."""

    def started(leaf: Leaf) -> Leaf:
        starts = {name: Learn(getattr(leaf, name)) for name in leaf.parameters() if name != "nu"}
        return leaf.from_params(leaf.get_params() | starts)

    return Fitting(problem, None, None).run()[0].kernel.map_leaves(started)


def _told_apart(rows: Observations) -> Observations:
    """With the two more columns that the noise needs. Rows that only copy each other are one, with their weight."""
    used = rows.weights > 0
    table = np.column_stack([rows.X, rows.y, rows.noise])[used]
    first, places = distinct_rows(table)
    table, shares = table[first], 1 / np.bincount(places, rows.weights[used])
    X = np.column_stack([table[:, :-2], np.arange(len(table)), shares])
    return Observations(X, table[:, -2:-1], np.ones(len(X)), table[:, -1] * shares)
