"""Job execution on threads, in processes and on Dask."""
