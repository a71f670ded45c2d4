"""A vision-language model as transformers' own documentation uses it, with nothing of ours."""

import torch
import transformers
from PIL import Image

PROMPT = "Describe the image in one short sentence."


def load(model):
    kind = transformers.AutoModelForImageTextToText
    processor = transformers.AutoProcessor.from_pretrained(model)
    processor.image_processor.do_image_splitting = False
    return kind.from_pretrained(model, dtype=torch.float32), processor


def inputs(processor, path, prompt=PROMPT, ending=""):
    asked = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": prompt}]}]
    text = processor.apply_chat_template(asked, add_generation_prompt=True) + ending
    return processor(text=text, images=[Image.open(path).convert("RGB")], return_tensors="pt")


def caption(model, processor, path, tokens, prompt=PROMPT):
    given = inputs(processor, path, prompt)
    written = model.generate(**given, max_new_tokens=tokens, do_sample=False)
    text = processor.decode(written[0, given["input_ids"].shape[1] :], skip_special_tokens=True)
    return " ".join(text.split())


def summed_loss(model, processor, path, text):
    """Give the loss of one caption, as a sum over its tokens, and how many those are."""
    answer = f" {text}{processor.tokenizer.eos_token}"
    given, tokens = (
        inputs(processor, path, ending=answer),
        len(processor.tokenizer.tokenize(answer)),
    )
    labels = given["input_ids"].clone()
    labels[:, :-tokens] = -100
    return model(**given, labels=labels).loss * tokens, tokens
