"""Simulation studies, each run as ``python -m validation.NAME``."""
