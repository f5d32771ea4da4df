"""Metrics that compare embeddings. A run whose rows are all cached imports neither torch nor a back end."""
