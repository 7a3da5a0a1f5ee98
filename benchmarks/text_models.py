"""From raw texts to answers: the deployed folder against the vendors' recipes, on one thread.

`--texts` is a folder with sst2-dev.tsv and stsb-dev.csv. `--python` is that of _text_rivals.py.
"""

import argparse
import csv
import json
import math
import os
import runpy
import shutil
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from _sweeps import sweep
from scipy.stats import spearmanr
from sklearn.metrics import ndcg_score

from infer_bench.analysis.intervals import across_blocks
from infer_bench.commands.deploy.workflow import deploy
from infer_bench.core import figures
from infer_bench.core.row import Row

DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
MINILM, RERANKER = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
CELLS = "--engine ort --threads 1 --blocks 4"
ITEMS, BLOCKS, QUERIES, TEXTS_A_QUERY = 300, 15, 195, 12
Timed = Callable[[list[Any]], tuple[float, Any]]  # seconds, and the outputs


class Rivals:
    def __init__(self, python: str) -> None:
        command = [python, str(Path(__file__).with_name("_text_rivals.py"))]
        pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._process: Any = subprocess.Popen(command, **pipes)

    def ask(self, *request: Any) -> Any:
        print(json.dumps(request, default=str), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())

    def set_up(self, *request: Any) -> dict[str, Timed]:
        def rival(name: str) -> Timed:
            return lambda items: self.ask("run", name, items)

        return {name: rival(name) for name in self.ask(*request)}


def deployed(workdir: Path, name: str, flags: str) -> tuple[Any, Row]:
    result, folder = sweep(workdir, name, f"{CELLS} {flags}").result, workdir / f"{name}-shipped"
    shutil.rmtree(folder, ignore_errors=True)
    deploy([result], folder, workdir)
    row = next(row for row in result.rows if row.chosen)
    print(f"{name}: {row.rival_name}, batch {row.batch} ({row.recipe}) ships")
    return runpy.run_path(str(folder / "run.py"))["Model"](), row


def timed(answers: Callable[[list[Any]], list[Any]]) -> Timed:
    def run(items: list[Any]) -> tuple[float, Any]:
        start = time.perf_counter()
        found = answers(items)
        return time.perf_counter() - start, [*map(values_of, found)]

    return run


def values_of(answer: Any) -> Any:
    by_index = [each.score for each in sorted(answer.classes, key=lambda each: each.index)]
    return answer.vector if answer.vector is not None else by_index or [answer.score]


def race(
    sides: dict[str, Timed], parts: Sequence[list[Any]], score: Callable[[np.ndarray], float]
) -> dict[str, tuple[float, np.ndarray]]:
    """All take turns on each part of the items. Return each one's mean ms and its outputs."""
    results: dict[str, list[tuple[float, Any]]] = {name: [] for name in sides}
    for side in sides.values():
        side(parts[0][:32])
    for number, part in enumerate(parts):
        for name in [*sides][:: 1 if number % 2 else -1]:
            results[name].append(sides[name](part))
    found = {}
    for name, own in results.items():
        mean_ms = 1e3 * sum(seconds for seconds, _ in own) / sum(map(len, parts))
        found[name] = mean_ms, np.vstack([outputs for _, outputs in own])
        logs = [math.log(a[0] / b[0]) for a, b in zip(results["ours"], own, strict=True)]
        ratio = figures.ratio(across_blocks(logs), "")
        print(f"  {name}: {mean_ms:.2f} ms, scores {score(found[name][1]):.4f}; ours ÷ it {ratio}")
    return found


def singly(
    model: Any, rivals: dict[str, Timed], items: list[Any], score: Callable[[np.ndarray], float]
) -> dict[str, tuple[float, np.ndarray]]:
    size = len(items) // BLOCKS
    parts = [items[start : start + size] for start in range(0, len(items), size)]
    return race({"ours": timed(lambda part: [*map(model.answer, part)]), **rivals}, parts, score)


