"""Batches of work as Dask graphs, on local threads or a cluster."""
