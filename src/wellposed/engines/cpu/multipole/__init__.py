"""Products with K in near-linear time, by a kernel-independent fast multipole method (docs/fast-sums.md)."""
