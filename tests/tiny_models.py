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


def tokenizer_for(bench, *special, **named):
    blank = transformers.GPT2Tokenizer(
        vocab={"<end>": 0}, merges=[], **dict.fromkeys(["unk_token", "eos_token"], "<end>")
    )
    texts = [*bench.captions("train")["text"], f"user assistant {DEFAULT_PROMPT}"]
    tokenizer = blank.train_new_from_iterator(texts, 400)
    tokenizer.add_special_tokens({"pad_token": "<pad>", "extra_special_tokens": list(special)})
    tokenizer.add_special_tokens({"extra_special_tokens": list(named.values())}, False)
    tokenizer._set_model_specific_special_tokens(named)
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


def chat_with(image):
    return CHAT.replace("<image>", image)


def ids_of(tokenizer, **tokens):
    return {key: tokenizer.convert_tokens_to_ids(token) for key, token in tokens.items()}


def tiny_qwen(bench, folder, family, rope, **vision):
    """An image has as many tokens as its size calls for."""
    marks = ["<|vision_start|>", "<|image_pad|>", "<|vision_end|>", "<|video_pad|>"]
    keys = ["vision_start_token_id", "image_token_id", "vision_end_token_id", "video_token_id"]
    tokenizer, patch = tokenizer_for(bench, *marks), {"patch_size": 8}
    images = transformers.Qwen2VLImageProcessor(min_pixels=256, max_pixels=4096, **patch)
    processor = getattr(transformers, f"{family}Processor")(
        images,
        tokenizer,
        transformers.Qwen2VLVideoProcessor(),
        chat_template=chat_with("".join(marks[:3])),
    )
    text = text_side(tokenizer) | {"rope_parameters": {"rope_type": "default", **rope}}
    sizes = {"hidden_size": 16, "intermediate_size": 16, "out_hidden_size": 32, "num_heads": 2}
    config = getattr(transformers, f"{family}Config")(
        vision_config={"depth": 2, "initializer_range": 0.2, **sizes, **patch, **vision},
        text_config={key: text[key] for key in text.keys() - {"model_type"}} | {"head_dim": 16},
        **ids_of(tokenizer, **dict(zip(keys, marks, strict=True))),
    )
    kind = getattr(transformers, f"{family}ForConditionalGeneration")
    return saved(folder, kind, config, processor)


def tiny_qwen2_5_vl(bench, folder):
    vision = {"window_size": 32, "fullatt_block_indexes": [1]}
    return tiny_qwen(bench, folder, "Qwen2_5_VL", {"mrope_section": [2, 3, 3]}, **vision)


def tiny_qwen3_vl(bench, folder):
    vision = {"deepstack_visual_indexes": [0], "num_position_embeddings": 16}
    return tiny_qwen(bench, folder, "Qwen3VL", {"mrope_section": [4, 2, 2]}, **vision)


def tiny_gemma3(bench, folder):
    """Its image tokens all see each other, and its turns end with a token of their own."""
    marks = {"boi_token": "<boi>", "eoi_token": "<eoi>", "image_token": "<soft>"}
    tokenizer = tokenizer_for(bench, "<turn>", **marks)
    images = transformers.Gemma3ImageProcessor(size={"height": 32, "width": 32})
    chat = chat_with("<boi>").replace("<end>", "<turn>")
    processor = transformers.Gemma3Processor(images, tokenizer, chat, image_seq_length=4)
    ends = [tokenizer.eos_token_id, tokenizer.convert_tokens_to_ids("<turn>")]
    text = {"model_type": "gemma3_text", "head_dim": 16, "eos_token_id": ends}
    config = transformers.Gemma3Config(
        vision_config=VISION,
        text_config=text_side(tokenizer) | text,
        mm_tokens_per_image=4,
        **ids_of(tokenizer, **{f"{key}_index": token for key, token in marks.items()}),
    )

    def with_projection(config):
        model = transformers.Gemma3ForConditionalGeneration(config)
        model.model.multi_modal_projector.mm_input_projection_weight.data.normal_()
        return model

    return saved(folder, with_projection, config, processor)


def tiny_paligemma(bench, folder):
    """It has no chat template, and all of its prompt's tokens see each other."""
    tokenizer = tokenizer_for(bench, image_token="<image>")
    tokenizer.add_special_tokens({"bos_token": "<start>"})
    images = transformers.SiglipImageProcessor(size={"height": 32, "width": 32})
    images.image_seq_length = 16
    processor = transformers.PaliGemmaProcessor(images, tokenizer)
    config = transformers.PaliGemmaConfig(
        vision_config={"model_type": "siglip_vision_model", "projection_dim": 32, **VISION},
        text_config=text_side(tokenizer) | {"model_type": "gemma", "head_dim": 16},
        projection_dim=32,
        **ids_of(tokenizer, image_token_index="<image>"),
    )
    return saved(folder, transformers.PaliGemmaForConditionalGeneration, config, processor)


def tiny_internvl(bench, folder):
    marks = {"start_image_token": "<img>", "end_image_token": "</img>", "video_token": "<video>"}
    tokenizer = tokenizer_for(bench, context_image_token="<image>", **marks)
    images = transformers.GotOcr2ImageProcessor(size={"height": 32, "width": 32})
    videos = transformers.InternVLVideoProcessor()
    processor = transformers.InternVLProcessor(images, tokenizer, videos, 4, CHAT)
    config = transformers.InternVLConfig(
        vision_config=VISION,
        text_config=text_side(tokenizer),
        image_seq_length=4,
        **ids_of(tokenizer, image_token_id="<image>"),
    )
    return saved(folder, transformers.InternVLForConditionalGeneration, config, processor)


def tiny_blip2(bench, folder, **own):
    tokenizer = tokenizer_for(bench, image_token="<image>")
    images = transformers.BlipImageProcessor(size={"height": 32, "width": 32})
    sizes = {"hidden_size": 16, "intermediate_size": 16, "encoder_hidden_size": 16}
    opt = {"model_type": "opt", "hidden_size": 32, "ffn_dim": 32, "word_embed_proj_dim": 32}
    config = transformers.Blip2Config(
        vision_config=VISION,
        qformer_config={**sizes, **LAYER},
        text_config=special_ids(tokenizer) | (own or {**opt, **LAYER, "init_std": 0.2}),
        num_query_tokens=4,
        **ids_of(tokenizer, image_token_index="<image>"),
    )
    processor = transformers.Blip2Processor(images, tokenizer, 4)
    return saved(folder, transformers.Blip2ForConditionalGeneration, config, processor)


def tiny_blip2_t5(bench, folder):
    """Its language model is an encoder and a decoder."""
    sizes = {"d_model": 32, "d_ff": 32, "d_kv": 16, "num_layers": 1, "num_heads": 2}
    return tiny_blip2(bench, folder, model_type="t5", decoder_start_token_id=1, **sizes)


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
