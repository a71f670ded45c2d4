"""Captions as other projects and models write them get the clean score, or a refusal."""

import io
import json
import shutil

import pandas as pd
import pytest

import cicbench
from helpers import PETS, PETS_RECIPE, cli, coco_oracle, pets, refused, write, write_rows

TRUTH = {
    "1.jpg": ["a dog runs on the grass", "a brown dog is running outside"],
    "2.jpg": ["a cat sits on a red mat", "a cat is resting"],
    "3.jpg": ["two men ride bikes down a road", "cyclists on a road"],
}
WRITTEN = {
    "1.jpg": "a dog runs on the sand",
    "2.jpg": "a cat sits on a mat",
    "3.jpg": "two men ride on a road",
}
PAIRS = [(key, text) for key, texts in TRUTH.items() for text in texts]
FRAME = pd.DataFrame(PETS[1:], columns=PETS[0])


def right(truth=TRUTH, written=WRITTEN):
    references = [[text.split() for text in texts] for texts in truth.values()]
    return pytest.approx(coco_oracle(references, [written[key].split() for key in truth]))


def scored(references=TRUTH, hypotheses=WRITTEN, **options):
    scores = cicbench.score(references, hypotheses, **options)
    return {key: value for key, value in scores.items() if key not in ("meteor", "signature")}


def records(**columns):
    """One record for each image. Each column is a function of the image's name."""
    return [{"image": key} | {name: get(key) for name, get in columns.items()} for key in TRUTH]


def first_truth(key):
    return TRUTH[key][0]


def workbook(**sheets):
    with pd.ExcelWriter(file := io.BytesIO(), engine="openpyxl") as writer:
        for name, rows in sheets.items():
            pd.DataFrame(rows).to_excel(writer, sheet_name=name, index=False)
    return file.getvalue()


def splits_like_pets(tmp_path, source):
    clean = pets(tmp_path / "clean")
    built = cicbench.build_benchmark(tmp_path / "clean/pets.toml", source)
    return built.fingerprint == clean.fingerprint


@pytest.mark.parametrize("heading", ["prediction", "generated_caption", "output", "blip2", "text"])
def test_the_truth_beside_the_models_text(heading):
    both = records(caption=first_truth, **{heading: WRITTEN.get})
    with refused(heading, "--hypothesis-key"):
        scored(hypotheses=both)
    assert scored(hypotheses=both, hypothesis_key=heading) == right()
    assert scored(hypotheses=both, caption_key=heading) == right()
    assert scored(hypotheses=both, caption_key="caption")["bleu4"] == pytest.approx(1)


@pytest.mark.parametrize(
    "prediction",
    [
        lambda key: WRITTEN[key].split(),
        lambda key: WRITTEN[key].split()[-1] + "s",
        lambda key: [{"generated_text": WRITTEN[key]}],
        lambda key: WRITTEN[key] if key == "1.jpg" else first_truth(key),
    ],
    ids=["words", "one word", "records", "mostly learned by heart"],
)
def test_the_truth_beside_a_models_text_of_another_shape(prediction):
    with refused("prediction", "--hypothesis-key"):
        scored(hypotheses=records(caption=first_truth, prediction=prediction))


@pytest.mark.parametrize("header", [("caption", "caption.1"), ("text_1", "text_2")])
def test_every_numbered_column_of_references_is_read(tmp_path, header):
    rows = [("image", *header), *((key, *texts) for key, texts in TRUTH.items())]
    assert scored(write_rows(tmp_path / "a.csv", rows)) == right()


def test_a_captions_words_are_not_taken_for_references():
    with refused("record 1", "the words of one caption"):
        scored({key: first_truth(key).split() for key in TRUTH})


def test_a_truth_that_the_references_lack_beside_the_models_text():
    with refused("result.prediction"):
        scored(
            hypotheses=records(
                caption="another view of {}!".format, result=lambda k: {"prediction": WRITTEN[k]}
            )
        )


def test_the_truth_beside_the_models_text_in_a_submission(tmp_path):
    bench = pets(tmp_path)
    rows = [
        {"image": image, "caption": text, "blip": f"pet no {image}!"} for image, text, *_ in PETS
    ]
    write(tmp_path / "entry/after-cats.json", rows[4:6])
    with refused("after-cats.json", "blip"):
        cicbench.evaluate(bench, tmp_path / "entry")


