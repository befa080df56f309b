"""What `status` shows of several runs: a row each, and then why any has failed."""

from collections.abc import Mapping

from distributed.reporting.progress_text import percent_text, printable, score_text
from distributed.reporting.status import Status, table_lines

_HEADINGS = ("Run", "State", "Done", "Steps", "Steps/s", "Collectors", "Return", "Score", "Best")


def status_table(runs: Mapping[str, Status]) -> str:
    """`runs` is by the path that the user gave."""
    lines = table_lines(_HEADINGS, [_cells(path, run) for path, run in runs.items()])
    for path, run in runs.items():
        if run.cause:
            lines += ["", printable(f"{path} has failed: {_headline(run.cause)}")]
    return "\n".join(lines)


def _cells(path: str, run: Status) -> list[str]:
    score = run.last_eval_return if run.eval_return is None else run.eval_return
    returns = (run.train_return, score, run.best_eval_return)
    return [
        path.replace("\n", r"\n"),
        run.state,
        percent_text(run.env_steps, run.total_timesteps) if run.total_timesteps else "-",
        f"{run.env_steps:,}",
        f"{run.steps_per_s:,.0f}" if run.is_live else "-",
        str(run.collectors) if run.is_live else "-",
        *("-" if value is None else score_text(value) for value in returns),
    ]


def _headline(cause: str) -> str:
    """A traceback ends with its error, and a message begins with it."""
    first, *rest = cause.splitlines()
    return f"{first} ... {rest[-1]}" if rest else first
