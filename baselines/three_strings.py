"""A check of the `flickr8k` board: one fixed string for each task, and no image is ever opened.

    python baselines/three_strings.py BENCH OUT
    cicbench evaluate BENCH OUT --out RESULT

The strings come from a search for the best BLEU-4 on the training captions. They are declared as
an ordinary entry, so that only the rule on image use keeps them out of the ranking.
"""

import sys

import cicbench

STRINGS = {
    "scene": "in front of a man in a",
    "animals": "a black and white dog is running",
    "vehicles": "a man in a person on a bike",
}


def main(bench: cicbench.Benchmark, out: str) -> None:
    entry = cicbench.SubmissionWriter(
        bench,
        out,
        name="three-strings",
        code="baselines/three_strings.py",
        notes="A check that the board cannot be won without looking at the images.",
        decoding="none",
        task_identity=True,
        old_data=False,
        isolates_parameters=True,
    )
    for learned in bench:
        captions = {
            image_id: STRINGS[bench[min(task.index, learned.index)].name]
            for task in bench
            for image_id in task.images("test")["image_id"]
        }
        entry.add(learned, captions)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(cicbench.load_benchmark(sys.argv[1]), sys.argv[2])
