"""The array libraries: how each one lends its arrays, makes new ones, and orders work on a GPU.

None is imported here. One that has made an array is already loaded.
"""

import os
import sys
from collections.abc import Hashable, Sequence
from typing import Any, ClassVar

import numpy as np

from einfold._errors import TracedError
from einfold._ranks import BlockShape, Shard

_HOST_DLPACK_TYPES = (1, 3, 11)
_ROCM_DLPACK_TYPE = 10
_LEGACY_DEFAULT_STREAM = 1


class Family:
    """Any library that speaks DLPack. Subclasses know more about theirs."""

    has_strides = False  # whether transposed() gives a view

    def adopt(self, array: Any) -> Any:
        """The array, or a copy if it cannot be lent as it is."""
        return array

    def adopt_operand(self, array: Any) -> Any:
        """The same for an array that is only read."""
        return self.adopt(array)

    def lend(self, array: Any) -> object:
        """What the core takes. einfold's own streams come after the default stream."""
        if self.gpu(array) is None:
            return array.__dlpack__()
        is_amd = array.__dlpack_device__()[0] == _ROCM_DLPACK_TYPE  # whose default stream is 0
        return array.__dlpack__(stream=0 if is_amd else _LEGACY_DEFAULT_STREAM)

    def layouts(self, arrays: Sequence[Any]) -> tuple[Hashable, ...]:
        """For each, all but the address that adopt() and lend() depend on, or else None."""
        return (None,)

    def addresses(self, arrays: Sequence[Any]) -> Sequence[object]:
        """Integers or buffers, for arrays that have layouts."""
        return arrays

    def gpu(self, array: Any) -> int | None:
        kind, ordinal = array.__dlpack_device__()
        return None if kind in _HOST_DLPACK_TYPES else int(ordinal)

    def stream(self, gpu: int) -> int:
        """The stream in which the library now works on that GPU, or 0 if it does not say."""
        return 0

    def make_ready(self, array: Any) -> None:
        """Wait until the array's values are there."""

    def empty(self, shape: tuple[int, ...], dtype: str, like: Any) -> Any:
        if not hasattr(like, "__array_namespace__"):
            raise TypeError(f"einfold cannot make a {type(like).__name__}. Pass one as `out`.")
        module = like.__array_namespace__()
        return module.empty(shape, dtype=getattr(module, dtype), device=like.device)

    def transposed(self, array: Any, axes: Sequence[int]) -> Any:
        return array.transpose(axes)

    def is_contiguous(self, array: Any, order: str) -> bool:
        return False

    def is_writable(self, array: Any) -> bool:
        return True

    def mark_written(self, array: Any) -> None:
        """Tell the library that the caller's array is about to change."""

    def finish(self, result: Any) -> Any:
        return result


class _Flagged(Family):
    """Arrays with NumPy's `flags`."""

    has_strides = True

    def is_contiguous(self, array: Any, order: str) -> bool:
        return bool(array.flags.c_contiguous if order == "C" else array.flags.f_contiguous)


class _NumPy(_Flagged):
    def adopt(self, array: Any) -> Any:
        array = np.asarray(array)
        dtype = array.dtype
        if dtype.kind not in "fciub" or dtype.char in "gG":
            raise TypeError(
                f"the element type {dtype} is not supported. "
                "Use bool, integers, or real or complex floats up to double precision."
            )
        between_elements = dtype.kind == "c" and any(s % dtype.itemsize for s in array.strides)
        if between_elements or not (dtype.isnative and array.flags.aligned):
            return array.astype(dtype.newbyteorder("="))
        return array

    def lend(self, array: Any) -> object:
        return array

    def layouts(self, arrays: Sequence[Any]) -> tuple[Hashable, ...]:
        layouts = [
            (x.shape, x.strides, x.dtype, x.flags.aligned) if type(x) is np.ndarray else None
            for x in arrays
        ]
        return tuple(layouts)

    def gpu(self, array: Any) -> int | None:
        return None

    def empty(self, shape: tuple[int, ...], dtype: str, like: Any) -> Any:
        return np.empty(shape, dtype)

    def is_writable(self, array: Any) -> bool:
        return bool(array.flags.writeable)

    def finish(self, result: Any) -> Any:
        return result if result.ndim else result[()]


