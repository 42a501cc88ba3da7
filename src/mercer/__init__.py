"""Kernel methods on one kernel algebra and one fast engine."""

import lazy_loader

# The names in `__init__.pyi` load on first use, so that `mercer --help` does not wait for SciPy.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
