"""The PyTorch contender. It runs in an environment that has only torch and NumPy."""

import importlib
import math
import re
from collections.abc import Callable

import numpy as np
import torch

from benchmarks.case import Arrays, Case, check_peers_cover
from benchmarks.torch_cutting import greedy_tree
from benchmarks.torch_model import DecoderLayer, Extractor, GraphLayer, HindSight

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
VERSION = f"PyTorch {torch.__version__}"
_MOST_UNROLLED_SPLITS = 16


def set_tf32(allowed: bool) -> None:
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allowed


def device() -> dict[str, str]:
    if DEVICE == "cpu":
        return {"backend": "cpu", "name": "cpu"}
    return {"backend": "gpu", "name": torch.cuda.get_device_name()}


def peak_device_bytes() -> int | None:
    return torch.cuda.max_memory_allocated() if DEVICE == "cuda" else None


def matmul(size: int, dtype: str) -> Callable[[], object]:
    x = torch.randn(size, size, device=DEVICE).to(getattr(torch, dtype))
    return lambda: (x @ x)[0, 0].item()


def converted(name: str, weight: Callable[[str], np.ndarray]) -> np.ndarray:
    """A parameter of ours in PyTorch's layout. Elements only move, so indices can pass too."""
    if name.endswith("query_bias"):
        return weight(name)
    module, _, kind = name.replace(".stem.", ".extractors.0.").rpartition(".")
    if kind == "weight":
        kind = "scale" if module.endswith("norm") else "kernel"
    if stacked := re.fullmatch(r"(encoder\.extractors)\.(\d+)(.*)", module):
        value = weight(f"{stacked[1]}{stacked[3]}.{kind}")[int(stacked[2])]
    else:
        parent, _, joined = module.rpartition(".")
        value = np.concatenate([weight(f"{parent}.{p}.{kind}") for p in joined.split("_and_")], -1)
    return value.transpose(3, 2, 0, 1) if value.ndim == 4 else value.T


def compile_model(model: HindSight, case: Case, form: str) -> None:
    if form == "compiled by block":  # equal blocks compile once
        for module in model.modules():
            if isinstance(module, Extractor | GraphLayer | DecoderLayer):
                module.compile(dynamic=False)
        return
    if (case.model["splits"] or 0) > _MOST_UNROLLED_SPLITS:
        model.cutter.grow = torch.compiler.disable(greedy_tree)
    inductor = importlib.import_module("torch._inductor.config")  # slow, so not for eager
    inductor.freezing = case.work == "infer"  # type: ignore[attr-defined]
    mode = "reduce-overhead" if form == "CUDA graphs" else None
    if form == "compiled by stage":  # the rows of a preset share the encoder's kernels
        model.cut = torch.compile(model.cut, dynamic=False)
        model.encoder.compile(dynamic=False, mode=mode)
        model.head.compile(dynamic=False, mode=mode)
    else:
        model.compile(dynamic=False, mode=mode)


class Contender:
    def __init__(self, case: Case, form: str) -> None:
        check_peers_cover(case)
        torch.backends.cudnn.benchmark = True
        self.case, self.form, self.training = case, form, case.work != "infer"
        self.model = model = HindSight(case)
        for name, parameter in model.named_parameters():
            parameter.data.copy_(torch.from_numpy(converted(name, case.weight)))
            if not self.training:  # autocast would cast each weight again in every call
                parameter.data = parameter.data.to(getattr(torch, case.dtype))
        model.to(DEVICE, memory_format=torch.channels_last).train(self.training)
        if form != "eager":
            compile_model(model, case, form)
        examples = {name: torch.from_numpy(x).to(DEVICE) for name, x in case.examples().items()}
        self.inputs = examples["image"], examples["aspect"], examples["label"].long()
        if self.training:
            settings, named = case.optimizer, list(model.named_parameters())
            matrices = {n for n, p in named if n.endswith("weight") and p.ndim > 1}
            self.optimizer = torch.optim.AdamW(
                [
                    {"params": [p for n, p in named if n in matrices]},
                    {"params": [p for n, p in named if n not in matrices], "weight_decay": 0},
                ],
                lr=settings["learning_rate"],
                betas=(settings["b1"], settings["b2"]),
                weight_decay=settings["weight_decay"],
                fused=True,
            )

    def run(self, draw: Arrays | None = None) -> None:
        case, inputs = self.case, list(self.inputs)
        if self.form == "CUDA graphs":
            torch.compiler.cudagraph_mark_step_begin()
        if draw:
            inputs += [torch.from_numpy(draw[name]).to(DEVICE) for name in ("mask", "priority")]
        elif case.work == "pretrain":
            inputs += self.model.cutter.draw(case.batch)
        with (
            torch.inference_mode(not self.training),
            torch.autocast(DEVICE, torch.bfloat16, enabled=case.dtype == "bfloat16"),
        ):
            result = self.model(*inputs)
        if not self.training:
            self.last = {"probabilities": result}
            return
        result.backward()
        limit = case.optimizer["clip_norm"] or math.inf
        norm = torch.nn.utils.clip_grad_norm_(self.model.parameters(), limit, foreach=True)
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.last = {"loss": result.detach(), "gradient_norm": norm}

    def outputs(self) -> Arrays:
        # The copy is queued behind the optimiser's kernels, so it waits for them too.
        return {name: value.cpu().numpy() for name, value in self.last.items()}

    def state(self) -> tuple[Arrays, Arrays]:
        places, total = {}, 0
        for name, shape in self.case.shapes.items():
            places[name] = total + np.arange(math.prod(shape)).reshape(shape)
            total += math.prod(shape)
        weights, moments = np.full((2, total), np.nan, np.float32)
        for name, parameter in self.model.named_parameters():
            place = converted(name, places.__getitem__)
            weights[place] = parameter.detach().cpu().numpy()
            moments[place] = self.optimizer.state[parameter]["exp_avg"].cpu().numpy()
        return (
            {name: weights[place] for name, place in places.items()},
            {name: moments[place] for name, place in places.items()},
        )
