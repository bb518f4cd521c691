"""The store: artifacts in Zarr, on a disk or S3."""
