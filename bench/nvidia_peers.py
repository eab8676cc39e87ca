"""cuTENSOR and cuTensorNet, where `nvmath-python` and `cuquantum-python` are installed."""

import importlib.util
from typing import Any

from measure import gpu_seconds

HAS_CUTENSOR = importlib.util.find_spec("nvmath") is not None
HAS_CUTENSORNET = importlib.util.find_spec("cuquantum") is not None


def cutensor_seconds(subscripts: str, a: Any, b: Any, out: Any) -> float:
    """Of a prepared plan, by the better of the default and the patient choice of kernel."""
    from nvmath.tensor import BinaryContraction, ContractionAlgo, ContractionCacheMode

    times = []
    with BinaryContraction(subscripts, a, b, out=out) as contraction:
        contraction.plan_preference.cache_mode = ContractionCacheMode.NONE
        for algorithm in (ContractionAlgo.DEFAULT, ContractionAlgo.DEFAULT_PATIENT):
            contraction.plan_preference.algo = algorithm
            contraction.plan()
            times.append(gpu_seconds(contraction.execute))
    return min(times)


def cutensornet_run(arguments: list[Any]) -> tuple[float, Any]:
    """The seconds and the result of an autotuned network, along its own best path of 32."""
    from cuquantum.tensornet import Network

    with Network(*arguments, options={"blocking": "auto"}) as network:
        network.contract_path({"samples": 32})
        network.autotune()
        return gpu_seconds(network.contract), network.contract()