class _File(_NumPy):
    def adopt(self, array: Any) -> Any:
        return array

    def lend(self, array: Any) -> object:
        path = os.fsencode(array)
        if not path:
            raise ValueError("a file's path is empty.")
        return path

    def is_contiguous(self, array: Any, order: str) -> bool:
        return False

    def is_writable(self, array: Any) -> bool:
        return True


def _may_transform(torch: Any) -> bool:
    """Whether a tensor may carry a tangent, or belong to a transform of torch.func."""
    is_dual = torch.autograd.forward_ad._current_level >= 0
    return bool(is_dual or torch._C._are_functorch_transforms_active())


def _is_recording(torch: Any) -> bool:
    """Whether torch is noting its operations to replay them. It would miss einfold's."""
    core = torch._C
    if core._len_torch_dispatch_stack():
        return core._get_dispatch_mode(core._TorchDispatchModeKey.PROXY) is not None
    return bool(core._is_tracing())


class _Torch(Family):
    has_strides = True

    def adopt(self, array: Any) -> Any:
        return self.adopt_operand(array).resolve_conj()

    def adopt_operand(self, array: Any) -> Any:
        torch = sys.modules["torch"]
        if _is_recording(torch):
            raise TypeError(
                "einfold cannot be a part of a graph that torch records, as in jit.trace, make_fx "
                "and func.linearize. Call it outside, or use torch.compile or func.jvp."
            )
        if (array.requires_grad and torch.is_grad_enabled()) or (
            _may_transform(torch)
            and (
                torch._C._functorch.is_functorch_wrapped_tensor(array)
                or torch.autograd.forward_ad.unpack_dual(array).tangent is not None
            )
        ):
            raise TracedError(
                "einfold records gradients only for the operands of einsum. "
                "Detach the tensor, or call it under torch.no_grad().",
                "einfold._autograd",
            )
        # DLPack would drop the flags of work that torch has put off. The core can conjugate.
        return array.resolve_neg() if array.is_neg() else array

    def lend(self, array: Any) -> object:
        to_dlpack = sys.modules["torch"].utils.dlpack.to_dlpack
        return [to_dlpack(array.conj())] if array.is_conj() else to_dlpack(array)

    def layouts(self, arrays: Sequence[Any]) -> tuple[Hashable, ...]:
        torch = sys.modules["torch"]
        is_traced = _may_transform(torch) or _is_recording(torch)
        plain = () if is_traced else (torch.Tensor, torch.nn.Parameter)
        layouts = [
            (x.shape, x.stride(), x.dtype, x.device, x.is_conj(), x.is_neg())
            if type(x) in plain and not (x.requires_grad and torch.is_grad_enabled())
            else None
            for x in arrays
        ]
        return tuple(layouts)

    def addresses(self, arrays: Sequence[Any]) -> Sequence[object]:
        return [array.data_ptr() for array in arrays]

    def gpu(self, array: Any) -> int | None:
        return array.get_device() if array.is_cuda else None

    def stream(self, gpu: int) -> int:
        torch = sys.modules["torch"]
        # The public way makes a Stream object, which costs as much as launching a kernel.
        raw = getattr(torch._C, "_cuda_getCurrentRawStream", None)
        handle = raw(gpu) if raw else torch.cuda.current_stream(gpu).cuda_stream
        return handle or _LEGACY_DEFAULT_STREAM

    def make_ready(self, array: Any) -> None:
        sys.modules["torch"].cuda.current_stream(array.device).synchronize()

    def empty(self, shape: tuple[int, ...], dtype: str, like: Any) -> Any:
        like = like.conj() if like.is_conj() else like  # or else torch would first copy it
        return like.new_empty(shape, dtype=getattr(sys.modules["torch"], dtype))

    def transposed(self, array: Any, axes: Sequence[int]) -> Any:
        return array.permute(tuple(axes))

    def is_contiguous(self, array: Any, order: str) -> bool:
        if array.is_conj():
            return False  # its memory does not hold its values
        if order == "F" and array.ndim > 1:
            backwards = range(array.ndim)[::-1]
            return bool(array.stride(0) == 1 and self.transposed(array, backwards).is_contiguous())
        return bool(array.is_contiguous())

    def mark_written(self, array: Any) -> None:
        if not array.is_inference():  # or else a gradient could be taken from the new values
            sys.modules["torch"].autograd.graph.increment_version(array)


