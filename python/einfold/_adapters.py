"""An adapter for each array library, to export its arrays, make new ones and order work on a GPU.

No library is imported here: one that has made an array is already in sys.modules.
"""

import operator
import os
import sys
from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np

from einfold import _core
from einfold._blocks import Block, BlockShape
from einfold._errors import TracedError
from einfold._foreign import check_plain
from einfold._sparse import entries_of, is_sparse
from einfold._stores import Store, operand_store, output_store
from einfold._structure import Structured

_HOST_DLPACK_TYPES = (1, 3, 11)
_ROCM_DLPACK_TYPE = 10
_LEGACY_DEFAULT_STREAM = 1

# Their objects look like stores, but are indexed by labels or in ways of their own.
_NO_STORES = {"pandas", "scipy", "sparse"}


class Adapter:
    """Any library that speaks DLPack. Subclasses know more about theirs."""

    has_strides = False  # whether transposed() gives a view

    def prepare(self, array: Any) -> Any:
        """The array, or a copy if the core cannot use it as it is."""
        check_plain(array)
        return array

    def prepare_operand(self, array: Any) -> Any:
        """The same for an array that is only read."""
        return self.prepare(array)

    def prepare_out(self, array: Any) -> Any:
        """The same for an array that is written."""
        return self.prepare(array)

    def export(self, array: Any) -> object:
        """What the core takes for a prepared array. einfold's streams wait for the default one."""
        if self.gpu(array) is None:
            return array.__dlpack__()
        is_amd = array.__dlpack_device__()[0] == _ROCM_DLPACK_TYPE  # whose default stream is 0
        return array.__dlpack__(stream=0 if is_amd else _LEGACY_DEFAULT_STREAM)

    def copy_back(self, prepared: Any, out: Any) -> None:
        """Move a result from what prepare() made of `out` into `out`."""
        out[...] = prepared

    def layouts(self, arrays: Sequence[Any]) -> tuple[Hashable, ...]:
        """Keys that are equal for arrays which differ only in address and values, or else None."""
        return (None,)

    def addresses(self, arrays: Sequence[Any]) -> Sequence[object]:
        """Integers or NumPy's arrays, for arrays that have layouts."""
        return arrays

    def export_plain(self, arrays: Sequence[Any]) -> Sequence[object] | None:
        """What `Operands.of_plain` takes, if all arrays are this library's and none is special."""
        return None

    def plain_result(self, shape: tuple[int, ...], dtype: str, like: Any) -> tuple[Any, Any, int]:
        """For such arrays: a new result, the same as in addresses(), and the stream."""
        raise NotImplementedError

    def gpu(self, array: Any) -> int | None:
        kind, ordinal = array.__dlpack_device__()
        return None if kind in _HOST_DLPACK_TYPES else int(ordinal)

    def stream(self, gpu: int) -> int:
        """The stream in which the library now works on that GPU, or 0 if it does not say."""
        return 0

    def in_stream(self, handle: int, gpu: int) -> AbstractContextManager[Any]:
        """Makes the stream with that address the one in which the library works."""
        return nullcontext()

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


class _Flagged(Adapter):
    """Arrays with NumPy's `flags`."""

    has_strides = True

    def is_contiguous(self, array: Any, order: str) -> bool:
        return bool(array.flags.c_contiguous if order == "C" else array.flags.f_contiguous)


class _NumPy(_Flagged):
    def prepare(self, array: Any) -> Any:
        if type(array) is not np.ndarray:
            check_plain(array)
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

    def export(self, array: Any) -> object:
        return array

    def copy_back(self, prepared: Any, out: Any) -> None:
        if prepared.base is not None:  # of a subclass, prepare() makes only a view
            return
        if not np.can_cast(prepared.dtype, out.dtype):
            with np.errstate(all="ignore"):
                cast = (prepared if out.dtype.kind == "c" else prepared.real).astype(out.dtype)
            if not np.array_equal(cast, prepared, equal_nan=True):
                raise TypeError(
                    f"cannot cast the result {prepared} from {prepared.dtype} to {out.dtype} under "
                    "the casting rule 'safe'. To allow it, use the rule 'unsafe'."
                )
            prepared = cast
        out[...] = prepared

    def layouts(self, arrays: Sequence[Any]) -> tuple[Hashable, ...]:
        layouts = [
            (x.shape, x.strides, x.dtype, x.flags.aligned) if type(x) is np.ndarray else None
            for x in arrays
        ]
        return tuple(layouts)

    def export_plain(self, arrays: Sequence[Any]) -> Sequence[object] | None:
        for array in arrays:
            if type(array) is not np.ndarray:
                return None
        return arrays

    def plain_result(self, shape: tuple[int, ...], dtype: str, like: Any) -> tuple[Any, Any, int]:
        result = np.empty(shape, dtype)
        return result, result, 0

    def gpu(self, array: Any) -> int | None:
        return None

    def empty(self, shape: tuple[int, ...], dtype: str, like: Any) -> Any:
        return np.empty(shape, dtype)

    def is_writable(self, array: Any) -> bool:
        return bool(array.flags.writeable)

    def finish(self, result: Any) -> Any:
        return result if result.ndim else result[()]