def write(file: Path, heading: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    with file.open("w", newline="") as stream:
        csv.writer(stream).writerows([heading, *rows])
    return f"--data {file} --calib {file}"  # dynamic INT8 reads no calibration data


def against_the_sweep(row: Row, loop_ms: float, library_score: float | None = None) -> None:
    print(f"  the sweep's mean ÷ the loop (target 0.9 to 1.1): {(row.mean_ms or 0) / loop_ms:.2f}")
    if library_score is not None:
        print(f"  {row.metric_title}: ours {row.metric_ref:.6f}, theirs {library_score:.6f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag in ("--texts", "--workdir", "--python"):
        parser.add_argument(flag, type=Path, required=True)
    arguments = parser.parse_args()
    workdir = arguments.workdir.resolve()
    workdir.mkdir(parents=True, exist_ok=True)
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    rivals = Rivals(str(arguments.python))
    with (arguments.texts / "sst2-dev.tsv").open() as stream:
        reviews = [*csv.reader(stream, delimiter="\t")][1 : ITEMS + 1]
    with (arguments.texts / "stsb-dev.csv").open() as stream:
        pairs = [*csv.reader(stream)][1::3]
    sentences, grades = [text for pair in pairs for text in pair[:2]], [float(p[2]) for p in pairs]

    data = write(workdir / "reviews.csv", ("text", "label"), reviews)
    model, row = deployed(workdir, "distilbert", f"--model hf:{DISTILBERT} {data} --batch 1")
    theirs = rivals.set_up("one_at_a_time", DISTILBERT, False, workdir / "distilbert-onnx")
    texts, labels = [text for text, _ in reviews], [int(label) for _, label in reviews]
    found = singly(model, theirs, texts, lambda logits: np.mean(logits.argmax(1) == labels))
    against_the_sweep(row, found["ours"][0])

    def spearman(vectors: np.ndarray) -> float:
        cosines = (vectors[::2] * vectors[1::2]).sum(1)[: len(grades)]
        return float(spearmanr(cosines, grades).statistic)

    data = write(workdir / "pairs.csv", ("sentence1", "sentence2", "score"), pairs)
    model, row = deployed(workdir, "minilm", f"--model hf:{MINILM} {data} --batch 1")
    theirs = rivals.set_up("one_at_a_time", MINILM, True, workdir / "minilm-onnx")
    found = singly(model, theirs, sentences, spearman)
    against_the_sweep(row, found["ours"][0], spearman(found["transformers"][1]))

    flags = f"--model hf:{MINILM} {data} --batch 8,32 --objective throughput"
    model, _ = deployed(workdir, "minilm-batches", flags)
    theirs = rivals.set_up("encoders", MINILM, workdir / "minilm-encoders")
    ours = timed(lambda part: [*model.answers(part, prefetch=0)])
    race({"ours": ours, **theirs}, [sentences] * 4, spearman)

    # A query is a pair's first sentence. Its partner has the pair's score, and strangers have 0.
    chosen = [*{pair[0]: pair for pair in pairs if float(pair[2]) >= 2}.values()][:QUERIES]
    ranked = [
        (query, pairs[at + n][1], grade if n == 0 else 0)
        for query, _, grade, at in ((*pair, pairs.index(pair)) for pair in chosen)
        for n in range(0, -TEXTS_A_QUERY, -1)
    ]
    truth = np.array([float(each[2]) for each in ranked]).reshape(-1, TEXTS_A_QUERY)

    def ndcg(scores: np.ndarray) -> float:
        return float(ndcg_score(truth, scores.reshape(truth.shape), k=10))

    data = write(workdir / "ranked.csv", ("query", "text", "grade"), ranked)
    model, row = deployed(workdir, "reranker", f"--model hf:{RERANKER} {data} --batch 1")
    theirs = rivals.set_up("one_at_a_time", RERANKER, False, workdir / "reranker-onnx")
    found = singly(model, theirs, [each[:2] for each in ranked], ndcg)
    against_the_sweep(row, found["ours"][0], ndcg(found["transformers"][1]))


if __name__ == "__main__":
    main()
