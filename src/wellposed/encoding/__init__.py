"""From typed columns, of a data frame or a file, to the matrix of features that a kernel reads."""