def test_the_models_text_beside_the_truth_in_the_references():
    both = records(caption=lambda key: "some other system", ground_truth=TRUTH.get)
    with refused("ground_truth", "--reference-key"):
        scored(both)
    assert scored(both, reference_key="ground_truth") == right()


@pytest.mark.parametrize("written", [WRITTEN, {key: first_truth(key) for key in TRUTH}])
def test_other_text_is_no_reason_to_refuse(written, capsys):
    rows = records(
        caption=written.get,
        prompt="What is in {} here?".format,
        source="my photos/{}".format,
        model=lambda key: "our large model",
        generated_at=lambda key: "2026-01-01 12:00",
        raw_output=lambda key: f"Caption: {written[key]}",
    )
    assert scored(hypotheses=rows) == right(written=written)
    assert capsys.readouterr().err == ""


def test_the_truth_under_its_own_name_is_no_reason_to_refuse():
    assert scored(hypotheses=records(caption=WRITTEN.get, gt=first_truth)) == right()


def test_options_that_change_nothing_are_accepted(tmp_path):
    keys = dict.fromkeys(["caption_key", "reference_key", "hypothesis_key"], "caption")
    assert scored(images=tmp_path, **keys) == right()
    assert scored(list(TRUTH.values()), list(WRITTEN.values()), subset=True) == right()


def test_a_key_for_each_side(tmp_path):
    rows = [
        {"doc_id": n, "target": TRUTH[key], "resps": [[WRITTEN[key]]], "input": "Describe it."}
        for n, key in enumerate(TRUTH)
    ]
    path = write(tmp_path / "both.jsonl", "\n".join(map(json.dumps, rows)))
    copy = shutil.copy(path, tmp_path / "copy.jsonl")
    keys = ["--id-key", "doc_id", "--reference-key", "target", "--hypothesis-key", "resps"]
    for other in (path, copy):
        done = cli("score", "--references", path, "--hypothesis", other, "--json", *keys)
        assert {k: v for k, v in json.loads(done.stdout).items() if k in scored()} == right()
    with refused("own copy", "--reference-key"):
        scored(path, copy, id_key="doc_id", caption_key="resps")
    with refused("captoin", "Did you mean 'caption'"):
        scored(reference_key="captoin")


@pytest.mark.parametrize(
    ("key", "record"),
    [
        ("best.text", lambda text: {"best": {"text": text, "score": -1}}),
        ("best.text", lambda text: {"best.text": text, "best": {"text": "no"}}),
        ("beams.0.text", lambda text: {"beams": [{"text": text}, {"text": "no"}]}),
        ("beams.text", lambda text: {"beams": [{"text": text}]}),
    ],
)
def test_a_key_may_be_a_dotted_path(key, record):
    rows = [{"meta": {"photo": image}} | record(text) for image, text in WRITTEN.items()]
    for given in (rows, pd.DataFrame(rows), {"results": rows}):
        assert scored(hypotheses=given, id_key="meta.photo", hypothesis_key=key) == right()
    by_id = {image: record(text) for image, text in WRITTEN.items()}
    assert scored(hypotheses=by_id, caption_key=key) == right()


