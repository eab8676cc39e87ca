"""The kernels of the hip plug-in on NVIDIA's GPU, beside torch with cuBLAS and cuSOLVER.

    EINFOLD_GPU_PORTABLE=1 python bench/portable.py

Every result is checked.
"""

import os
from typing import Any

import torch
from factorizations import compare, definite
from measure import gpu_seconds, require_close, table

import einfold

PRODUCT_ORDER = 8192
FACTOR_ORDER = 4096


def product(dtype_name: str, limit: float) -> tuple[Any, ...]:
    shape, dtype = (PRODUCT_ORDER, PRODUCT_ORDER), getattr(torch, dtype_name)
    a, b, ours, theirs = (torch.randn(shape, dtype=dtype, device="cuda") for _ in range(4))
    plan = einfold.plan("ij,jk->ik", a, b)
    their_seconds = gpu_seconds(lambda: torch.mm(a, b, out=theirs))
    our_seconds = gpu_seconds(lambda: plan(a, b, out=ours))
    require_close(dtype_name, float((ours - theirs).norm() / theirs.norm()), limit)
    return f"product, {dtype_name}", our_seconds, their_seconds, their_seconds / our_seconds


def main() -> None:
    if os.environ.get("EINFOLD_GPU_PORTABLE") != "1":
        raise SystemExit("Set EINFOLD_GPU_PORTABLE=1.")
    rows = [product("float32", 1e-5), product("float64", 1e-13)]
    for name in ("cholesky", "inv", "qr", "eigh", "svd"):
        compare(name, definite(300, 300))  # the libraries load their code on first use
        rows.append(compare(name, definite(FACTOR_ORDER, FACTOR_ORDER))[:4])
    print(table(("work", "einfold, s", "torch, s", "speed-up"), rows))


if __name__ == "__main__":
    main()
