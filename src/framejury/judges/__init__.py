"""Panels, votes, and one short file for each protocol."""
