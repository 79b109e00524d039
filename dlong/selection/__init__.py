"""Gene selection by penalized quadratic inference functions (QIF), on NumPy arrays."""
