"""Rows and media, read and checked."""