@pytest.mark.parametrize(
    "form",
    [
        "startseq {} endseq",
        "<start> {} <end>",
        "<START> {} <END>. <pad> <pad>",
        "</s><s>{}</s>",
        "[CLS] {} [SEP]" + " [PAD]" * 2000,
        "START {} END",
        "_start_ {} _end_",
        "<begin> {} <endofsentence>",
        "< start > {} < end >",
        "sostok {} eostok",
        "startcap {} endcap",
        "<BOS> {} <EOS> <NULL>",
        "USER: <image>\nDescribe it. ASSISTANT: {}",
        "[INST] Describe it. [/INST] {}</s>",
        "<|user|>Describe it.<|end|><|assistant|>{}<|end|>",
        "<think>Hmm.</think> Here it is: <answer>{}</answer>",
        "<|channel>thought\nHmm.<channel|>{}<turn|>",
        "{}<|im_end|>\n<|endoftext|>",
        "{}<end_of_utterance>",
        "{}<\uff5cend\u2581of\u2581sentence\uff5c>",
        "<think>\nIt is a photo.\n</think>\n\n{}<|im_end|>",
        "It is a photo. " * 1000 + "</think>{}",
        "<thinking>Hmm.</thinking> <answer>{}</answer>",
        "<|im_start|>user\nDescribe it.<|im_end|>\n<|im_start|>assistant\n{}",
        "system\nYou are helpful.\nuser\nDescribe it.\nassistant\n{}",
        "User:\n\nDescribe it.\nAssistant: {}",
        "<|START_THINKING|>Hmm.<|END_THINKING|><|START_RESPONSE|>{}<|END_RESPONSE|>",
        "<|think|>Hmm.<|/think|>{}[|endofturn|]",
        "<REASONING>Hmm.</REASONING><CONCLUSION>{}</CONCLUSION>",
    ],
    ids=lambda form: ascii(form[:30]),
)
def test_markers_and_reasoning_are_removed_everywhere(tmp_path, form):
    marked = {key: form.format(text) for key, text in WRITTEN.items()}
    truth = {key: list(map(form.format, texts)) for key, texts in TRUTH.items()}
    assert scored(hypotheses=marked) == scored(truth) == right()
    rows = [[image, form.format(text), *rest] for image, text, *rest in PETS[1:]]
    assert splits_like_pets(tmp_path, write_rows(tmp_path / "marked.csv", [PETS[0], *rows]))


@pytest.mark.parametrize(
    "text",
    [
        *("start of a race that ends at the end", "a sign says <end> here", "a <unk>", "dead end"),
        *("toys on an endcap", "SHOP ASSISTANT: a badge", "[thinking] a man", "a Canon EOS"),
        "start flag at the track end",
    ],
)
def test_what_only_looks_like_a_marker_stays(tmp_path, text):
    bench = pets(tmp_path, [*PETS, ["9.jpg", text, "cats", "train"]])
    assert text in bench.captions()["text"].tolist()


def test_no_tokenizer_leaves_text_as_it_is():
    marked = {key: f"<s> {text} </s>" for key, text in WRITTEN.items()}
    assert scored(hypotheses=marked, tokenizer="none") == right(written=marked)


def test_the_end_marker_that_paper_stores_stays(tmp_path):
    rows = [
        *PETS,
        ["5.jpg", "main st. dogs", "dogs", "train"],
        ["9.jpg", "st. dogs", "dogs", "test"],
    ]
    task = pets(tmp_path, rows, f"text = 'paper'\n{PETS_RECIPE}")["dogs"]

    def bleu1(text):
        captions = {"7.jpg": "a dog", "8.jpg": "dogs", "9.jpg": text}
        return cicbench.score_task(task, captions, "test")["bleu1"]

    assert bleu1("dogs st. <end>") == bleu1("st. dogs") != bleu1("dogs st.")
    assert bleu1("<start> Dogs st. <end>") == bleu1("dogs st.")


@pytest.mark.parametrize(
    "text",
    ["<think>It is a", "<s> <think>Hmm.</think><think>Or", "So. <think>A", "<|begin_of_thought|>A"],
)
def test_reasoning_that_never_ends_is_refused(text):
    with refused("image 2.jpg", "reasoning never ends"):
        scored(hypotheses=WRITTEN | {"2.jpg": text})


@pytest.mark.parametrize(
    "extra",
    [
        *("", " \n", "\u200b", None, float("nan"), "<start> <end>"),
        *("{}", "{}#0", "my photos/{}", "https://example.org/{}?w=3"),
    ],
)
def test_a_blank_reference_or_the_images_path_is_left_out(extra):
    truth = {
        key: [extra.format(key) if type(extra) is str else extra, *texts]
        for key, texts in TRUTH.items()
    }
    assert scored(truth) == right()
    with refused("has no reference"):
        scored({key: texts[:1] for key, texts in truth.items()})


@pytest.mark.parametrize("missing", ["#N/A", "NA", "nan", "NaN", "<NA>", "None", "NULL"])
def test_a_missing_value_is_no_reference(tmp_path, missing):
    rows = [(key, *texts, missing) for key, texts in TRUTH.items()]
    header = ("image", "caption_1", "caption_2", "caption_3")
    assert scored(write_rows(tmp_path / "a.csv", [header, *rows])) == right()


