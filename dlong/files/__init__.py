"""Paths, text, tables, Zarr and locks. Nothing here knows of genetics."""
