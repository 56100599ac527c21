"""Rows of data, wherever they are kept: read in blocks, and never converted whole."""
