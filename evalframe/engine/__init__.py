"""The store and the scheduling of every stage. Only this package touches Dask and Zarr."""
