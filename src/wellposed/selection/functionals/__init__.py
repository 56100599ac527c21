"""Choosing the kernel, the penalty and the centres when the rows are functionals."""
