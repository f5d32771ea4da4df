"""Metrics that need no judge: word overlap, and embeddings."""
