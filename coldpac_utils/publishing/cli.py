"""The `coldpac` command. Each command imports what it needs, so that `--help` is instant."""

import argparse
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from coldpac_utils import __version__
from coldpac_utils.publishing import PublishingError

if TYPE_CHECKING:
    from coldpac_utils.own_table.spelling import Spelling

_DECIMALS = {"point": ".", "comma": ","}
_ORDERS = ("day-first", "month-first", "year-first", "no-day", "no-year")
_TYPES = ("number", "category", "date", "ignore")


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    # Take `kill` like Ctrl-C, so that kernels are stopped and scratch folders removed.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        options.command(options)
    except (PublishingError, OSError) as error:
        print(f"coldpac: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("coldpac: interrupted.", file=sys.stderr)
        return 130
    finally:
        signal.signal(signal.SIGTERM, previous)
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="coldpac", description="Build and re-run the book on cold posteriors and PAC-Bayes."
    )
    parser.add_argument("--version", action="version", version=f"coldpac {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(action: object, name: str, summary: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        added.set_defaults(command=action)
        return added

    build = command(_build, "build", "execute every chapter and build the HTML book")
    build.add_argument(
        "--profile", metavar="P", help="scale of the experiments: quick, cpu (default) or paper"
    )
    _add_out(build, "_build/html")
    _add_scheduler(build)

    run = command(_run, "run", "execute one chapter under papermill")
    run.add_argument("chapter", metavar="CHAPTER", help="for example: regression")
    run.add_argument(
        "-p",
        dest="parameters",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "VALUE"),
        help="set a parameter; for several values repeat -p, or write 0,1,2 or 0-2",
    )
    _add_out(run, "_build/runs")
    _add_scheduler(run)

    verify = command(_verify, "verify", "recompute stored results and compare them")
    verify.add_argument(
        "experiment", metavar="EXPERIMENT", nargs="?", help="for example: regression (default: all)"
    )
    verify.add_argument("--datasets", metavar="A,B", help="default: one cheap, packaged set")
    verify.add_argument("--seeds", metavar="S", help="7, 0,1,2 or 0-2 (default: 0)")
    verify.add_argument("--stages", metavar="A,B", help="default: all")
    verify.add_argument(
        "--device", metavar="D", help="default: cpu for what a CPU computed, otherwise auto"
    )

    check = command(_check, "check", "recompute a saved certificate's bound from its own numbers")
    check.add_argument("file", metavar="FILE", type=_path, help="what Certificate.save wrote")

    report = command(_report, "report", "train, sweep and certify on your own table")
    _add_table(report)
    report.add_argument("--target", metavar="COLUMN", required=True, help="the column to predict")
    _add_out(report, "_build/report")
    report.add_argument(
        "--task", choices=("regression", "classification"), help="default: guessed from the target"
    )
    report.add_argument(
        "--group",
        metavar="COLUMN",
        help="rows that share its value are about one subject; none says that all are separate",
    )
    report.add_argument(
        "--type",
        action="append",
        default=[],
        metavar="COLUMN=TYPE",
        help=f"how to read a column: {', '.join(_TYPES)}; repeat it for several",
    )
    _add_spelling(report, _ORDERS)
    report.add_argument(
        "--first-year", type=int, metavar="YEAR", help="the earliest that a two-digit year can be"
    )
    report.add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")

    predict = command(_predict, "predict", "apply a report's predictor to new rows")
    predict.add_argument("report", metavar="REPORT", type=_path, help="the folder of a report")
    _add_table(predict)
    predict.add_argument(
        "--out",
        type=_path,
        default="predictions.csv",
        metavar="CSV",
        help="the file to write (default: %(default)s)",
    )
    _add_spelling(predict, _ORDERS[:2])

    command(_runtime, "runtime", "fetch Pyodide, so that the next build has live cells")
    command(_lab, "lab", "open the chapters as notebooks in JupyterLab")
    return parser


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _add_out(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument(
        "--out",
        type=_path,
        default=default,
        metavar="DIR",
        help="where to write (default: %(default)s)",
    )


def _add_table(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", metavar="FILE", type=_path, help="a CSV, .csv.gz, .xlsx or Parquet file"
    )


def _add_spelling(parser: argparse.ArgumentParser, orders: Sequence[str]) -> None:
    parser.add_argument("--decimal", choices=_DECIMALS, help="if a number such as 1,234 is unclear")
    parser.add_argument(
        "--dates",
        action="append",
        default=[],
        choices=orders,
        help="if a date such as 01/02/24 is unclear",
    )
    parser.add_argument(
        "--missing",
        action="append",
        default=[],
        metavar="VALUE",
        help="a code for a missing value, such as -200 or COLUMN=0; repeat it for several",
    )


def _add_scheduler(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--scheduler",
        metavar="ADDRESS",
        help="compute the experiments on this Dask cluster, such as tcp://127.0.0.1:8786",
    )


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise PublishingError(str(error)) from error


def _use_scheduler(address: str | None) -> None:
    """Check the cluster before any kernel starts, and name it to the kernels."""
    if address is None:
        return
    from coldpac_utils.runs.cluster import connected

    with _plain_errors(), connected(address):
        os.environ["COLDPAC_SCHEDULER"] = address


def _build(options: argparse.Namespace) -> None:
    from coldpac_utils.publishing.build import build
    from coldpac_utils.publishing.sources import Book

    _use_scheduler(options.scheduler)
    index = build(Book.shipped(), options.out, profile=options.profile)
    print(f"The book is at {index.resolve().as_uri()}")


def _run(options: argparse.Namespace) -> None:
    from coldpac_utils.publishing.build import run
    from coldpac_utils.publishing.sources import Book

    _use_scheduler(options.scheduler)
    notebook = run(Book.shipped(), options.chapter, options.parameters, options.out)
    print(f"The executed notebook is {notebook}")


def _verify(options: argparse.Namespace) -> None:
    from coldpac_utils.experiments.verify import summary, verify

    chosen = {name: getattr(options, name) for name in ("datasets", "seeds", "stages", "device")}
    findings = []
    with _plain_errors():
        for finding in verify(options.experiment, **chosen):
            print(finding, flush=True)
            findings.append(finding)
    if any(finding.problems for finding in findings):
        raise PublishingError(summary(findings))
    print(summary(findings))


def _check(options: argparse.Namespace) -> None:
    from coldpac_utils.records.audit import audit

    with _plain_errors():
        print(audit(options.file))


def _spelling(options: argparse.Namespace, *more: Any) -> "Spelling":
    from coldpac_utils.own_table.spelling import Spelling

    return Spelling(_DECIMALS.get(options.decimal), options.dates, options.missing, *more)


def _report(options: argparse.Namespace) -> None:
    from coldpac_utils.publishing.report import report

    if options.seed not in range(2**32):
        raise PublishingError(f"--seed must be from 0 to {2**32 - 1}, not {options.seed}.")
    if options.first_year not in (None, *range(1700, 2160)):
        raise PublishingError(
            f"--first-year must be a year such as 1925, not {options.first_year}."
        )
    for text in options.type:
        if "=" not in text or text.rpartition("=")[2] not in _TYPES:
            raise PublishingError(f"--type takes COLUMN={'|'.join(_TYPES)}, not {text!r}.")
    given = {name: getattr(options, name) for name in ("task", "seed", "group")}
    given["spelling"] = _spelling(options, options.first_year, options.type)
    with _plain_errors():
        page = report(options.file, options.target, options.out, **given)
    print(f"The report is at {page.resolve().as_uri()}")


def _predict(options: argparse.Namespace) -> None:
    from coldpac_utils.publishing.report.predict import predict

    with _plain_errors():
        rows = predict(options.report, options.file, options.out, _spelling(options))
    print(f"The predictions for {rows:,} row(s) are in {options.out}")


def _runtime(options: argparse.Namespace) -> None:
    from coldpac_utils.publishing.live.runtime import obtain

    print(f"Pyodide is in {obtain()}")


def _lab(options: argparse.Namespace) -> None:
    from coldpac_utils.publishing.lab import lab
    from coldpac_utils.publishing.sources import Book

    lab(Book.shipped())
