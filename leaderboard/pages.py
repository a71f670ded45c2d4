"""Write the site's two pages that are no boards of results: paper/ and coco/.

    python leaderboard/pages.py [SITE]

Each gets a README.md from its template, the same text as index.html, and the board.json by which
`cicbench site` lists it. The replication's scores come from the board SITE/coco-part.
"""

import re
import sys
from pathlib import Path

import jinja2
import pandas as pd
from markdown_it import MarkdownIt

import cicbench
from cicbench.boards.paper import reported
from cicbench.boards.site import SUMMARY_FILE, BoardSummary
from cicbench.report.citation import repository_url
from cicbench.storage.formats import json_bytes

HERE = Path(__file__).parent
CARDS = {
    "paper": (
        "The paper's tables",
        "Scores on COCO and Flickr30k as reported by Del Chiaro et al. (2020)",
        "cicbench did not measure them, and they cannot be compared with any board here.",
    ),
    "coco": (
        "coco",
        "The paper's five tasks on the whole of COCO, with the standard text protocol",
        "It is open and has no rows yet. Its page has the steps for adding one.",
    ),
}


def replication(board: Path) -> dict[str, object] | None:
    """Read the cells of the paper's COCO table from a board, by learner, task and metric."""
    if not board.exists():
        return None
    paper = reported("coco-paper")
    last = list(paper["ft"])[-1]
    final = pd.read_csv(board / "per_task.csv").query("stage == @last", local_dict={"last": last})
    seeds = pd.read_csv(board / "leaderboard.csv").set_index("name")["seeds"][list(paper)]
    cells = {
        name: final[final["name"] == name].set_index("task").to_dict("index") for name in paper
    }
    return {"cells": cells, "seeds": sorted(set(map(int, seeds)))}


def write_pages(site: Path) -> None:
    shared = Path(cicbench.__file__).parent.glob("*/templates")
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader([HERE / "templates", *shared]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    values = {"reported": reported, "ours": replication(site / "coco-part")}
    values["repository"] = repository_url()
    for name, (title, description, headline) in CARDS.items():
        if (site / "results" / name).exists():
            continue  # it has entries, so it is an ordinary board
        text = templates.get_template(f"{name}.jinja").render(values)
        heading, _, rest = text.partition("\n")
        body = MarkdownIt().enable("table").render(rest)
        body = re.sub(r'(href="\.\./[\w-]+)/README\.md"', r'\1/index.html"', body)
        page = templates.get_template("page.html").render(title=heading[2:], body=body)
        summary = json_bytes(BoardSummary(title, description, 0, "", headline, []))
        (site / name).mkdir(exist_ok=True)
        files = {"README.md": text.encode(), "index.html": page.encode(), SUMMARY_FILE: summary}
        for file, content in files.items():
            (site / name / file).write_bytes(content)


if __name__ == "__main__":
    write_pages(Path(sys.argv[1]) if sys.argv[1:] else HERE)