class ConjugatedPath(os.PathLike[str]):
    """Stands for the complex conjugate of the array in a file."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = os.fspath(path)

    def __fspath__(self) -> str:
        return self._path


class _File(_NumPy):
    def prepare(self, array: Any) -> Any:
        return array

    def export(self, array: Any) -> object:
        path = os.fsencode(array)
        if not path:
            raise ValueError("a file's path is empty.")
        return [path] if isinstance(array, ConjugatedPath) else path

    def is_contiguous(self, array: Any, order: str) -> bool:
        return False

    def is_writable(self, array: Any) -> bool:
        return True


class _Store(_File):
    """Whatever else can be indexed. An operand may still turn out to be for numpy.asarray."""

    def prepare(self, array: Any) -> Any:
        found = operand_store(array)
        return self._checked(found) if isinstance(found, Store) else NUMPY.prepare(found)

    def prepare_out(self, array: Any) -> Any:
        return self._checked(output_store(array))

    @staticmethod
    def _checked(store: Store) -> Store:
        NUMPY.prepare(np.empty(0, store.dtype))
        return store

    def export(self, array: Any) -> object:
        return array.export() if isinstance(array, Store) else array

    def copy_back(self, prepared: Any, out: Any) -> None:
        """The core has written into it."""

    def is_writable(self, array: Any) -> bool:
        return hasattr(array, "__setitem__")


class _Sparse(_File):
    """SciPy's and pydata's."""

    def export(self, array: Any) -> object:
        values, indices, axis = entries_of(array)
        vectors = [exported(vector) for vector in (values, *indices)]
        return {"shape": tuple(array.shape), "vectors": vectors, "compressed_axis": axis}


_requires_grad = operator.attrgetter("requires_grad")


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


def _plain_tensor_types(torch: Any) -> tuple[type, ...]:
    """The types whose tensors hold nothing but their values. While torch traces, there are none."""
    is_traced = _may_transform(torch) or _is_recording(torch)
    return () if is_traced else (torch.Tensor, torch.nn.Parameter)


class _Torch(Adapter):
    has_strides = True

    def prepare(self, array: Any) -> Any:
        return self.prepare_operand(array).resolve_conj()

    def prepare_operand(self, array: Any) -> Any:
        torch = sys.modules["torch"]
        is_known = array.layout is torch.strided or is_sparse(array)
        if not is_known or array.is_quantized or hasattr(array, "get_mask"):
            raise TypeError(
                "a masked, quantized or opaque tensor is not supported. "
                "Pass x.to_tensor(0), x.dequantize() or x.to_dense()."
            )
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
                "torch",
            )
        # DLPack would drop the flags of work that torch has put off. The core can conjugate.
        return array.resolve_neg() if array.is_neg() else array

    def export(self, array: Any) -> object:
        torch = sys.modules["torch"]
        if array.layout is not torch.strided:
            return SPARSE.export(array)
        to_dlpack = torch.utils.dlpack.to_dlpack
        return [to_dlpack(array.conj())] if array.is_conj() else to_dlpack(array)

    def layouts(self, arrays: Sequence[Any]) -> tuple[Hashable, ...]:
        # A network may have a thousand operands, so no loop here is Python's own.
        torch = sys.modules["torch"]
        tensor = torch.Tensor
        if (
            not set(map(type, arrays)).issubset(_plain_tensor_types(torch))
            or (torch.is_grad_enabled() and any(map(_requires_grad, arrays)))
            or any(map(tensor.is_neg, arrays))
        ):
            return (None,)
        conjugated = tuple(map(tensor.is_conj, arrays))
        if any(conjugated):
            arrays = [x.conj() if x.is_conj() else x for x in arrays]
        try:
            return _core.layouts_of(map(torch.utils.dlpack.to_dlpack, arrays)), conjugated
        except (BufferError, RuntimeError, ValueError):  # sparse, quantized or without memory
            return (None,)

    def addresses(self, arrays: Sequence[Any]) -> Sequence[object]:
        return list(map(sys.modules["torch"].Tensor.data_ptr, arrays))

    def export_plain(self, arrays: Sequence[Any]) -> Sequence[object] | None:
        torch = sys.modules["torch"]
        plain = _plain_tensor_types(torch)
        for x in arrays:
            if type(x) not in plain or x.layout is not torch.strided or x.is_quantized:
                return None
            if (x.requires_grad and torch.is_grad_enabled()) or x.is_neg():
                return None
        to_dlpack = torch.utils.dlpack.to_dlpack
        return [self.export(x) if x.is_conj() else to_dlpack(x) for x in arrays]

    def plain_result(self, shape: tuple[int, ...], dtype: str, like: Any) -> tuple[Any, Any, int]:
        result = self.empty(shape, dtype, like)
        return result, result.data_ptr(), self.stream(like.get_device()) if like.is_cuda else 0

    def gpu(self, array: Any) -> int | None:
        return array.get_device() if array.is_cuda else None

    def stream(self, gpu: int) -> int:
        torch = sys.modules["torch"]
        # The public way makes a Stream object, which costs as much as launching a kernel.
        raw = getattr(torch._C, "_cuda_getCurrentRawStream", None)
        handle = raw(gpu) if raw else torch.cuda.current_stream(gpu).cuda_stream
        return handle or _LEGACY_DEFAULT_STREAM

    def in_stream(self, handle: int, gpu: int) -> Any:
        cuda = sys.modules["torch"].cuda
        is_default = handle <= _LEGACY_DEFAULT_STREAM
        return cuda.stream(
            cuda.default_stream(gpu) if is_default else cuda.ExternalStream(handle, gpu)
        )

    def make_ready(self, array: Any) -> None:
        sys.modules["torch"].cuda.current_stream(array.device).synchronize()

    def empty(self, shape: tuple[int, ...], dtype: str, like: Any) -> Any:
        like = like.conj() if like.is_conj() else like  # or else torch would first copy it
        torch = sys.modules["torch"]
        if like.layout is not torch.strided:
            return torch.empty(shape, dtype=getattr(torch, dtype), device=like.device)
        return like.new_empty(shape, dtype=getattr(torch, dtype))

    def transposed(self, array: Any, axes: Sequence[int]) -> Any:
        return array.permute(tuple(axes))

    def is_contiguous(self, array: Any, order: str) -> bool:
        if array.is_conj() or array.layout is not sys.modules["torch"].strided:
            return False  # its memory does not hold its values
        if order == "F" and array.ndim > 1:
            backwards = range(array.ndim)[::-1]
            return bool(array.stride(0) == 1 and self.transposed(array, backwards).is_contiguous())
        return bool(array.is_contiguous())

    def mark_written(self, array: Any) -> None:
        if not array.is_inference():  # or else a gradient could be taken from the new values
            sys.modules["torch"].autograd.graph.increment_version(array)


class _CuPy(_Flagged):
    def export(self, array: Any) -> object:
        with array.device:
            return array.__dlpack__(stream=-1)  # stream() and make_ready() keep the order

    def gpu(self, array: Any) -> int | None:
        return int(array.device.id)

    def stream(self, gpu: int) -> int:
        return sys.modules["cupy"].cuda.get_current_stream(gpu).ptr or _LEGACY_DEFAULT_STREAM

    def in_stream(self, handle: int, gpu: int) -> Any:
        cuda = sys.modules["cupy"].cuda
        if hasattr(cuda.Stream, "from_external"):  # from CuPy 14 on
            return cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, handle)))
        return cuda.ExternalStream(handle, gpu)

    def make_ready(self, array: Any) -> None:
        sys.modules["cupy"].cuda.get_current_stream(array.device.id).synchronize()

    def empty(self, shape: tuple[int, ...], dtype: str, like: Any) -> Any:
        with like.device:
            return sys.modules["cupy"].empty(shape, dtype)


class _Jax(Adapter):
    def prepare(self, array: Any) -> Any:
        if isinstance(array, sys.modules["jax"].core.Tracer):
            raise TracedError(
                "this needs values. Under jax.jit, grad and vmap, use einfold.jax.",
                "jax",
            )
        check_plain(array)
        if (count := len(array.devices())) > 1:
            raise TypeError(
                f"a JAX array is sharded over {count} devices. Use einfold.jax, or gather it with "
                "numpy.asarray(x) or jax.device_put(x, device)."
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


class _Sharded(Adapter):
    """Shards, and the whole results of calls that have them. The local array's adapter acts."""

    @staticmethod
    def _inner(array: Any) -> tuple[Adapter, Any]:
        local = array.local if isinstance(array, Block) else array
        adapter = ADAPTER_OF_TYPE[type(local)]
        return NUMPY if adapter is STORE else adapter, local

    def prepare(self, array: Any) -> Any:
        adapter, local = self._inner(array)
        prepared = adapter.prepare(local)
        return array if prepared is local else array._replace(prepared, array.shape, array.origin)

    def copy_back(self, prepared: Any, out: Any) -> None:
        out.local[...] = prepared.local

    def export(self, array: Any) -> object:
        adapter, local = self._inner(array)
        handle = adapter.export(local)
        return [handle, array.shape, array.origin] if isinstance(array, Block) else handle

    def gpu(self, array: Any) -> int | None:
        adapter, local = self._inner(array)
        return adapter.gpu(local)

    def make_ready(self, array: Any) -> None:
        adapter, local = self._inner(array)
        adapter.make_ready(local)

    def empty(self, shape: tuple[int, ...], dtype: str, like: Any) -> Any:
        adapter, local = self._inner(like)
        made = adapter.empty(tuple(shape), dtype, local)
        if not isinstance(shape, BlockShape):
            return made
        return like._replace(made, shape.whole, shape.origin)

    def is_writable(self, array: Any) -> bool:
        adapter, local = self._inner(array)
        return adapter.is_writable(local)

    def mark_written(self, array: Any) -> None:
        adapter, local = self._inner(array)
        adapter.mark_written(local)

    def finish(self, result: Any) -> Any:
        return result if isinstance(result, Block) else ADAPTER_OF_TYPE[type(result)].finish(result)


