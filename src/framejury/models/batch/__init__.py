"""Providers' batch jobs."""

BATCHES = "batches"  # the folder of jobs, in a run folder or in the cache