def test_an_id_or_a_hypothesis_na_stays_text():
    truth, written = TRUTH | {"NA": ["na na na"]}, WRITTEN | {"NA": "NA"}
    assert scored(truth, written) == right(truth, written | {"NA": "na"})


def test_a_lone_full_stop_is_a_reference_as_in_rsicd():
    truth = {key: [*texts, "."] for key, texts in TRUTH.items()}
    assert scored(truth) == right({key: [*texts, ""] for key, texts in TRUTH.items()})


@pytest.mark.parametrize(
    "form",
    [
        "{} | {}",
        "{}|||{}",
        "{};{}",
        "{}; {}",
        "{}\n{}",
        "[{}, {}]",
        "{} / {}",
        "{}<br>{}",
        "{} </s> {}",
        "{} # {}",
        "{} @@ {}",
        "{}\uff1b{}",
    ],
)
def test_references_that_were_joined_in_one_cell_are_refused(tmp_path, form):
    rows = [(key, form.format(*texts)) for key, texts in TRUTH.items()]
    with refused("joined.csv, line 2", "several captions in one"):
        scored(write_rows(tmp_path / "joined.csv", [("image", "caption"), *rows]))
    assert scored({key: [text] for key, text in rows})["bleu1"] > 0


@pytest.mark.parametrize(
    "form", ["{0}; clouds pass overhead", "{0}.\nThe view shows {1}", "{0}. It is day.\n\n{1}"]
)
def test_long_references_with_a_semicolon_or_a_line_break_are_read(form):
    truth = {key: form.format(*texts) for key, texts in TRUTH.items()}
    words = {key: [text.lower().translate({46: "", 59: ""})] for key, text in truth.items()}
    assert scored(truth) == right(words)


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("order", [1, -1], ids=["image first", "image last"])
@pytest.mark.parametrize("ending", [".jpg", ""])
def test_a_stray_quote_is_refused_and_paragraphs_are_read(
    tmp_path, capsys, separator, order, ending
):
    header = [["image", "caption"][::order]]
    rows = [[key.replace(".jpg", ending), text] for key, text in PAIRS]
    paragraphs = [[key, text.replace(" ", "\n\n", 1) + f"{separator} ."] for key, text in rows]
    saved = header + [row[::order] for row in paragraphs]
    assert scored(write_rows(tmp_path / "a.csv", saved, delimiter=separator)) == right()
    assert capsys.readouterr().err == ""
    rows[1][1], rows[2][1] = '"' + rows[1][1], rows[2][1] + '"'
    text = "\n".join(map(separator.join, header + [row[::order] for row in rows]))
    with refused("b.csv, line 3: a double quote"):
        scored(write(tmp_path / "b.csv", text))


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ('["a", "dog"]', "-lsb- a dog -rsb-"),
        ("['a dog']", "-lsb- a dog -rsb-"),
        ('{"caption": "a dog"}', "-lcb- caption a dog -rcb-"),
        ("['a dog", "-lsb- a dog"),
    ],
)
def test_a_models_text_is_never_parsed(tmp_path, text, tokens):
    written = WRITTEN | {"1.jpg": text}
    rows = records(caption=written.get)
    expected = right(written=WRITTEN | {"1.jpg": tokens})
    for given in (
        written,
        rows,
        pd.DataFrame(rows),
        write(tmp_path / "a.json", written),
        write(tmp_path / "a.csv", pd.DataFrame(rows).to_csv()),
        write(tmp_path / "a.xlsx", workbook(results=rows)),
    ):
        assert scored(hypotheses=given) == expected
    for given in (list(written.values()), write(tmp_path / "a.txt", "\n".join(written.values()))):
        assert scored(list(TRUTH.values()), given) == expected
    captions = {"3.jpg": text, "4.jpg": "a cat"}
    write(tmp_path / "entry/after-cats.json", captions)
    result = cicbench.evaluate(pets(tmp_path), tmp_path / "entry")
    assert sorted(result.captions["text"]) == sorted(captions.values())


def test_a_table_that_batch_decode_left_is_unwrapped(tmp_path):
    frame = pd.DataFrame(records(caption=lambda key: str([WRITTEN[key]])))
    assert scored(hypotheses=frame) == right()
    assert scored(hypotheses=write(tmp_path / "a.csv", frame.to_csv())) == right()


