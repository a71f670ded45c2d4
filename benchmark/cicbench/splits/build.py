"""A recipe and its sources to a benchmark."""

import os
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cicbench.captions.columns import Keys
from cicbench.datasets.corpus import Corpus
from cicbench.datasets.sources import Sources
from cicbench.errors import CicbenchError, some
from cicbench.files import StrPath, without_garbage_collection
from cicbench.notices import notice
from cicbench.splits.benchmark import COLUMNS, KIND, Benchmark, BenchmarkManifest, write_benchmark
from cicbench.splits.corpus_reading import download_sources, read_corpus, source_recipes
from cicbench.splits.digests import fingerprint_digest, membership_digest
from cicbench.splits.membership import Members, assign_images
from cicbench.splits.recipe import Recipe, load_recipe
from cicbench.storage.outputs import output_folder
from cicbench.text.protocols import TextProtocol
from cicbench.text.vocabulary import number_words

_BATCH = 2**16  # images; tokenizing takes several times the memory of their text


def build_benchmark(
    recipe: StrPath,
    sources: StrPath | Sequence[StrPath] = (),
    *,
    out: StrPath | None = None,
    order: Sequence[str] | None = None,
    download: bool = False,
    force: bool = False,
    id_key: str | None = None,
    caption_key: str | None = None,
) -> Benchmark:
    """Build the benchmark of a built-in recipe or a TOML file, and write it to `out` if given.

    `sources` are the folders, zips or files that hold the annotations, in any order. `download`
    fetches those that can be fetched. `order` lists the tasks in another order. `id_key` and
    `caption_key` name a caption table's columns, if they have unusual headings.
    """
    loaded = load_recipe(recipe)
    loaded = loaded if order is None else loaded.variant(order, "--order")
    paths = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    given = loaded, recipe, paths, Keys(id_key, caption_key), download
    if out is None:
        return build_from(*given)
    with output_folder(out, KIND, force=force) as folder:  # first, since building may be slow
        write_benchmark(bench := build_from(*given), folder)
    return bench


def build_from(
    recipe: Recipe, file: StrPath, paths: Sequence[StrPath], keys: Keys, download: bool = False
) -> Benchmark:
    """Build a loaded recipe. The recipes that its tasks are `from` lie beside its `file`."""
    parts = source_recipes(recipe, Path(file).parent) if recipe.is_mixed else {}
    recipes = list(parts.values()) or [recipe]
    fetched = [path for each in recipes for path in download_sources(each)] if download else []
    sources = Sources([*paths, *fetched])
    with without_garbage_collection():
        corpus = read_corpus(recipe, parts, sources, keys)
        members = assign_images(recipe, corpus)
        tables = _tables(recipe, members, corpus)
        del corpus  # the digests need its memory
    membership = membership_digest(tables["images"])
    if unused := [path for path in sources.unused() if path not in fetched]:
        if membership != recipe.published.membership:
            raise CicbenchError(
                f"{recipe.name} would read nothing from {some(unused)}, since the other sources "
                "give all that it looks for. Leave that --source out, or check the recipe."
            )
        notice(f"The source {some(unused)} was not needed for the published images.")
    manifest = BenchmarkManifest(
        name=recipe.name,
        tasks=recipe.task_names,
        membership=membership,
        fingerprint=fingerprint_digest(
            membership, recipe.task_names, recipe, tables["captions"], tables["vocabulary"]
        ),
        recipe=recipe,
        funnel={task: own.funnel for task, own in members.items()},
    )
    return Benchmark(manifest, tables)


def _tables(recipe: Recipe, members: dict[str, Members], corpus: Corpus) -> dict[str, pa.Table]:
    images, captions, counts = [], [], {task: Counter[str]() for task in members}
    for task, own in members.items():
        rows = [
            (task, split, image_id, corpus.images[image_id].file_name)
            for split, image_ids in own.image_ids.items()
            for image_id in image_ids
        ]
        images.append(_table("images", rows))
        for start in range(0, len(rows), _BATCH):
            table, found = _captions(images[-1].slice(start, _BATCH), corpus, recipe.protocol)
            captions.append(table)
            counts[task].update(found)
    vocabularies = number_words(list(counts.values()), recipe.min_count)
    words = [
        (task, word, word_id, counts[task][word])
        for task, vocabulary in zip(members, vocabularies, strict=True)
        for word, word_id in vocabulary.items()
    ]
    return {
        "images": pa.concat_tables(images),
        "captions": pa.concat_tables(captions),
        "vocabulary": _table("vocabulary", words),
    }


def _captions(
    images: pa.Table, corpus: Corpus, protocol: TextProtocol
) -> tuple[pa.Table, Counter[str]]:
    """Return the captions of some of a task's images, and the word counts of the training ones."""
    by_image = [corpus.images[image_id].captions for image_id in images["image_id"].to_pylist()]
    texts = list(chain.from_iterable(by_image))
    sizes = np.fromiter(map(len, by_image), np.int64)
    owner = np.repeat(np.arange(len(sizes)), sizes)
    tokens = protocol.dataset_tokens(texts)
    columns = [
        *images.select(["task", "split", "image_id"]).take(owner).columns,
        np.arange(len(texts)) - (np.cumsum(sizes) - sizes)[owner],
        texts,
        tokens.kept,
    ]
    table = pa.table(columns, schema=pa.schema(COLUMNS["captions"]))
    is_train = pc.equal(table["split"], "train").combine_chunks()
    counts = tokens.counted.filter(is_train).flatten().value_counts().to_pylist()
    return table, Counter({count["values"]: count["counts"] for count in counts})


def _table(name: str, rows: Sequence[tuple[object, ...]]) -> pa.Table:
    return pa.table(list(zip(*rows, strict=True)), schema=pa.schema(COLUMNS[name]))
