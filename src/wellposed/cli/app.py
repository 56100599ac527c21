"""Commands and flags. The work is imported inside each command, so that `--help` answers at once."""

from enum import StrEnum
from typing import Annotated, Any

from typer import Argument, Context, Exit, Option, Typer

app = Typer(
    help="Kernel models for tables: fit, predict and evaluate.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


class Task(StrEnum):
    regression = "regression"
    classification = "classification"


class DateOrder(StrEnum):
    dmy = "dmy"
    mdy = "mdy"
    ymd = "ymd"


class DecimalMark(StrEnum):
    point = "."
    comma = ","


def _option(metavar: str, text: str, *names: str, **more: Any) -> Any:
    return Option(*names, metavar=metavar, help=text, show_default=False, **more)


Data = Annotated[
    str, Argument(help="A CSV, .xlsx, JSON Lines, Parquet, svmlight or NumPy file; - for standard input.")
]
Model = Annotated[str, Argument(help="A model file.")]
Targets = Annotated[
    list[str] | None,
    _option(
        "COLUMN",
        "The column to predict; repeat for several. For a .npy matrix, a .npy file.",
        "--target",
        "-t",
    ),
]
Report = Annotated[str | None, _option("FILE", "Write an HTML report of the model's quality.")]
Json = Annotated[bool, Option("--json", help="Print the summary as JSON.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Show no progress or notes.")]
Decimal = Annotated[DecimalMark | None, Option(help="The decimal mark, where the file leaves it open.")]
Order = Annotated[DateOrder | None, Option(help="How to read 01/02/2024, where the file leaves it open.")]
Sheet = Annotated[str | None, _option("NAME", "The sheet of a workbook, where several could be meant.")]
Memory = Annotated[str | None, _option("SIZE", "Working memory, such as 2GB. Larger data goes to disk.")]
Jobs = Annotated[int | None, _option("N", "Cores to use. [default: all]", min=1)]
Device = Annotated[str, _option("NAME", "auto, cpu, cuda or cuda:1.")]


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"wellposed {version('wellposed')}")
        raise Exit


@app.callback()
def _root(
    version: Annotated[bool, Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


def _run(command: str, context: Context) -> None:
    from types import SimpleNamespace

    from wellposed.cli import commands

    getattr(commands, command)(SimpleNamespace(**context.params))


@app.command()
def fit(
    context: Context,
    data: Data,
    output: Annotated[str, _option("FILE", "Where to save the model.", "--output", "-o")],
    target: Targets = None,
    task: Annotated[Task | None, Option(help="[default: inferred from the target]")] = None,
    ignore: Annotated[list[str] | None, _option("COLUMNS", "Leave these out, as in a,b,c.")] = None,
    categorical: Annotated[list[str] | None, _option("COLUMNS", "Read these as categories.")] = None,
    numeric: Annotated[list[str] | None, _option("COLUMNS", "Read these as numbers.")] = None,
    dates: Annotated[list[str] | None, _option("COLUMNS", "Read these as dates.")] = None,
    weight: Annotated[str | None, _option("COLUMN", "A weight for each row.")] = None,
    holdout: Annotated[
        float | None,
        _option("SHARE", "Rows set aside for the summary. [default: 0.2, at most 5,000]", min=0, max=0.9),
    ] = None,
    ordered: Annotated[bool, Option("--ordered", help="Rows are in time order: test on the last.")] = False,
    kernel: Annotated[
        str, _option("NAME", "auto, gaussian, laplacian, matern, linear, polynomial.")
    ] = "auto",
    length_scale: Annotated[
        float | None, _option("X", "For --kernel; in standard deviations for tables.")
    ] = None,
    penalty: Annotated[str, _option("X", "auto, or the weight of the squared norm.")] = "auto",
    centers: Annotated[str, _option("N", "auto, all, or a count.")] = "auto",
    solver: Annotated[
        str, _option("NAME", "auto, direct, falkon, cg, landweber, chebyshev, nesterov or sgd.")
    ] = "auto",
    max_iter: Annotated[int | None, _option("N", "The most iterations.")] = None,
    tol: Annotated[float | None, _option("X", "The solver's tolerance.")] = None,
    loss: Annotated[
        str | None, _option("NAME", "squared, huber, poisson or quantile; logistic for classes.")
    ] = None,
    quantile: Annotated[float | None, _option("SHARE", "The quantile to predict, such as 0.9.")] = None,
    balanced: Annotated[bool, Option("--balanced", help="Give each class the same total weight.")] = False,
    time_budget: Annotated[float | None, _option("SECONDS", "A rough limit on the time of each fit.")] = None,
    precision: Annotated[str, _option("NAME", "auto, float32 or float64.")] = "auto",
    seed: Annotated[int, _option("N", "The seed of every random choice. [default: 0]", min=0)] = 0,
    report: Report = None,
    json: Json = False,
    decimal: Decimal = None,
    date_order: Order = None,
    sheet: Sheet = None,
    device: Device = "auto",
    max_memory: Memory = None,
    jobs: Jobs = None,
    quiet: Quiet = False,
) -> None:
    """Fit a model, and report its error on rows that it has not seen."""
    _run("fit", context)


@app.command()
def predict(
    context: Context,
    model: Model,
    data: Data,
    output: Annotated[
        str | None,
        _option("FILE", "A .csv, .tsv or .parquet file. [default: standard output]", "--output", "-o"),
    ] = None,
    probabilities: Annotated[bool, Option("--probabilities", help="Add each class's probability.")] = False,
    std: Annotated[bool, Option("--std", help="Add each prediction's standard deviation.")] = False,
    interval: Annotated[
        float | None, _option("SHARE", "Add bounds that hold this share of the targets, such as 0.95.")
    ] = None,
    keep: Annotated[list[str] | None, _option("COLUMNS", "Copy these from the input, as in a,b,c.")] = None,
    decimal: Decimal = None,
    date_order: Order = None,
    sheet: Sheet = None,
    device: Device = "auto",
    max_memory: Memory = None,
    jobs: Jobs = None,
    quiet: Quiet = False,
) -> None:
    """Write one prediction for each row, in order."""
    _run("predict", context)


@app.command()
def evaluate(
    context: Context,
    model: Model,
    data: Data,
    target: Targets = None,
    interval: Annotated[
        float | None, _option("SHARE", "Test the bounds that should hold this share, such as 0.95.")
    ] = None,
    report: Report = None,
    json: Json = False,
    decimal: Decimal = None,
    date_order: Order = None,
    sheet: Sheet = None,
    device: Device = "auto",
    max_memory: Memory = None,
    jobs: Jobs = None,
    quiet: Quiet = False,
) -> None:
    """Score a model on rows whose target is known."""
    _run("evaluate", context)


@app.command()
def info(context: Context, model: Model, json: Json = False) -> None:
    """Describe a model file."""
    _run("info", context)
