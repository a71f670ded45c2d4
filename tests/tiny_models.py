"""Tiny pretrained models with random weights, saved as the Hub's are. Nothing is downloaded."""

import torch
import transformers

from cicbench.features.prompts import DEFAULT_PROMPT

CHAT = (
    "{% for turn in messages %}{{ turn.role }}:{% for part in turn.content %}"
    "{{ '<image>' if part.type == 'image' else ' ' + part.text }}{% endfor %}<end>\n{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)
LAYER = {"num_hidden_layers": 1, "num_attention_heads": 2, "initializer_range": 0.2}
VISION = {"hidden_size": 16, "intermediate_size": 16, "image_size": 32, "patch_size": 8, **LAYER}


def tokenizer_for(bench, *special):
    blank = transformers.GPT2Tokenizer(
        vocab={"<end>": 0}, merges=[], **dict.fromkeys(["unk_token", "eos_token"], "<end>")
    )
    texts = [*bench.captions("train")["text"], f"user assistant {DEFAULT_PROMPT}"]
    tokenizer = blank.train_new_from_iterator(texts, 400)
    tokenizer.add_special_tokens({"pad_token": "<pad>", "extra_special_tokens": list(special)})
    return tokenizer


def saved(folder, kind, config, reader, dtype="float32"):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        kind(config).to(getattr(torch, dtype)).save_pretrained(folder)
    reader.save_pretrained(folder)
    return folder


def special_ids(tokenizer):
    ends = dict.fromkeys(["bos_token_id", "eos_token_id"], tokenizer.eos_token_id)
    return {"vocab_size": len(tokenizer), "pad_token_id": tokenizer.pad_token_id, **ends}


def text_side(tokenizer):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_key_value_heads": 1}
    return {"model_type": "llama", **sizes, **LAYER, **special_ids(tokenizer)}


def tiny_gpt2(bench, folder, dtype="float32"):
    tokenizer = tokenizer_for(bench)
    config = transformers.GPT2Config(n_positions=64, n_embd=32, **LAYER, **special_ids(tokenizer))
    return saved(folder, transformers.GPT2LMHeadModel, config, tokenizer, dtype)


def tiny_smolvlm(bench, folder):
    tokenizer = tokenizer_for(bench, "<fake_token_around_image>", "<image>", "<global-img>")
    images = transformers.Idefics3ImageProcessor(
        size={"longest_edge": 64}, max_image_size={"longest_edge": 32}
    )
    processor = transformers.Idefics3Processor(images, tokenizer, 4, chat_template=CHAT)
    config = transformers.Idefics3Config(
        vision_config=VISION,
        text_config=text_side(tokenizer),
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        pad_token_id=tokenizer.pad_token_id,
    )
    return saved(folder, transformers.Idefics3ForConditionalGeneration, config, processor)


def tiny_llava(bench, folder, family="Llava", **tiles):
    tokenizer = tokenizer_for(bench, "<image>")
    kind = {part: getattr(transformers, family + part) for part in ("Processor", "Config")}
    images = getattr(transformers, f"{family}ImageProcessor")(
        size={"shortest_edge": 32}, crop_size={"height": 32, "width": 32}, **tiles
    )
    processor = kind["Processor"](
        images,
        tokenizer,
        patch_size=8,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template=CHAT,
    )
    config = kind["Config"](
        vision_config={"model_type": "clip_vision_model", **VISION},
        text_config=text_side(tokenizer),
        image_token_index=tokenizer.convert_tokens_to_ids("<image>"),
        vision_feature_layer=-1,
        **tiles,
    )
    model = getattr(transformers, f"{family}ForConditionalGeneration")
    return saved(folder, model, config, processor)


def tiny_llava_next(bench, folder):
    """It cuts an image into tiles, so its number of image tokens varies."""
    return tiny_llava(bench, folder, "LlavaNext", image_grid_pinpoints=[[32, 64], [64, 64]])


def tiny_language_model(bench, folder, model_type, **own):
    tokenizer = tokenizer_for(bench)
    config = transformers.AutoConfig.for_model(
        **text_side(tokenizer) | {"model_type": model_type, **own}
    )
    return saved(folder, transformers.AutoModelForCausalLM.from_config, config, tokenizer)


def bert_tokenizer(bench):
    """It puts [CLS] before a text, and [SEP] after it."""
    words = sorted(set(" ".join(bench.captions("train")["text"]).lower().split()))
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "[DEC]", *words]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    return transformers.BertTokenizer(vocab=vocabulary, bos_token="[DEC]", eos_token="[SEP]")


def tiny_git(bench, folder):
    tokenizer = bert_tokenizer(bench)
    images = transformers.CLIPImageProcessor(
        size={"shortest_edge": 32}, crop_size={"height": 32, "width": 32}
    )
    config = transformers.GitConfig(
        vision_config=VISION,
        hidden_size=16,
        intermediate_size=16,
        **LAYER,
        **special_ids(tokenizer),
    )
    processor = transformers.GitProcessor(images, tokenizer)
    return saved(folder, transformers.GitForCausalLM, config, processor)


def tiny_vit_gpt2(bench, folder):
    """Its tokenizer and its image processor are saved apart, with no processor around them."""
    tokenizer = tokenizer_for(bench)
    config = transformers.VisionEncoderDecoderConfig.from_encoder_decoder_configs(
        transformers.ViTConfig(**VISION),
        transformers.GPT2Config(n_embd=16, **LAYER, **special_ids(tokenizer)),
        decoder_start_token_id=tokenizer.eos_token_id,
    )
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)
    return saved(folder, transformers.VisionEncoderDecoderModel, config, tokenizer)


def tiny_blip(bench, folder):
    """It has no chat template and no image tokens: its text attends to the image."""
    tokenizer = bert_tokenizer(bench)
    images = transformers.BlipImageProcessor(size={"height": 32, "width": 32})
    sizes = {"hidden_size": 16, "intermediate_size": 16, "encoder_hidden_size": 16}
    text = {**sizes, **LAYER, **special_ids(tokenizer), "sep_token_id": tokenizer.eos_token_id}
    text["bos_token_id"] = tokenizer.bos_token_id
    config = transformers.BlipConfig(vision_config=VISION, text_config=text)
    processor = transformers.BlipProcessor(images, tokenizer)
    return saved(folder, transformers.BlipForConditionalGeneration, config, processor)
