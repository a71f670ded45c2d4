"""A loop of your own: image features become a prefix for GPT-2, which LoRA fine-tunes.

    pip install "cicbench[hf]"
    python baselines/gpt2_lora.py BENCH FEATURES OUT

OUT then holds each stage's captions and its adapter, and enters by either route:

    cicbench evaluate BENCH OUT --out RESULT
    cicbench evaluate BENCH OUT --out RESULT --model baselines.gpt2_lora:load --images IMAGES
"""

import argparse
import json
import random
from collections.abc import Sequence
from pathlib import Path

import peft
import safetensors.torch
import torch
import transformers
from torch import Tensor, nn

import cicbench

BASE = "distilbert/distilgpt2"
PREFIX_LENGTH = 4
LORA_RANK = 8
BATCH_SIZE = 32
LEARNING_RATE = 1e-3
MOST_TOKENS = 30


class PrefixCaptioner(nn.Module):
    """It has one set of weights for all tasks, so it is never told the task."""

    def __init__(self, base: str, feature_size: int, method: str, adapter: Path | None = None):
        super().__init__()
        self.about = {"base": base, "feature_size": feature_size, "method": method}
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(base)
        gpt2 = transformers.AutoModelForCausalLM.from_pretrained(base, use_kernels=False)
        if adapter:
            self.gpt2 = peft.PeftModel.from_pretrained(gpt2, adapter)
        else:
            lora = peft.LoraConfig(r=LORA_RANK, target_modules=["c_attn"], fan_in_fan_out=True)
            self.gpt2 = peft.get_peft_model(gpt2, lora)
        self.prefix = nn.Sequential(
            nn.LayerNorm(feature_size, elementwise_affine=False),  # encoders differ in scale
            nn.Linear(feature_size, PREFIX_LENGTH * gpt2.config.hidden_size),
            nn.Unflatten(1, (PREFIX_LENGTH, -1)),
        )
        self.eval()  # no dropout, in training either

    def loss(self, features: Tensor, texts: Sequence[str]) -> Tensor:
        end, device = self.tokenizer.eos_token_id, self.gpt2.device
        captions = [torch.tensor([*ids, end]) for ids in self.tokenizer(list(texts))["input_ids"]]
        targets = nn.utils.rnn.pad_sequence(captions, True, padding_value=-1).to(device)
        words = self.gpt2.get_input_embeddings()(targets[:, :-1].clamp(min=0))
        inputs = torch.cat([self.prefix(features.to(device)).to(words.dtype), words], 1)
        states = self.gpt2.transformer(inputs_embeds=inputs, use_cache=False).last_hidden_state
        is_real = targets >= 0  # logits for the padding would be half of the work
        logits = self.gpt2.lm_head(states[:, PREFIX_LENGTH - 1 :][is_real])
        return nn.functional.cross_entropy(logits.float(), targets[is_real])

    @torch.no_grad()
    def write(self, features: Tensor) -> list[str]:
        texts = []
        for batch in features.split(64):
            prefix = self.prefix(batch.to(self.gpt2.device)).to(self.gpt2.dtype)
            tokens = self.gpt2.generate(
                inputs_embeds=prefix,
                attention_mask=prefix.new_ones(prefix.shape[:2], dtype=torch.long),
                do_sample=False,
                max_new_tokens=MOST_TOKENS,
                pad_token_id=self.tokenizer.eos_token_id,
            )
            texts += self.tokenizer.batch_decode(tokens, skip_special_tokens=True)
        return texts

    def save(self, folder: Path) -> None:
        self.gpt2.save_pretrained(folder, save_embedding_layers=False)
        safetensors.torch.save_model(self.prefix, str(folder / "prefix.safetensors"))
        (folder / "about.json").write_text(json.dumps(self.about))


class FromImages:
    """The factory for --model, and the captioner that it gives."""

    def __init__(self, folder: Path, device: str):
        about = json.loads((folder / "about.json").read_text())
        self.encoder = cicbench.load_encoder(about["method"], device)
        self.model = PrefixCaptioner(**about, adapter=folder).to(device)
        safetensors.torch.load_model(self.model.prefix, folder / "prefix.safetensors")

    def caption(self, image_paths: Sequence[Path], task: str | None) -> list[str]:
        return self.model.write(self.encoder.pooled(image_paths))


load = FromImages


def learn(
    model: PrefixCaptioner, task: cicbench.Task, features: cicbench.Features, epochs: int
) -> None:
    captions = task.captions("train")
    pairs = list(zip(captions["image_id"], captions["text"], strict=True))
    batches = []
    for _ in range(epochs):
        random.shuffle(pairs)
        pairs.sort(key=lambda pair: len(pair[1].split()))  # like lengths need little padding
        epoch = [pairs[start : start + BATCH_SIZE] for start in range(0, len(pairs), BATCH_SIZE)]
        batches += random.sample(epoch, len(epoch))

    optimizer = torch.optim.Adam([w for w in model.parameters() if w.requires_grad], LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, len(batches))
    for step, batch in enumerate(batches, start=1):
        image_ids, texts = zip(*batch, strict=True)
        loss = model.loss(torch.from_numpy(features.pooled(image_ids)), texts)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % 50 == 0:
            print(f"{task.name}, step {step}/{len(batches)}: loss {loss.item():.3f}", flush=True)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Fine-tune GPT-2 with LoRA, task by task.")
    for name in ("bench", "features", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--base", default=BASE, help="a GPT-2's name or folder")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)

    bench = cicbench.load_benchmark(options.bench)
    features = cicbench.load_features(options.features, bench)
    transformers.set_seed(options.seed)
    model = PrefixCaptioner(options.base, features.size, features.method)
    model.to("cuda" if torch.cuda.is_available() else "cpu")
    entry = cicbench.SubmissionWriter(
        bench,
        options.out,
        name=f"{Path(options.base).name}-lora",
        seed=options.seed,
        code="baselines/gpt2_lora.py",
        encoder=features.encoder,
        images=features.images,
        pretraining="unknown",  # the encoder's ImageNet, for one, holds photographs from Flickr
        from_scratch=False,
        decoding="greedy",
        parameters=sum(weights.numel() for weights in model.parameters()),
        parameters_per_task=0,
        task_identity=False,
        old_data=False,
        settings={"base": options.base, "epochs": options.epochs, "learning_rate": LEARNING_RATE},
    )

    def predict(image_ids: Sequence[str]) -> dict[str, str]:
        texts = model.write(torch.from_numpy(features.pooled(image_ids)))
        return dict(zip(image_ids, texts, strict=True))

    test_ids = bench.images("test")["image_id"].tolist()
    entry.add("before", predict(test_ids))
    model.save(entry.checkpoint_path("before"))
    for task in bench:
        learn(model, task, features, options.epochs)
        scores = cicbench.score_task(task, predict(task.images("val")["image_id"].tolist()))
        print(f"{task.name}: validation BLEU-4 {scores['bleu4']:.4f}", flush=True)
        entry.add(task, predict(test_ids))
        model.save(entry.checkpoint_path(task))


if __name__ == "__main__":
    main()
