"""Null models: visits in, one score for each person out."""
