"""Hosted and local models behind one caching client."""
