"""Formatting a command's result or error for the command line."""

import json
from typing import Any

import msgspec

from highband.workflows.progress.formatting import escape_unprintable
lazy from highband.storage.outputs import encode_json
lazy from highband.workflows.commands.certainty.summary import format_certainty
lazy from highband.workflows.commands.evaluate.summary import format_evaluation
lazy from highband.workflows.commands.extend.report import format_result as format_extension
lazy from highband.workflows.progress.state import JobState
lazy from highband.workflows.reporting import tables

type CommandResult = dict[str, Any]


def format_error(error: Exception) -> str:
    """Return `error` as one printable line."""
    if isinstance(error, OSError) and error.strerror and error.filename:
        return escape_unprintable(f"{error.filename}: {error.strerror}")
    return escape_unprintable(error)


def format_json(result: Any) -> str:
    """Return `result` as strict JSON: NaN is null, and a file name's bytes that are not UTF-8 are escaped."""
    plain_result = json.loads(json.dumps(result))  # unlike msgspec, `json` accepts NumPy's float64
    return msgspec.json.format(encode_json(plain_result)).decode()


def format_result(command: str, result: Any) -> str:
    """Return the `result` of `command` as text for a terminal."""
    match command:
        case "approve":
            return _format_approval(result)
        case "cancel":
            return _format_job(result)
        case "certainty":
            return format_certainty(result)
        case "demo" | "evaluate":
            return format_evaluation(result)
        case "extend":
            return format_extension(result)
        case "run":
            return _format_run(result)
        case "status":
            return "\n".join(map(_format_job, result)) or "No jobs."
        case "submit":
            return str(result["job"])
        case _:
            return _format_info(result)


def _format_approval(result: CommandResult) -> str:
    lines = [f"Approved {escape_unprintable(result['file'])}, until these settings change:"]
    lines += [f"  {key}: {json.dumps(value)}" for key, value in result["settings"].items()]
    lines += [f"To revoke the approval, delete {escape_unprintable(result['record'])}"]
    return "\n".join(lines)


def _format_info(result: CommandResult) -> str:
    """Format the result of `info`, `prepare` or `train`: its fields, its recipe, and a model's levels."""
    lines = []
    for key, value in result.items():
        if key in ("failed", "left_out"):
            lines.append(f"{key}: {len(value):,}")
        elif key not in ("levels", "recipe") and value is not None:
            lines.append(f"{key}: {json.dumps(value) if isinstance(value, dict) else tables.format_cell(value)}")
    lines += [f"recipe.{key}: {json.dumps(value)}" for key, value in result["recipe"].items() if value is not None]
    return _join_paragraphs("\n".join(lines), tables.format_table(result.get("levels", [])))


def _format_job(result: CommandResult) -> str:
    state = msgspec.convert(result, JobState)
    lines = [f"{state.id}  {state.display_status}  {state.title}  {state.message}".rstrip()]
    if not state.has_ended:
        lines += [f"  at {state.summary}"] if state.summary else []
        lines += [f"  {stage.name}: {stage.summary}" for stage in state.stages.values() if not stage.ended]
    return "\n".join(lines)


def _format_run(result: CommandResult) -> str:
    step_texts = [
        format_evaluation(step) if "systems" in step else tables.format_table(step.get("tables", []))
        for step in result["steps"].values()
    ]
    return _join_paragraphs(*step_texts, f"Results are in {escape_unprintable(result['folder'])}")


def _join_paragraphs(*paragraphs: str) -> str:
    return "\n\n".join(filter(None, paragraphs))
