"""A paragraph for a paper that says what was scored and how, with its BibTeX."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from cicbench.errors import CicbenchError, counted
from cicbench.files import StrPath
from cicbench.report.latex import as_code, as_latex
from cicbench.scoring.signature import signature_fields
from cicbench.splits.digests import short
from cicbench.statistics.columns import all_columns
from cicbench.statistics.finding import Names, Results, listed
from cicbench.statistics.notes import status_of
from cicbench.statistics.scores import Scores, read_scores
from cicbench.storage.outputs import output_file, write_whole

_MOST_TASKS_NAMED = 5
_BIBTEX = r"""@inproceedings{delchiaro2020ratt,
  title     = {{RATT}: Recurrent Attention to Transient Tasks for Continual Image Captioning},
  author    = {Del Chiaro, Riccardo and Twardowski, Bart{\l}omiej and Bagdanov, Andrew D.
               and van de Weijer, Joost},
  booktitle = {Advances in Neural Information Processing Systems},
  year      = {2020},
}

@misc{cicbench,
  title  = {cicbench: The Benchmark for Continual Image Captioning},
  author = {{The cicbench authors}},
  year   = {2026},
  note   = {Version VERSION},
}
"""


class Citation(NamedTuple):
    paragraph: str
    """In plain text."""
    latex: str
    """The same paragraph, which cites the entries of `bibtex`."""
    bibtex: str


def cite(
    results: Results, out: StrPath | None = None, *, entries: Names = (), force: bool = False
) -> Citation:
    """Give a `paragraph` that states the benchmark, fingerprint and signature of these results.

    `latex` is the same paragraph for a LaTeX document, and `bibtex` has the works that it cites.
    With a .tex file as `out`, those two are written to it and to a .bib file of the same name.
    A .bib file that holds anything else is never replaced.
    """
    with output_file(out, [".tex"], force) as path:
        citation = citation_of(read_scores(results, listed(entries)))
        if path:
            bibliography = path.with_suffix(".bib")
            if bibliography.exists() and not _is_ours(bibliography):
                raise CicbenchError(
                    f"The BibTeX would go to {bibliography}, which holds text that cicbench did "
                    "not write. Give --out another name, or leave it out to print the BibTeX."
                )
            write_whole(bibliography, citation.bibtex.encode())
            write_whole(path, f"{citation.latex}\n".encode())
    return citation


def _is_ours(bibliography: Path) -> bool:
    pattern = re.escape(_BIBTEX).replace("VERSION", "[^{}]*")
    return bool(re.fullmatch(pattern, bibliography.read_text("utf-8", "replace")))


def citation_of(scores: Scores) -> Citation:
    common, status = scores.common, status_of(scores.common)
    records = [run.record for entry in scores.entries for run in entry.runs] or [common]
    releases = {signature_fields(record.signature).get("cicbench", "") for record in records}
    versions = " and ".join(sorted(releases))
    tasks = counted(len(common.tasks), "task")
    if len(common.tasks) <= _MOST_TASKS_NAMED:
        tasks += f" ({', '.join(common.tasks)})"
    signature = all_columns(scores)["signature"]
    signed = {each.name: signature.value(scores, each) for each in scores.entries or [scores.floor]}
    shared, others = _signatures(signed)
    orders = len(scores.orders)
    prints = ", ".join(short(run.record.fingerprint) for run in scores.floor.runs)

    def paragraph(text: Callable[[str], str], code: Callable[[str], str], *cited: str) -> str:
        if orders == 1:
            identity = f"Its fingerprint is {code(prints)} ({text(status)})."
        else:
            identity = f"They are means over {orders} task orders, whose fingerprints are "
            identity += f"{code(prints)}."
        sentences = [
            f"We follow the continual image captioning protocol of Del Chiaro et al.{cited[0]}, "
            f"as implemented in cicbench {text(versions)}{cited[1]}.",
            f"Scores are on the {text(scores.split)} images of the {text(common.benchmark)} "
            f"benchmark, which has {text(tasks)}.",
            identity,
            f"The signature of the scores is {code(shared)}.",
            *(
                f"For {text(', '.join(names))}, it also has {code(fields)}."
                for fields, names in others.items()
            ),
        ]
        return " ".join(sentences)

    return Citation(
        paragraph(str, str, " (2020)", ""),
        paragraph(as_latex, as_code, r"~\cite{delchiaro2020ratt}", r"~\cite{cicbench}"),
        _BIBTEX.replace("VERSION", as_latex(versions)),
    )


def _signatures(by_entry: Mapping[str, str]) -> tuple[str, dict[str, list[str]]]:
    """Give the fields that all signatures have, and the entries that have each set of others."""
    signed = sorted((name, *signature.split("|")) for name, signature in by_entry.items())
    shared = [field for field in signed[0][1:] if all(field in each[1:] for each in signed)]
    others: dict[str, list[str]] = {}
    for name, *fields in signed:
        if own := "|".join(field for field in fields if field not in shared):
            others.setdefault(own, []).append(name)
    return "|".join(shared), others
