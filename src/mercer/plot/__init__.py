"""Pictures of fits, fields and checks. Each function draws on `ax`, or on a new figure, and returns the axes."""

from mercer.plot.canvas import plain
from mercer.plot.checks import agreement, calibration, confusion, reliability, residuals
from mercer.plot.classes import components, decision_regions
from mercer.plot.curves import band, draws, fit, variogram
from mercer.plot.page import report
from mercer.plot.surfaces import maps, mesh, sphere, surface

__all__ = [
    "agreement",
    "band",
    "calibration",
    "components",
    "confusion",
    "decision_regions",
    "draws",
    "fit",
    "maps",
    "mesh",
    "plain",
    "reliability",
    "report",
    "residuals",
    "sphere",
    "surface",
    "variogram",
]
