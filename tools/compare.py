"""Check and time jaxcil beside PyTorch, offline and on random weights, and print the table for the docs.

On a GPU, each part takes under ten minutes.
"""

import argparse
import dataclasses
import os
import platform

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs some of the GPU too.

import jax
import parts
import racing
import torch
import whole_run

from jaxcil import devices
from jaxcil.bench.workloads import VIT_B

PARTS = {
    "check": parts.check,
    "ridge": parts.ridge,
    "encoder": parts.encoder,
    "adapter": parts.adapter,
    "pkt": parts.pkt,
    "l2p": parts.l2p,
    "run": whole_run.compare,
}
SIZES = {
    "gpu": {"images": 60_000, "epochs": 30, "calls": 20, "modes": ["eager", "compiled", "CUDA graphs"]},
    "cpu": {"images": 1000, "epochs": 3, "calls": 1, "modes": ["eager", "compiled"], "batch": 16},
}
SMALL = {"width": 256, "rows": 500, "image_size": 32, "depth": 3, "batch": 4, "images": 600, "epochs": 1, "repeats": 1}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS, help="by default all")
    parser.add_argument("--small", action="store_true", help="a quick rehearsal, whose timings mean nothing")
    parser.add_argument("--eager", action="store_true", help="leave out torch.compile")
    parser.add_argument("--dtype", choices=["auto", "float32", "bfloat16"], default="auto", help="of both sides")
    parser.add_argument("--attention", choices=["fused", "plain"], default="fused", help="jaxcil's, on a GPU")
    parser.add_argument("--batch", type=int, help="of a training step; on a GPU, by default each method's own")
    parser.add_argument("--images", type=int, help="in a whole run")
    parser.add_argument("--epochs", type=int, help="of a whole run")
    parser.add_argument("--repeats", type=int, default=3)
    parser.set_defaults(width=16384, rows=5000, image_size=224, depth=VIT_B.depth)
    parser.set_defaults(**SIZES["cpu" if devices.on_cpu() else "gpu"])
    if parser.parse_args().small:
        parser.set_defaults(**SMALL, eager=True)
    args = parser.parse_args()
    args.shape, args.modes = dataclasses.replace(VIT_B, depth=args.depth), args.modes[: 1 if args.eager else None]

    versions = f"Python {platform.python_version()}, JAX {jax.__version__}, PyTorch {torch.__version__}"
    print(f"{devices.describe()['kind']}, {os.cpu_count()} cores, {versions}\n\n{racing.HEADER}", flush=True)
    for part in args.parts or PARTS:
        for row in PARTS[part](args):
            print(row, flush=True)


if __name__ == "__main__":
    main()
