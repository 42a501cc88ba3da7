"""Ocean temperature from the Argo floats, on the whole globe: stationary against non-stationary models."""

from benchmarks.common import timed_gp
from benchmarks.data import Split, read
from benchmarks.harness import case, check, run

TARGET = "temp100"


def argo():
    frame = read("argo2016.csv.gz")
    train, test = frame[frame.test == 0], frame[frame.test == 1]
    inputs = ["lon", "lat", "day"]
    return Split(train[inputs], train[TARGET].to_numpy(), test[inputs], test[TARGET].to_numpy())


def mercer_argo(varying):
    """Exponential in space times Matérn 3/2 in time. Its scales in space, and the noise, may vary by place."""
    from mercer import GPRegressor
    from mercer.kernels import Globe, Matern, Nonstationary, VaryingNoise

    space = Globe(Matern(nu=0.5))
    kernel = (Nonstationary(space) if varying else space) * Matern(columns="day")
    gp = GPRegressor(kernel, noise=VaryingNoise() if varying else None)
    return timed_gp(gp, argo()) | {"training log likelihood": gp.log_marginal_likelihood_}


@case("globe-argo")
def on_argo():
    plain, varying = run(mercer_argo, False), run(mercer_argo, True)
    for name, figures in {"stationary": plain, "non-stationary": varying}.items():
        for measure in ("seconds", "training log likelihood", "rmse", "crps", "coverage"):
            yield check(f"{name}: {measure}", figures[measure])
    yield check("crps, non-stationary over stationary", varying["crps"] / plain["crps"], at_most=1.0)
