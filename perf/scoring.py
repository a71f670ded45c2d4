"""From raw text to BLEU, ROUGE-L and CIDEr, against pycocoevalcap; and a whole COCO submission."""

import json
import random
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from measure import compare, compare_programs, isolated
from released import against_release

FIRST, FURTHER = "Vinyals-et-al-2017", "Dai-et-al-2017"


OUR_PROGRAM = "import sys, cicbench; cicbench.score(*sys.argv[1:])"
PEER_PROGRAM = """
import sys
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer
from pycocotools.coco import COCO

references = COCO(sys.argv[1])
sides = references, references.loadRes(sys.argv[2])
tokens = [PTBTokenizer().tokenize(side.imgToAnns) for side in sides]
tokens[1] = {image: tokens[1][image] for image in tokens[0]}
for metric in (Bleu(4), Rouge(), Cider()):
    metric.compute_score(*tokens)
"""


def run(data: Path, scratch: Path) -> None:
    with_imports(data / "scoring")
    compare("score a first system", ours, peer, data / "scoring", False)
    compare("score a further system", ours, peer, data / "scoring", True)
    isolated(write_coco_submission, data, scratch)
    arguments = ["evaluate", scratch / "bench", scratch / "entry", "--out", scratch / "result"]
    arguments.append("--force")
    against_release("evaluate five stages of coco, on a new BENCH", arguments, keep_cache=False)
    against_release("evaluate five stages of coco", arguments)


def with_imports(folder: Path) -> None:
    references, system = folder / "captions_val2017.json", folder / f"{FIRST}.json"
    command = ["-m", "cicbench", "score", "--references", references, "--hypothesis", system]
    compare_programs(
        {
            "cicbench score, with imports": command,
            "cicbench.score, with imports": ["-c", OUR_PROGRAM, references, system],
        },
        peer=["-c", PEER_PROGRAM, references, system],
    )


def captions(folder: Path, name: str) -> dict[int, list[str]]:
    records = json.loads((folder / f"{name}.json").read_text())
    by_image = defaultdict(list)
    for record in records["annotations"] if isinstance(records, dict) else records:
        by_image[record["image_id"]].append(record["caption"])
    return by_image


def ours(folder: Path, further: bool) -> Callable[[], object]:
    from cicbench import Scorer

    references = captions(folder, "captions_val2017")
    first, second = (
        {image: texts[0] for image, texts in captions(folder, name).items()}
        for name in (FIRST, FURTHER)
    )
    if not further:
        return lambda: Scorer(references).score(first)
    scorer = Scorer(references)
    scorer.score(first)
    return lambda: scorer.score(second)


def peer(folder: Path, further: bool) -> Callable[[], object]:
    """For a further system, the peer too is spared tokenizing the references again."""
    from pycocoevalcap.bleu.bleu import Bleu
    from pycocoevalcap.cider.cider import Cider
    from pycocoevalcap.rouge.rouge import Rouge
    from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

    def tokenize(by_image: dict[int, list[str]]) -> object:
        records = {
            image: [{"caption": text} for text in texts] for image, texts in by_image.items()
        }
        return PTBTokenizer().tokenize(records)

    references = captions(folder, "captions_val2017")
    system = captions(folder, FURTHER if further else FIRST)
    ready = tokenize(references) if further else None

    def work() -> None:
        tokens = ready or tokenize(references), tokenize(system)
        for metric in (Bleu(4), Rouge(), Cider()):
            metric.compute_score(*tokens)

    return work


def write_coco_submission(data: Path, scratch: Path) -> None:
    """Human captions drawn at random, which are more varied, and so slower, than a model's."""
    import cicbench

    bench = cicbench.build_benchmark("coco", data / "coco-fullsize", out=scratch / "bench")
    entry = cicbench.SubmissionWriter(bench, scratch / "entry")
    draw, image_ids = random.Random(0), bench.images("test")["image_id"]
    for task in bench:
        texts = draw.choices(task.captions("train")["text"].tolist(), k=len(image_ids))
        entry.add(task, dict(zip(image_ids, texts, strict=True)))
