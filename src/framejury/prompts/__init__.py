"""Versioned Jinja prompts."""
