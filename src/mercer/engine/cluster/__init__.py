"""The Dask back end. Nothing here is imported until it is asked for."""
