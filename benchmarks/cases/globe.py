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


def mercer_argo(varying_kernel, varying_noise):
    """Two scales in space, one for the climate and one for eddies. Only the eddies' may vary from place to place."""
    from mercer import GPRegressor
    from mercer.kernels import Globe, Matern, Nonstationary, VaryingNoise

    eddies = Globe(Matern(nu=0.5))
    kernel = Globe(Matern(nu=1.5)) + (Nonstationary(eddies) if varying_kernel else eddies) * Matern(columns="day")
    gp = GPRegressor(kernel, noise=VaryingNoise() if varying_noise else None)
    return timed_gp(gp, argo()) | {"training log likelihood": gp.log_marginal_likelihood_}


@case("globe-argo")
def on_argo():
    plain, varying = run(mercer_argo, False, False), run(mercer_argo, True, True)
    for name, figures in {"stationary": plain, "non-stationary": varying}.items():
        for measure in ("seconds", "training log likelihood", "rmse", "crps", "coverage"):
            yield check(f"{name}: {measure}", figures[measure])
    yield check("crps, non-stationary over stationary", varying["crps"] / plain["crps"], at_most=1.0)
