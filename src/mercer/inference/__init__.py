"""Learning parameters, and choosing a kernel."""
