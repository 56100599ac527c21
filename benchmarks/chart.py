"""The picture that `--chart` draws: each contender's time as a multiple of ours."""

import matplotlib.pyplot as plt

COLOURS = {
    "wellposed": "#1f6fb2",
    "Nystroem + Ridge": "#e0a030",
    "KernelRidge": "#b5763a",
    "Falkon": "#9a9a9a",
}


def draw(comparisons, path):
    """Draw the cases that take us at least a quarter of a second."""
    cases = {
        name: c.results for name, c in comparisons.items() if next(iter(c.results.values())).seconds > 0.25
    }
    figure, axes = plt.subplots(figsize=(8, 0.8 + 0.55 * len(cases)), layout="constrained")
    bars = {}
    for row, results in enumerate(cases.values()):
        ours = next(iter(results.values())).seconds
        for place, (name, result) in enumerate(results.items()):
            height = row + 0.28 * (place - (len(results) - 1) / 2)
            bars[name] = axes.barh(height, result.seconds / ours, 0.26, color=COLOURS.get(name, "#555555"))
            axes.bar_label(bars[name], [f"{result.seconds:.3g} s"], padding=3, fontsize=8)
    axes.set_yticks(range(len(cases)), list(cases))
    axes.invert_yaxis()
    axes.set_xlabel("Time to fit, as a multiple of wellposed's")
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(x=0.08, y=0.01)
    figure.legend(bars.values(), bars, loc="outside upper center", ncols=len(bars), frameon=False)
    figure.savefig(path, dpi=110)
