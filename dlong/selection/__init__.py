"""Gene selection by penalized quadratic inference functions."""
