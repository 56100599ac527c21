"""Data files in, arrays out: reading tables, and the encoding that is stored with a model."""
