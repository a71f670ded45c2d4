"""Meteor 1.5 (Denkowski and Lavie, 2014). Its Java program aligns; the pooling is done here."""

import contextlib
import hashlib
import importlib.util
import queue
import shutil
import subprocess
import tempfile
import threading
from pathlib import Path

import numpy as np

from cicbench.errors import CicbenchError, missing_extra
from cicbench.metrics.metric import Hypotheses, Metric, References
from cicbench.metrics.ngrams import Floats, Statistics
from cicbench.text.protocols import Tokens

COLUMNS = (
    "meteor_matched",
    "meteor_length",
    "meteor_reference_matched",
    "meteor_reference_length",
    "meteor_chunks",
    "meteor_aligned",
)
DEADLINE_SECONDS = 120.0
"""The longest wait for any one answer, the first of which includes starting Java."""

# The parameters of `-l en`. Its four matchers are exact, stem, synonym and paraphrase.
_ALPHA, _BETA, _GAMMA, _DELTA = 0.85, 0.2, 0.6, 0.75
_MATCHER_WEIGHTS = np.array([1.0, 0.6, 0.8, 0.6])
_ANSWER_LENGTH = 23


class Meteor(Metric):
    """Queries one Java process, which runs from `start` until `stop`."""

    key, name, version = "meteor", "METEOR", "1.5"

    def check(self) -> None:
        _command()

    def start(self) -> None:
        command = _command()
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 (`stop` closes it)
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._errors
        )
        self._known: dict[bytes, Floats] = {}  # stages and entries repeat many captions
        self._answers: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        assert self._process.stdin
        with contextlib.suppress(OSError):
            self._process.stdin.close()
        self._errors.close()

    def statistics(self, hypotheses: Hypotheses, references: References) -> Statistics:
        questions = [
            " ||| ".join(["SCORE", *map(_text, options), _text(hypothesis)]) + "\n"
            for hypothesis, options in zip(hypotheses.tokens, references.tokens, strict=True)
        ]
        keys = [hashlib.sha256(question.encode()).digest() for question in questions]
        new = {key: q for key, q in zip(keys, questions, strict=True) if key not in self._known}
        # From a thread, so that a program that has stopped reading cannot block us.
        threading.Thread(target=self._ask, args=["".join(new.values())], daemon=True).start()
        self._known |= {key: np.array(self._answer()) for key in new}
        return _additive(np.array([self._known[key] for key in keys]))

    def pool(self, sums: Statistics, images: int) -> Floats:
        matched, length, reference_matched, reference_length, chunks, aligned = (
            sums[column] for column in COLUMNS
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            precision, recall = matched / length, reference_matched / reference_length
            mean = precision * recall / (_ALPHA * precision + (1 - _ALPHA) * recall)
            return np.where(aligned == 0, 0, mean * (1 - _GAMMA * (chunks / aligned) ** _BETA))

    def _ask(self, questions: str) -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError, ValueError):  # it died, which _answer reports
            self._process.stdin.write(questions.encode())
            self._process.stdin.flush()

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                self._answers.put(line)
        self._answers.put(b"")

    def _answer(self) -> list[float]:
        try:
            line = self._answers.get(timeout=DEADLINE_SECONDS)
        except queue.Empty:
            raise self._failure(f"gave no answer in {DEADLINE_SECONDS:g} s") from None
        with contextlib.suppress(ValueError):
            if len(numbers := [float(word) for word in line.split()]) == _ANSWER_LENGTH:
                return numbers
        raise self._failure(f"answered {line.decode(errors='replace')!r}" if line else "stopped")

    def _failure(self, what: str) -> CicbenchError:
        self._errors.seek(0)
        output = self._errors.read().decode(errors="replace").strip()[-2000:] or "(none)"
        return CicbenchError(
            f"Meteor {what}. It needs Java and 2 GB of memory; the other metrics need "
            f"neither. Its error output: {output}"
        )


def _command() -> list[str]:
    package = importlib.util.find_spec("pycocoevalcap")
    if package is None or not package.submodule_search_locations:
        raise missing_extra("METEOR", "meteor")
    java = shutil.which("java")
    if java is None:
        raise CicbenchError("METEOR needs Java, and there is no `java` on the PATH. Install a JRE.")
    jar = Path(next(iter(package.submodule_search_locations)), "meteor", "meteor-1.5.jar")
    locale = ["-Duser.language=en", "-Duser.country=US", "-Dfile.encoding=UTF-8"]
    # Left to itself, Meteor cannot find its paraphrases below a path with spaces or accents.
    options = ["-stdio", "-l", "en", "-norm", "-a", str(jar.parent / "data" / "paraphrase-en.gz")]
    return [java, "-Xmx2G", *locale, "-jar", str(jar), "-", "-", *options]


def _text(tokens: Tokens) -> str:
    return " ".join(tokens).replace("|", " | ")  # Meteor reads ||| as its separator


def _additive(answers: Floats) -> Statistics:
    """Reduce Meteor's answers to sums that pool as its own EVAL command does.

    An answer is pairs of numbers, for the hypothesis and its best reference: words, function
    words, then matched content and function words for each matcher. Last come the chunks, and
    a pair of aligned words.
    """
    words, function_words = answers[:, 0:2], answers[:, 2:4]
    matches = answers[:, 4:20].reshape(-1, 4, 2, 2)
    matched = np.einsum("imks,m,k->is", matches, _MATCHER_WEIGHTS, [_DELTA, 1 - _DELTA])
    length = _DELTA * (words - function_words) + (1 - _DELTA) * function_words
    chunks = answers[:, 20]
    is_perfect = (matches.sum(axis=(1, 2)) == words).all(axis=1) & (chunks == 1)
    columns = (
        *(matched[:, 0], length[:, 0], matched[:, 1], length[:, 1]),
        np.where(is_perfect, 0, chunks),
        answers[:, 21:23].mean(axis=1),
    )
    return dict(zip(COLUMNS, columns, strict=True))
