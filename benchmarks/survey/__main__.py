"""`python -m benchmarks.survey [case ...]`."""

from benchmarks.harness import main
from benchmarks.survey import choices, methods, shapes, sources, uses

main(shapes.CASES | uses.CASES | methods.CASES | sources.CASES | choices.CASES)
