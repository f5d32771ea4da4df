"""The store of raw replies."""
