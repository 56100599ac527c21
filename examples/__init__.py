"""Examples, run from the project's folder as `python -m examples.<name>`."""
