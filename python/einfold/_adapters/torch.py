"""torch's tensors, and the states of torch in which one is more than its values."""

import operator
import sys
from collections.abc import Hashable, Sequence
from typing import Any

from einfold import _core
from einfold._adapters.base import LEGACY_DEFAULT_STREAM, Adapter
from einfold._errors import TracedError
from einfold._sparse import is_sparse

_layout = operator.attrgetter("layout")
_requires_grad = operator.attrgetter("requires_grad")


def _may_transform(torch: Any) -> bool:
    """Whether a tensor may carry a tangent, or belong to a transform of torch.func."""
    is_dual = torch.autograd.forward_ad._current_level >= 0
    return bool(is_dual or torch._C._are_functorch_transforms_active())


def _is_transformed(torch: Any, tensor: Any) -> bool:
    return _may_transform(torch) and bool(
        torch._C._functorch.is_functorch_wrapped_tensor(tensor)
        or torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None
    )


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


def _example(extent: Any) -> int:
    if (node := getattr(extent, "node", None)) is None:
        return int(extent)
    unknown = {x: 2 for x in node.expr.free_symbols if node.shape_env.is_unbacked_symint(x)}
    return int(node.shape_env.size_hint(node.expr.subs(unknown)))


def example_of(shape: Sequence[Any]) -> tuple[int, ...]:
    """The extents at which torch traces. Unlike int(), this lets later calls have others.

    An extent that depends on the data counts as 2.
    """
    return tuple(map(_example, shape))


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
        if torch._C._is_tracing():
            raise TypeError(
                "einfold cannot be a part of a graph that torch.jit.trace records. "
                "Call it outside, or use torch.compile."
            )
        if not self.has_values(array) or (array.requires_grad and torch.is_grad_enabled()):
            raise TracedError(
                "this records no gradient, and needs values. "
                "Detach the tensor, or call it under torch.no_grad().",
                "torch",
            )
        # DLPack would drop the flags of work that torch has put off. The core can conjugate.
        return array.resolve_neg() if array.is_neg() else array

    def is_symbolic(self, array: Any) -> bool:
        """Whether torch is recording a graph with it, or following only its shape."""
        torch = sys.modules["torch"]
        return (
            _is_recording(torch)
            or type(array).__name__ in ("FakeTensor", "FunctionalTensor")
            or torch._is_functional_tensor(array)
        )

    def has_values(self, array: Any) -> bool:
        """Whether they are all that torch follows of it, but for plain autograd."""
        return not (self.is_symbolic(array) or _is_transformed(sys.modules["torch"], array))

    def may_differentiate(self, arrays: Sequence[Any]) -> bool:
        torch = sys.modules["torch"]
        functorch = torch._C._functorch
        return (
            (torch.is_grad_enabled() and any(map(_requires_grad, arrays)))
            or torch.autograd.forward_ad._current_level >= 0
            or any(
                x.key() == functorch.TransformType.Grad
                for x in functorch.get_interpreter_stack() or ()
            )
        )

    def are_ordinary(self, operands: Sequence[Any]) -> bool:
        """Whether all are dense tensors that nothing follows, unless it is plain autograd."""
        torch = sys.modules["torch"]
        return (
            set(map(type, operands)).issubset(_plain_tensor_types(torch))
            and set(map(_layout, operands)) == {torch.strided}
            and not any(map(torch._C._functorch.is_functorch_wrapped_tensor, operands))
        )

    def need_only_operator(self, operands: Sequence[Any]) -> bool:
        """Whether a call on them is to be recorded, with nothing for autograd or vmap to do."""
        torch = sys.modules["torch"]
        tensors = list(filter(torch.is_tensor, operands))
        return (
            not (torch.is_grad_enabled() and any(map(_requires_grad, tensors)))
            and any(map(self.is_symbolic, tensors))
            and not any(_is_transformed(torch, x) for x in tensors)
        )

    def export(self, array: Any) -> object:
        torch = sys.modules["torch"]
        if array.layout is not torch.strided:
            return self.export_sparse(array)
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
        return handle or LEGACY_DEFAULT_STREAM

    def in_stream(self, handle: int, gpu: int) -> Any:
        cuda = sys.modules["torch"].cuda
        is_default = handle <= LEGACY_DEFAULT_STREAM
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


TORCH = _Torch()
