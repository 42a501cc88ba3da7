"""Tables with many columns, with everything left to the defaults."""

from benchmarks.common import gpboost_table, mercer_defaults, sklearn_yardstick, timed_ridge
from benchmarks.data import table
from benchmarks.harness import case, check, compare, race, run, run_peer
from benchmarks.synthetic import friedman


def mercer_ridge_defaults(load, *args):
    from mercer import KernelRidge

    return timed_ridge(KernelRidge(), load(*args))


# Wang et al. (2019) trained exact GPs on 64 % of the rows.
@case("table-kin40k", "kin40k", rows=25_600, published_rmse=0.099)
@case("table-protein", "protein", rows=29_267, published_rmse=0.536)
@case("table-elevators", "elevators", rows=10_623, published_rmse=0.394)
def published(name, rows, published_rmse):
    ours, peer = (
        run(mercer_defaults, table, name, rows),
        run_peer("GPBoost", gpboost_table, table, name, rows),
    )
    yield from race(ours, peer, speedup=6)
    yield compare("rmse", ours, peer, at_most=published_rmse)
    yield compare("coverage", ours, peer, at_least=0.93, at_most=0.97)


@case("table-million-gp", mercer_defaults)
@case("table-million-ridge", mercer_ridge_defaults)
def million(side):
    ours, tenth = run(side, friedman, 1_000_000), run(side, friedman, 100_000)
    yield from race(ours, sklearn_yardstick(), speedup=1 / 10, most_mb=6000)
    yield check("seconds over ours on a tenth", ours["seconds"] / tenth["seconds"], at_most=13)
    yield compare("rmse", ours)
    yield check("rmse over ours on a tenth", ours["rmse"] / tenth["rmse"], at_most=1)
