"""Cluster files, the start of each kind of Dask cluster, and checks of its workers."""
