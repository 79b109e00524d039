"""The names in an output folder."""

NULL_FILES = ("null.json", "null.zarr")
SCAN_FILES = (
    *("results.tsv", "results.zarr", "genes.tsv", "shareable.tsv", "report.html"),
    *("variants.tsv.gz", "leave_one_out.tsv"),
)
