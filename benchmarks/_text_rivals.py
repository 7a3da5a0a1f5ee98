"""What a user would write from each vendor's docs. It runs in a Python of its own.

That Python has sentence-transformers, optimum-onnx and optimum-intel, which need transformers 4.
Each line of JSON on standard input names a function and its arguments, and gets one line back.
"""

import json
import logging
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import sentence_transformers as st
import torch
import transformers
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.transformers.optimizer import optimize_model
from optimum.exporters.onnx import main_export

RIVALS: dict[str, Callable[[list[Any]], Any]] = {}


def one_thread() -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return options


def one_at_a_time(model_id: str, embeds: bool, workdir: str) -> list[str]:
    folder, task = Path(workdir), "feature-extraction" if embeds else "text-classification"
    plain, fused, small = (folder / f"{name}.onnx" for name in ("model", "fused", "int8"))
    if not small.exists():
        eager = {"attn_implementation": "eager"}  # in which form its optimiser knows attention
        main_export(
            model_id,
            folder,
            task,
            library_name="transformers",
            model_loading_kwargs=eager,
            do_validation=False,
        )
        optimize_model(str(plain), "bert").save_model_to_file(str(fused))
        quantize_dynamic(fused, small, extra_options={"DefaultTensorType": 1})
    tokenizer = transformers.AutoTokenizer.from_pretrained(model_id)
    kind = transformers.AutoModel if embeds else transformers.AutoModelForSequenceClassification
    module = kind.from_pretrained(model_id).eval()

    def rival(call: Callable[[Any], np.ndarray], tensors: str) -> Callable[[list[Any]], Any]:
        def answer(item: Any) -> np.ndarray:
            parts = [item] if isinstance(item, str) else item
            output = call(tokenizer(*parts, truncation=True, return_tensors=tensors))[0]
            return output.mean(0) / np.linalg.norm(output.mean(0)) if embeds else output

        return lambda items: [*map(answer, items)]

    def on_ort(file: Path) -> Callable[[Any], np.ndarray]:
        session = onnxruntime.InferenceSession(file, one_thread())
        names = [each.name for each in session.get_inputs()]
        return lambda tokens: session.run(None, {name: tokens[name] for name in names})[0]

    RIVALS.clear()
    RIVALS["transformers"] = rival(torch.inference_mode()(lambda t: module(**t)[0].numpy()), "pt")
    RIVALS["ONNX Runtime, FP32"] = rival(on_ort(plain), "np")
    RIVALS["ONNX Runtime, fused and dynamic INT8"] = rival(on_ort(small), "np")
    return [*RIVALS]


def encoders(model_id: str, workdir: str) -> list[str]:
    """Set up `encode` on each of sentence-transformers' back ends."""
    RIVALS.clear()
    on_ort = {"session_options": one_thread(), "provider": "CPUExecutionProvider"}
    on_openvino = {"ov_config": {"INFERENCE_NUM_THREADS": "1", "INFERENCE_PRECISION_HINT": "f32"}}
    st.SentenceTransformer(model_id).save(workdir)
    RIVALS["torch"] = st.SentenceTransformer(workdir).encode
    exported = st.SentenceTransformer(workdir, backend="onnx", model_kwargs=on_ort)
    exported.save(workdir)
    RIVALS["onnx"] = exported.encode
    st.export_optimized_onnx_model(exported, "O3", workdir, file_suffix="O3")
    for kernels in ("avx2", "avx512_vnni"):
        st.export_dynamic_quantized_onnx_model(exported, kernels, workdir, file_suffix=kernels)
    for suffix in ("O3", "avx2", "avx512_vnni"):
        settings = on_ort | {"file_name": f"onnx/model_{suffix}.onnx"}
        RIVALS[f"onnx, {suffix}"] = st.SentenceTransformer(
            workdir, backend="onnx", model_kwargs=settings
        ).encode
    RIVALS["openvino"] = st.SentenceTransformer(
        workdir, backend="openvino", model_kwargs=on_openvino
    ).encode
    return [*RIVALS]


def run(name: str, items: list[Any]) -> tuple[float, list[Any]]:
    start = time.perf_counter()
    outputs = RIVALS[name](items)
    return time.perf_counter() - start, np.array(outputs).tolist()


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    replies, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin:
        function, *arguments = json.loads(line)
        print(json.dumps(globals()[function](*arguments)), file=replies, flush=True)
