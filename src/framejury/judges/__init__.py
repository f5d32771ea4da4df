"""Panels, votes, and the protocol decorator. protocols/ has one short file for each shipped protocol."""
