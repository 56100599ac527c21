"""What the examples' pictures share."""

import io
import sys
from pathlib import Path

from matplotlib import pyplot
from PIL import Image


def panels(columns, rows=1, width=3.6, height=3.2):
    pyplot.rcParams.update({"font.size": 9, "axes.spines.top": False, "axes.spines.right": False})
    return pyplot.subplots(rows, columns, figsize=(width * columns, height * rows), layout="constrained")


def save(figure, name):
    """Write a small PNG to the folder named on the command line, or to build/examples."""
    folder, picture = Path(sys.argv[1] if sys.argv[1:] else "build/examples"), io.BytesIO()
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(picture, dpi=100)
    Image.open(picture).convert("RGB").quantize(255).save(folder / f"{name}.png", optimize=True)
    print(f"Wrote {folder / name}.png")
