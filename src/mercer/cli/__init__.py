"""The `mercer` command."""

from mercer.cli.commands import app

__all__ = ["app"]