class _Structured(Adapter):
    """Symmetric and Packed. The data's adapter acts."""

    def prepare(self, array: Any) -> Any:
        if array.data is None:
            raise ValueError(f"{array!r} has no data, and serves only for a plan.")
        return array._with(ADAPTER_OF_TYPE[type(array.data)].prepare_operand(array.data))

    def prepare_out(self, array: Any) -> Any:
        return array._with(ADAPTER_OF_TYPE[type(array.data)].prepare_out(array.data))

    def export(self, array: Any) -> object:
        return array._export(ADAPTER_OF_TYPE[type(array.data)].export(array.data))

    def copy_back(self, prepared: Any, out: Any) -> None:
        ADAPTER_OF_TYPE[type(out.data)].copy_back(prepared.data, out.data)

    def gpu(self, array: Any) -> int | None:
        return ADAPTER_OF_TYPE[type(array.data)].gpu(array.data)

    def make_ready(self, array: Any) -> None:
        ADAPTER_OF_TYPE[type(array.data)].make_ready(array.data)

    def is_writable(self, array: Any) -> bool:
        """False, since no result may take an operand's place. For `out`, the data is asked."""
        return False

    def mark_written(self, array: Any) -> None:
        ADAPTER_OF_TYPE[type(array.data)].mark_written(array.data)


