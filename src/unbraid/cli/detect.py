"""`unbraid detect`: the format that a model writes, and the evidence for it."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from unbraid.cli.options import one_line_errors
from unbraid.cli.terminal import one_line
from unbraid.declaration import written
from unbraid.detection.probes import quoted
from unbraid.extras import require

if TYPE_CHECKING:
    from unbraid.detection.choosing import Finding


@click.command("detect")
@click.argument("model")
@click.option("--save", "destination", metavar="FILE", help="Write the format to a file that --format can read.")
def command(model: str, destination: str | None) -> None:
    """Find a model's format from its chat template, or draft one.

    MODEL is a Hugging Face id, a model's folder, a GGUF file or a template file. The first line of the output is the
    format's name.
    """
    require("detect", "jinja2")
    from unbraid.detection.choosing import examine
    from unbraid.templates.sources import load_template

    with one_line_errors():
        finding = examine(load_template(model))
        if destination is not None:
            finding.format.save(destination)
    click.echo(one_line(finding.format.name) + "\n")
    rows = list(_evidence(finding))
    if destination is not None:
        rows.append(("Saved", destination))
    elif finding.format.draft or finding.additions:
        rows.append(("Next", "use --model, or --save a file for --format: no name stands for this format"))
    for label, text in rows:
        click.echo(f"{label:<11}{one_line(text)}")


def _evidence(finding: "Finding") -> Iterator[tuple[str, str]]:
    format, readings = finding.format, finding.readings
    if format.draft:
        yield "Draft", "no known format fits; this one is derived from the template, so review it"
    elif format.models:
        yield "Used by", format.models
    for addition in finding.additions:
        yield "Added", addition
    if finding.mistake:
        yield "Mistake", finding.mistake
    if finding.taught_by:
        yield "Taught by", f"{quoted(finding.taught_by)} in the instructions; the template renders no call"
    else:
        yield "A call", quoted(readings[0].transcript.output)
    for tags in format.reasoning[:1]:
        if any(reading.transcript.reply.reasoning for reading in readings):
            yield "Reasoning", f"{quoted(written(tags.open))} to {quoted(written(tags.close))}"
    yield "Read back", f"{sum(not reading.fault for reading in readings)} of {len(readings)} probes"
    if repaired := [reading.transcript.reply.about for reading in readings if reading.outcome == "repaired"]:
        yield "Repaired", "; ".join(repaired)
    for reading in readings:
        if reading.fault and reading.outcome != "spoiled":
            yield "Lost", f"{reading.transcript.reply.about}: {reading.fault}"
    if finding.also_fit:
        yield "Also fit", ", ".join(finding.also_fit)