class _CuPy(_Flagged):
    def lend(self, array: Any) -> object:
        with array.device:
            return array.__dlpack__(stream=-1)  # stream() and make_ready() keep the order

    def gpu(self, array: Any) -> int | None:
        return int(array.device.id)

    def stream(self, gpu: int) -> int:
        return sys.modules["cupy"].cuda.get_current_stream(gpu).ptr or _LEGACY_DEFAULT_STREAM

    def make_ready(self, array: Any) -> None:
        sys.modules["cupy"].cuda.get_current_stream(array.device.id).synchronize()

    def empty(self, shape: tuple[int, ...], dtype: str, like: Any) -> Any:
        with like.device:
            return sys.modules["cupy"].empty(shape, dtype)


class _Jax(Family):
    def adopt(self, array: Any) -> Any:
        if isinstance(array, sys.modules["jax"].core.Tracer):
            raise TracedError(
                "this needs values. Under jax.jit, grad and vmap, use einfold.jax.",
                "einfold._jax_einsum",
            )
        return array.block_until_ready()

    def empty(self, shape: tuple[int, ...], dtype: str, like: Any) -> Any:
        # A new array that nothing else has seen yet, so it can still be written.
        jax = sys.modules["jax"]
        dtype = jax.dtypes.canonicalize_dtype(jax.numpy.dtype(dtype))
        with jax.default_device(like.device):
            zeros = jax.numpy.zeros(shape, dtype)
        return jax.device_put(zeros, like.device).block_until_ready()

    def is_writable(self, array: Any) -> bool:
        return False


class _Sharded(Family):
    """Blocks, and the whole results of calls that have them. Their own family does the work."""

    @staticmethod
    def _inner(array: Any) -> tuple[Family, Any]:
        local = array.local if type(array) is Shard else array
        return FAMILY_OF_TYPE[type(local)], local

    def adopt(self, array: Any) -> Any:
        family, local = self._inner(array)
        adopted = family.adopt(local)
        if adopted is local:
            return array
        return Shard(adopted, shape=array.shape, origin=array.origin, comm=array.comm)

    def lend(self, array: Any) -> object:
        family, local = self._inner(array)
        loan = family.lend(local)
        return [loan, array.shape, array.origin] if type(array) is Shard else loan

    def gpu(self, array: Any) -> int | None:
        family, local = self._inner(array)
        return family.gpu(local)

    def make_ready(self, array: Any) -> None:
        family, local = self._inner(array)
        family.make_ready(local)

    def empty(self, shape: tuple[int, ...], dtype: str, like: Any) -> Any:
        family, local = self._inner(like)
        made = family.empty(tuple(shape), dtype, local)
        if not isinstance(shape, BlockShape):
            return made
        return Shard(made, shape=shape.whole, origin=shape.origin, comm=like.comm)

    def is_writable(self, array: Any) -> bool:
        family, local = self._inner(array)
        return family.is_writable(local)

    def mark_written(self, array: Any) -> None:
        family, local = self._inner(array)
        family.mark_written(local)

    def finish(self, result: Any) -> Any:
        return result if type(result) is Shard else FAMILY_OF_TYPE[type(result)].finish(result)


NUMPY = _NumPy()
SHARDED = _Sharded()
FILE = _File()


class _ByType(dict[type, Family]):
    _BY_PACKAGE: ClassVar[dict[str, Family]] = {
        "numpy": NUMPY,
        "torch": _Torch(),
        "cupy": _CuPy(),
        **dict.fromkeys(("jax", "jaxlib"), _Jax()),
    }

    def __missing__(self, kind: type) -> Family:
        packages = (base.__module__.partition(".")[0] for base in kind.__mro__)
        known = [self._BY_PACKAGE[name] for name in packages if name in self._BY_PACKAGE]
        if issubclass(kind, str | os.PathLike):
            family: Family = FILE
        elif known:
            family = known[0]
        else:
            family = Family() if hasattr(kind, "__dlpack__") else NUMPY
        self[kind] = family
        return family


FAMILY_OF_TYPE = _ByType({Shard: SHARDED})
