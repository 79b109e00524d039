"""Time the null fit on a cohort folder with a pheno.tsv, such as the benchmark cohort.

    python -m benchmarks.fit_speed FOLDER [CASE ...]

Each fit starts from a table in memory, and so includes building the cohort.
"""
