"""Feature stores, models and checkpoints, stored as xarray Datasets on zarr."""
