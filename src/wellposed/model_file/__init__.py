"""Model files: arrays in safetensors, the rest in versioned JSON, and no code."""

from wellposed.model_file.container import ModelFileError, load, save

__all__ = ["ModelFileError", "load", "save"]
