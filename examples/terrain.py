"""Hide a quarter of a real terrain, fill it in with a Gaussian process, and score the result.

The elevations, of the Jacksboro fault in Tennessee, come with Matplotlib's sample data.
"""

import sys
import time

import numpy as np
from matplotlib.cbook import get_sample_data
from matplotlib.figure import Figure
from scipy.ndimage import gaussian_filter

from mercer import GPRegressor
from mercer.stats.scores import scores


def main(picture="terrain.png"):
    elevation = get_sample_data("jacksboro_fault_dem.npz")["elevation"].astype(float)
    cells = np.moveaxis(np.indices(elevation.shape), 0, -1)
    clouds = gaussian_filter(np.random.default_rng(0).standard_normal(elevation.shape), 5)
    hidden = clouds > np.quantile(clouds, 0.75)
    print(f"Fitting {np.sum(~hidden):,} cells, to predict {np.sum(hidden):,} hidden ones.\n")

    start = time.perf_counter()
    gp = GPRegressor().fit(cells[~hidden], elevation[~hidden])
    mean, sd = gp.predict(cells[hidden], return_std=True)
    seconds = time.perf_counter() - start

    found = scores(elevation[hidden], mean, sd)
    print(gp.summary(), end="\n\n")
    print(f"Time            {seconds:.1f} s to fit and predict")
    print(f"Errors          RMSE {found['rmse']:.1f} m, MAE {found['mae']:.1f} m, CRPS {found['crps']:.1f} m")
    print(f"95 % intervals  cover {found['coverage']:.1%} of the hidden cells")
    draw(elevation, hidden, mean, sd).savefig(picture, dpi=90)
    print(f"Picture         {picture}")


def draw(elevation, hidden, mean, sd):
    filled, doubt = elevation.copy(), np.full(elevation.shape, np.nan)
    filled[hidden], doubt[hidden] = mean, sd
    heights = {"cmap": "terrain", "vmin": elevation.min(), "vmax": elevation.max()}
    figure = Figure(figsize=(13, 3.5), layout="constrained")
    axes = figure.subplots(1, 3, subplot_kw={"xticks": [], "yticks": []})
    axes[0].imshow(elevation, **heights)
    axes[0].contour(hidden, [0.5], colors="black", linewidths=0.4)
    figure.colorbar(axes[1].imshow(filled, **heights), label="elevation (m)")
    figure.colorbar(axes[2].imshow(doubt, cmap="magma_r", vmin=0), label="sd (m)")
    for panel, title in zip(axes, ("Truth, hidden inside the lines", "Predicted mean", "Predicted sd"), strict=True):
        panel.set_title(title)
    return figure


if __name__ == "__main__":
    main(*sys.argv[1:])