@pytest.mark.parametrize(
    ("cells", "phrase"),
    [
        (["[{'raw': 'a dog'}]"] * 3, "list of quoted texts"),
        (["['a dog', 'a pup']", "['a cat', 'a kit", "['men']"], "line 3"),
        (["a dog", "['a cat', 'a kitten']", "men"], "line 3"),
    ],
)
def test_references_that_are_only_partly_lists(tmp_path, cells, phrase):
    rows = [("image", "caption"), *zip(TRUTH, cells, strict=True)]
    with refused("a.csv", phrase):
        scored(write_rows(tmp_path / "a.csv", rows))


def test_a_lone_reference_among_lists(tmp_path):
    truth = TRUTH | {"2.jpg": ["a cat is resting"]}
    rows = [(key, texts if texts[1:] else texts[0]) for key, texts in truth.items()]
    assert scored(write_rows(tmp_path / "a.csv", [("image", "caption"), *rows])) == right(truth)


def test_a_workbook_with_both_sides(tmp_path):
    rows = [
        {"index": n, "answer": str(TRUTH[key]), "prediction": WRITTEN[key] + "_x000D_"}
        for n, key in enumerate(TRUTH)
    ]
    path = write(tmp_path / "a.xlsx", workbook(notes=[{"by": "us"}], results=rows))
    keys = {"id_key": "index", "reference_key": "answer", "hypothesis_key": "prediction"}
    assert scored(path, path, **keys) == right()
    with refused("several tables: one, two"):
        scored(write(path, workbook(one=rows, two=rows)), path, **keys)


def llava(image, text):
    turns = [{"from": "human", "value": "<image>\nDescribe it."}, {"from": "gpt", "value": text}]
    return {"id": "r1", "image": image, "conversations": turns}


def chat(image, text):
    turns = [{"role": "user", "content": "<image>"}, {"role": "assistant", "content": text}]
    return {"messages": [{"role": "system", "content": "Be brief."}, *turns], "images": [image]}


def chat_in_parts(image, text):
    asked = [{"type": "image", "image": image}, {"type": "text", "text": "Describe it."}]
    parts = [{"type": "thinking", "text": "A photo."}, {"type": "text", "text": text}]
    answer = {"role": "assistant", "content": parts}
    return {"messages": [{"role": "user", "content": asked}, answer]}


@pytest.mark.parametrize("layout", [llava, chat, chat_in_parts])
def test_the_assistants_turn_is_the_caption(tmp_path, layout):
    assert scored([layout(*pair) for pair in PAIRS]) == right()
    assert scored(hypotheses=[layout(*pair) for pair in WRITTEN.items()]) == right()
    rows = [layout(*row[:2]) | {"label": row[2], "split": row[3]} for row in PETS[1:]]
    assert splits_like_pets(tmp_path, write(tmp_path / "chat.json", rows))


def test_a_conversation_of_several_rounds_is_refused():
    rows = [llava(*pair) for pair in PAIRS]
    rows[1]["conversations"] *= 2
    with refused("record 2", "2 turns of the assistant"):
        scored(rows)


def test_a_list_or_a_worksheet_for_each_split(tmp_path):
    lists = {
        name: rows.drop(columns="split").to_dict("records") for name, rows in FRAME.groupby("split")
    }
    assert splits_like_pets(tmp_path, write(tmp_path / "a.json", {"info": "ours"} | lists))
    assert splits_like_pets(tmp_path, write(tmp_path / "a.xlsx", workbook(**lists)))


def test_a_split_column_is_known_by_its_values(tmp_path):
    text = FRAME.rename(columns={"split": "fold"}).to_csv()
    assert splits_like_pets(tmp_path, write(tmp_path / "a.csv", text))


def test_numbers_that_fit_both_the_ids_and_the_file_names_are_refused():
    shifted = {"1.jpg": 2, "2.jpg": 3, "3.jpg": 1}
    truth = records(id=shifted.get, caption=TRUTH.get)
    by_number = [{"id": shifted[key], "caption": text} for key, text in WRITTEN.items()]
    with refused("both id and image", "--id-key"):
        scored(truth, by_number)
    assert scored(truth, by_number, id_key="id") == scored(truth) == right()