NUMPY = _NumPy()
STRUCTURED = _Structured()
SHARDED = _Sharded()
FILE = _File()
STORE = _Store()
SPARSE = _Sparse()


class _ByType(dict[type, Adapter]):
    _BY_PACKAGE: ClassVar[dict[str, Adapter]] = {
        "numpy": NUMPY,
        "torch": _Torch(),
        "cupy": _CuPy(),
        **dict.fromkeys(("jax", "jaxlib"), _Jax()),
    }

    def __missing__(self, kind: type) -> Adapter:
        packages = [base.__module__.partition(".")[0] for base in kind.__mro__]
        known = [self._BY_PACKAGE[name] for name in packages if name in self._BY_PACKAGE]
        if issubclass(kind, str | os.PathLike):
            adapter: Adapter = FILE
        elif issubclass(kind, Block):
            adapter = SHARDED
        elif issubclass(kind, Structured):
            adapter = STRUCTURED
        elif {"scipy", "sparse"} & {*packages} and hasattr(kind, "todense"):
            adapter = SPARSE
        elif known:
            adapter = known[0]
        elif hasattr(kind, "__dlpack__"):
            adapter = Adapter()
        elif (
            packages[0] == "builtins"
            or _NO_STORES & {*packages}
            or hasattr(kind, "__array_interface__")
        ):
            adapter = NUMPY
        else:
            adapter = (
                STORE if hasattr(kind, "__getitem__") or hasattr(kind, "__setitem__") else NUMPY
            )
        self[kind] = adapter
        return adapter


ADAPTER_OF_TYPE = _ByType({Store: STORE})


def conjugated(operand: Any) -> Any:
    """A file or a store is conjugated as it is read. An array is left to its own library."""
    adapter = ADAPTER_OF_TYPE[type(operand)]
    if adapter is FILE:
        return ConjugatedPath(operand)
    if isinstance(operand, Structured):
        return operand._with(conjugated(operand.data))
    if isinstance(operand, Block):
        return operand._replace(conjugated(operand.local), operand.shape, operand.origin)
    return (adapter.prepare(operand) if adapter in (NUMPY, STORE) else operand).conj()


def exported(array: Any) -> object:
    """What the core takes for the array, or for a copy if the core cannot use it as it is."""
    adapter = ADAPTER_OF_TYPE[type(array)]
    return adapter.export(adapter.prepare(array))
