"""Raters' picks to each system's share of them."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from cicbench.errors import CicbenchError
from cicbench.files import StrPath, read_text
from cicbench.metrics import bootstrap
from cicbench.metrics.ngrams import Floats
from cicbench.notices import notice
from cicbench.storage.formats import parse_stored
from cicbench.storage.outputs import output_folder
from cicbench.storage.tables import lines_of, write_csv
from cicbench.study.files import Key, Picks, read_keys
from cicbench.ui.tables import Table, interval_text, number_text

ALL_TASKS = "(all)"


def tally_study(
    study: StrPath, picks: Iterable[StrPath], out: StrPath | None = None, *, force: bool = False
) -> pd.DataFrame:
    """Compute each system's share of the picks, task by task, and write it to `out` if given.

    `study` is the folder that `create_study` wrote, and `picks` are the files that raters saved.
    The 95% intervals resample both raters and images.
    """
    saved = [(path, parse_stored(read_text(path), Picks, path)) for path in map(Path, picks)]
    key = _key_of(saved, read_keys(Path(study)))
    votes, records = _votes(key, saved), []
    for task in (*key.tasks, ALL_TASKS):
        own = votes[:, [task in (item.task, ALL_TASKS) for item in key.shown]]
        is_rated = ~np.isnan(own)
        own = own[is_rated.any(axis=1)][:, is_rated.any(axis=0)]
        same = sum(task in (item.task, ALL_TASKS) and item.first is None for item in key.items)
        for number, system in enumerate(key.systems):
            records.append(
                {"task": task, "system": system, **_share(own, number)}
                | {"picks": int((own == number).sum()), "raters": own.shape[0]}
                | {"images": own.shape[1], "same_caption": same}
            )
    frame = pd.DataFrame(records)
    if out is not None:
        with output_folder(out, "a tally", force=force) as folder:
            write_csv(frame, folder / "tally.csv")
    return frame


def _key_of(saved: list[tuple[Path, Picks]], keys: list[Key]) -> Key:
    """Find the key of the page on which all these picks were made."""
    if not saved:
        raise CicbenchError("A tally needs at least one rater's file.")
    by_id, (first_path, first) = {key.study: key for key in keys}, saved[0]
    for path, each in saved:
        if each.study not in by_id or len(each.picks) != len(by_id[each.study].shown):
            raise CicbenchError(f"{path} is from another study's page. Leave it out.")
        if each.study != first.study:
            raise CicbenchError(
                f"{path} is from another study's page than {first_path}, since the study was made "
                "again in between. Tally each page's files by themselves."
            )
    return by_id[first.study]


def _votes(key: Key, files: list[tuple[Path, Picks]]) -> Floats:
    """Return the system that was picked, as (raters, items), with NaN for unrated items."""
    raters: dict[str, tuple[Path, Picks]] = {}
    for path, saved in files:
        rater = " ".join(saved.rater.casefold().split())
        if rater in raters and raters[rater][1].picks == saved.picks:
            continue  # the same picks were saved twice
        if rater in raters:
            raise CicbenchError(
                f"{raters[rater][0]} and {path} are both from '{saved.rater}', but have different "
                "picks. A rater counts once: leave one out or, for two people, change a `rater`."
            )
        if unrated := saved.picks.count(None):
            notice(f"{path} leaves {unrated} of {len(saved.picks)} images unrated.")
        raters[rater] = path, saved
    if len(raters) == 1:
        notice("With one rater, the shares and their intervals describe that rater alone.")
    places = np.array([raters[rater][1].picks for rater in sorted(raters)], float)
    return np.asarray(abs(places - np.array([item.first for item in key.shown], float)))


def _share(votes: Floats, system: int) -> dict[str, float | None]:
    if not votes.size:
        return dict.fromkeys(["share", "low", "high"])
    raters, images = (
        bootstrap.weights(bootstrap.stream_of(axis), size)
        for axis, size in zip(("raters", "images"), votes.shape, strict=True)
    )
    won, rated = (((raters @ mask) * images).sum(axis=1) for mask in (votes == system, votes >= 0))
    shares = won[rated > 0] / rated[rated > 0]
    low, high = bootstrap.interval(shares[1:]) or (None, None)
    return {"share": float(shares[0]), "low": low, "high": high}


def tally_table(frame: pd.DataFrame) -> Table:
    counts = ("picks", "raters", "images", "same_caption")
    rows = [
        [
            *(line["task"], line["system"], number_text(line["share"], 2)),
            interval_text(line["low"], line["high"], 2),
            *(line[key] for key in counts),
        ]
        for line in lines_of(frame)
    ]
    header = ["task", "system", "share", "95% interval", *(key.replace("_", " ") for key in counts)]
    return Table("Each system's share of the picks, where the captions differ", header, rows)
