"""Tests of a set of variants against a null model."""
