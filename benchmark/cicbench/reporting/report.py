"""Results as a frame of scores, and as a citation."""

import pandas as pd

from cicbench.io.files import StrPath
from cicbench.io.outputs import output_file, write_whole
from cicbench.reporting.board import Results
from cicbench.reporting.citation import Citation, citation_of
from cicbench.reporting.selection import Names, listed, select
from cicbench.splits.recipe import BEFORE_NAME


def results_frame(results: Results) -> pd.DataFrame:
    """Give every score of every seed, as rows of name, seed, stage, task, metric and value.

    `stage` is the task that was learned last, or "before". What was not scored has no row.
    """
    lines = []
    for seed in (seed for row in select(results).rows for seed in row.seeds):
        record = seed.record
        for key in record.metrics:
            stages = {BEFORE_NAME: record.before.scores[key]} if record.before else {}
            stages |= dict(zip(record.tasks, record.scores[key], strict=True))
            lines += [
                (record.name, seed.number, stage, task, key, value)
                for stage, scores in stages.items()
                for task, value in zip(record.tasks, scores, strict=True)
                if value is not None
            ]
    frame = pd.DataFrame(lines, columns=["name", "seed", "stage", "task", "metric", "value"])
    return frame.astype({"seed": "Int64"})


def cite(
    results: Results, out: StrPath | None = None, *, entries: Names = (), force: bool = False
) -> Citation:
    """Give a `paragraph` that states the benchmark, fingerprint and signature of these results.

    `latex` is the same paragraph for a LaTeX document, and `bibtex` has the works that it cites.
    With a .tex file as `out`, those two are written to it and to a .bib file of the same name.
    """
    paths = [] if out is None else [output_file(out, [".tex"], force)]
    paths += [output_file(path.with_suffix(".bib"), [".bib"], force) for path in paths]
    rows = select(results, listed(entries)).rows
    citation = citation_of([seed.record for row in rows for seed in row.seeds])
    for path, text in zip(paths, (f"{citation.latex}\n", citation.bibtex), strict=False):
        write_whole(path, text.encode())
    return citation
