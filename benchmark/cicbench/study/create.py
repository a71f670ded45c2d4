"""Two results and their images, to a page for raters."""

import secrets
import shutil
from pathlib import Path

from cicbench.errors import CicbenchError, counted
from cicbench.features.image_folders import Folders, ImageFolder, paths_of
from cicbench.files import StrPath, content_digest
from cicbench.images import open_image
from cicbench.notices import notice
from cicbench.scoring.result import Result
from cicbench.scoring.result_files import load_result
from cicbench.scoring.signature import signature_fields
from cicbench.splits.benchmark import Benchmark, as_benchmark
from cicbench.splits.membership import seeded_order
from cicbench.statistics.comparability import check_comparable, check_whole
from cicbench.storage.formats import FORMAT, json_bytes
from cicbench.storage.outputs import output_folder
from cicbench.study.files import EARLIER_KEY_FILE, KEY_FILE, PAGE_FILE, Item, Key
from cicbench.text.protocols import text_protocol
from cicbench.ui.templating import photograph_address, write_page

_LONGEST_SIDE = 640


def create_study(
    one: StrPath,
    other: StrPath,
    images: Folders,
    out: StrPath,
    *,
    bench: Benchmark | StrPath | None = None,
    per_task: int = 40,
    seed: int = 0,
    force: bool = False,
) -> Path:
    """Write page.html, to send to raters, and key.json, to keep from them.

    It compares two RESULT folders' captions after the last task, on `per_task` images that `seed`
    picks. `bench` is needed only where the images' files are not named by their ids. With `force`,
    the key of the study that is replaced is kept, so that its raters' picks can still be tallied.
    """
    results = load_result(one), load_result(other)
    check_whole(results[0], one)
    check_whole(results[1], other)
    check_comparable(results[0], one, results[1], other)
    captions = _final_captions(results[0], one), _final_captions(results[1], other)
    rows = results[0].captions
    items = [
        # The sides are not seeded, or a rater could work them out.
        Item(task, key, None if captions[0][key] == captions[1][key] else secrets.choice((0, 1)))
        for task in results[0].tasks
        for key in seeded_order(set(rows["image_id"][rows["task"] == task]), seed)[:per_task]
    ]
    key = Key(
        study=secrets.token_hex(8),
        benchmark=results[0].benchmark,
        fingerprint=results[0].fingerprint,
        systems=_names(*results),
        tasks=results[0].tasks,
        items=items,
    )
    if not key.shown:
        raise CicbenchError(
            f"{one} and {other} have the same captions, so there is nothing to rate."
        )
    if same := len(items) - len(key.shown):
        notice(f"Both wrote the same caption for {counted(same, 'image')}, which the page omits.")
    ids = [item.image_id for item in key.shown]
    if bench is None:
        paths = ImageFolder(images).find_by_id(ids, "give --bench, which has the files' names")
    else:
        bench = as_benchmark(bench)
        bench.check_same(key.benchmark, key.fingerprint, one)
        paths = paths_of(bench, ids, images)
    with output_folder(out, "a study", force=force) as folder:
        shown = [
            {
                "image": photograph_address(open_image(path), _LONGEST_SIDE),
                "captions": [each[item.image_id] for each in captions][:: -1 if item.first else 1],
            }
            for item, path in zip(key.shown, paths, strict=True)
        ]
        study = {"format": FORMAT, "id": key.study, "items": shown}
        write_page(folder / PAGE_FILE, "study.html", title="Which caption is better?", study=study)
        (folder / KEY_FILE).write_bytes(json_bytes(key))
        for path in Path(out).glob("key*.json"):
            shutil.copy(path, folder / EARLIER_KEY_FILE.format(content_digest(path)[:12]))
    return Path(out)


def _final_captions(result: Result, origin: StrPath) -> dict[str, str]:
    """Return the final captions, tokenized: capitals and full stops would identify a system."""
    rows = result.captions[result.captions["stage"] == result.tasks[-1]]
    if set(rows["task"]) != set(result.tasks):
        raise CicbenchError(f"{origin} has no captions after {result.tasks[-1]}, the last task.")
    language = signature_fields(result.signature).get("language", "")
    tokens = map(text_protocol("standard", language=language).tokenize, rows["text"])
    return dict(zip(rows["image_id"], map(" ".join, tokens), strict=True))


def _names(one: Result, other: Result) -> tuple[str, str]:
    if one.label != other.label:
        return one.label, other.label
    return f"{one.label} (first)", f"{other.label} (second)"
