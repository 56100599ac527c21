"""scikit-learn's contract: validate, call, store."""
