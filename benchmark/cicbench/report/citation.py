"""A paragraph for a paper that says what was scored and how, with its BibTeX."""

import re
from collections.abc import Mapping
from importlib.metadata import distributions
from pathlib import Path
from typing import NamedTuple

from cicbench.errors import CicbenchError
from cicbench.files import StrPath
from cicbench.report.latex import as_code, as_latex
from cicbench.scoring.signature import signature_fields
from cicbench.splits.digests import short
from cicbench.statistics.finding import Names, Results, open_results
from cicbench.statistics.reading import read_scores
from cicbench.statistics.scores import Scores
from cicbench.storage.outputs import output_file, write_whole
from cicbench.ui.templating import render


class Citation(NamedTuple):
    paragraph: str
    """In plain text."""
    latex: str
    """The same paragraph, which cites the entries of `bibtex`."""
    bibtex: str


def cite(
    results: Results,
    out: StrPath | None = None,
    *,
    entries: Names = (),
    allow_changed_code: bool = False,
    force: bool = False,
) -> Citation:
    """Write a `paragraph` that states the benchmark, fingerprint and signature of these results.

    `latex` is the same paragraph for a LaTeX document, and `bibtex` has the works that it cites.
    With a .tex file as `out`, those two are written to it and to a .bib file of the same name.
    A .bib file that holds anything else is never replaced. `allow_changed_code` accepts seeds that
    differ only in the user's code.
    """
    with output_file(out, [".tex"], force) as path:
        found = open_results(results, entries)
        scores = read_scores(found, columns=(), allow_changed_code=allow_changed_code)
        citation = citation_of(scores)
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
    """Whether it holds only our BibTeX, of any version and with or without an address."""
    texts = bibliography.read_text("utf-8", "replace"), render("citation.bib", version="", url="")
    return len({re.sub(r"  (url +=|note += \{Version) .*\n", "", text) for text in texts}) == 1


def repository_url() -> str:
    """Return `Repository` under [project.urls] in pyproject.toml, or "" while there is none."""
    found = (each.metadata.get_all("Project-URL", []) for each in distributions(name="cicbench"))
    return str(dict(url.split(", ", 1) for urls in found for url in urls).get("Repository", ""))


def citation_of(scores: Scores) -> Citation:
    entries = scores.entries or [scores.floor]
    signed = {entry.name: scores.signature(entry) for entry in entries}
    fields = (signature_fields(run.record.signature) for entry in entries for run in entry.runs)
    version = " and ".join(sorted({each.get("cicbench", "") for each in fields}))
    prints = ", ".join(short(run.record.fingerprint) for run in scores.floor.runs)
    values = {"scores": scores, "version": version, "prints": prints, "signed": _signatures(signed)}
    plain = render("citation.txt", **values, text=str, code=str, is_latex=False)
    latex = render("citation.txt", **values, text=as_latex, code=as_code, is_latex=True)
    bibtex = render("citation.bib", version=as_latex(version), url=repository_url())
    return Citation(" ".join(plain.splitlines()), " ".join(latex.splitlines()), bibtex)


def _signatures(by_entry: Mapping[str, str]) -> tuple[str, dict[str, list[str]]]:
    """Find the fields that all signatures have, and the entries that have each set of others."""
    signed = sorted((name, *signature.split("|")) for name, signature in by_entry.items())
    shared = [field for field in signed[0][1:] if all(field in each[1:] for each in signed)]
    others: dict[str, list[str]] = {}
    for name, *fields in signed:
        if own := "|".join(field for field in fields if field not in shared):
            others.setdefault(own, []).append(name)
    return "|".join(shared), others
