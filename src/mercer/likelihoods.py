"""How responses are distributed about a latent value: the public home of `mercer.inference.likelihoods`."""

from mercer.inference.likelihoods import *  # noqa: F403
from mercer.inference.likelihoods import __all__ as __all__
