"""A paragraph for a paper that says what was scored and how, with its BibTeX."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from cicbench.errors import counted
from cicbench.scoring.result import Record
from cicbench.scoring.signature import signature_fields
from cicbench.splits.digests import short
from cicbench.splits.recipe import Published, built_in_recipes, load_recipe
from cicbench.ui.latex import as_code, as_latex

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


def status_of(record: Record) -> str:
    """Say whether a result is of the split that the built-in recipe of that name publishes."""
    name = record.benchmark
    published = load_recipe(name).published if name in built_in_recipes() else Published()
    return published.status(record.membership, record.fingerprint)


def citation_of(records: Sequence[Record]) -> Citation:
    """Describe results of one benchmark."""
    common, status = records[0], status_of(records[0])
    releases = {signature_fields(record.signature).get("cicbench", "") for record in records}
    versions = " and ".join(sorted(releases))
    tasks = counted(len(common.tasks), "task")
    if len(common.tasks) <= _MOST_TASKS_NAMED:
        tasks += f" ({', '.join(common.tasks)})"
    shared, others = _signatures(records)

    def paragraph(text: Callable[[str], str], code: Callable[[str], str], *cited: str) -> str:
        sentences = [
            f"We follow the continual image captioning protocol of Del Chiaro et al.{cited[0]}, "
            f"as implemented in cicbench {text(versions)}{cited[1]}.",
            f"Scores are on the {text(common.split)} images of the {text(common.benchmark)} "
            f"benchmark, which has {text(tasks)}.",
            f"Its fingerprint is {code(short(common.fingerprint))} ({text(status)}).",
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


def _signatures(records: Sequence[Record]) -> tuple[str, dict[str, list[str]]]:
    """Give the fields that all signatures have, and the entries that have each set of others."""
    signed = sorted({(record.name, *record.signature.split("|")) for record in records})
    shared = [field for field in signed[0][1:] if all(field in each[1:] for each in signed)]
    others: dict[str, list[str]] = {}
    for name, *fields in signed:
        if own := "|".join(field for field in fields if field not in shared):
            others.setdefault(own, []).append(name)
    return "|".join(shared), others
