"""The log-Gaussian Cox process."""

from mercer.models.cox.model import CoxProcess

__all__ = ["CoxProcess"]