def test_a_list_that_is_no_split_is_not_dropped(tmp_path):
    rows = [{"image": image, "caption": text, "label": label} for image, text, label, _ in PETS[1:]]
    write(tmp_path / "pets.json", {"train": rows[:1], "eval": rows[1:2], "test": rows[2:]})
    pets(tmp_path)
    with refused("pets.json", "'eval'", "train, val or test"):
        cicbench.build_benchmark(tmp_path / "pets.toml", tmp_path / "pets.json")


@pytest.mark.parametrize("form", ["{}2017", "{}_set"])
def test_the_folders_of_splits_may_have_longer_names(tmp_path, form):
    for image, text, label, split in PETS[1:]:
        path = write(tmp_path / "all" / form.format(split) / label / image, "")
        with path.with_suffix(".txt").open("a", encoding="utf-8") as file:
            print(text, file=file)
    clean = pets(tmp_path)
    found = cicbench.build_benchmark(tmp_path / "pets.toml", tmp_path / "all")
    for split in ("train", "val", "test"):
        assert sorted(found.captions(split)["text"]) == sorted(clean.captions(split)["text"])


@pytest.mark.parametrize(
    "wrap",
    [
        lambda text: [{"generated_text": text}],
        lambda text: {"caption": text},
        lambda text: f"Message(content={text!r})",
        lambda text: list(map(len, text.split())),
        "start {} end".format,
        str.split,
        str.encode,
    ],
)
def test_objects_printed_into_every_cell_are_refused(tmp_path, wrap):
    printed = {key: str(wrap(text)) for key, text in WRITTEN.items()}
    table = write_rows(tmp_path / "a.csv", [("image", "caption"), *printed.items()])
    for sides in ((TRUTH, table), (TRUTH, printed), (table, WRITTEN)):
        with refused("caption"):
            scored(*sides)
    assert scored(hypotheses=WRITTEN | {"1.jpg": printed["1.jpg"]})["bleu1"] > 0


@pytest.mark.parametrize("key", ["workers.answers.0.text", "workers.answers.text"])
def test_a_key_through_two_lists_finds_every_reference(key):
    rows = records(workers=lambda key: [{"answers": [{"text": [text]}]} for text in TRUTH[key]])
    assert scored(rows, reference_key=key) == right()


def test_captions_that_are_records_are_told_their_key():
    rows = records(captions=lambda key: [{"by": "ann", "text": text} for text in TRUTH[key]])
    with refused("--reference-key captions.text"):
        scored(rows)
    assert scored(rows, reference_key="captions.text") == right()


@pytest.mark.parametrize("ending", ["json", "csv", "xlsx"])
def test_records_with_no_ids_are_matched_in_order(tmp_path, ending):
    def saved(rows):
        texts = {"json": rows, "csv": pd.DataFrame(rows).to_csv(), "xlsx": workbook(a=rows)}
        return write(tmp_path / f"a.{ending}", texts[ending])

    keys = {"reference_key": "truth", "hypothesis_key": "pred"}
    rows = [{"pred": WRITTEN[key], "truth": TRUTH[key]} for key in TRUTH]
    assert scored(saved(rows), saved(rows), **keys) == right()
    rows = [row | {"photo": key} for row, key in zip(rows, TRUTH, strict=True)]
    with refused("photo", "--id-key"):
        scored(saved(rows), saved(rows), **keys)
    assert scored(saved(rows), saved(rows), id_key="photo", **keys) == right()


def test_blank_lines_after_the_last_caption_are_dropped(tmp_path):
    def saved(name, texts, blanks):
        return write(tmp_path / name, "\n".join(texts) + "\n" * blanks)

    truth = [saved(f"{n}.txt", [texts[n] for texts in TRUTH.values()], 2 * n) for n in (0, 1)]
    assert scored(truth, saved("a.txt", WRITTEN.values(), 3)) == right()
    written = WRITTEN | {"3.jpg": ""}
    assert scored(truth, saved("a.txt", written.values(), 3)) == right(written=written)
    with refused("4 captions", "aligned"):
        scored(truth, saved("a.txt", ["", *WRITTEN.values()], 2))


def test_ids_in_an_unnamed_index_are_never_matched_by_order(tmp_path):
    truth = pd.DataFrame({"caption": {key: first_truth(key) for key in TRUTH}})
    for given in (truth, write(tmp_path / "a.csv", truth.to_csv())):
        with refused("--id-key"):
            scored(given, list(WRITTEN.values()))
