"""Matrix products by oneDNN in compiled blocks, on the CPUs where torch's default is slow.

That default, MKL, leaves AVX-512 unused on AMD's CPUs, so that oneDNN is twice as quick there. The
CPU's kind decides and no timing does, since a resumed run must meet the same kernels.
"""

from typing import Any, cast

import torch
from torch import Tensor, fx
from torch._inductor.custom_graph_pass import CustomGraphPass, get_hash_for_files

_FEWEST_TERMS = 1 << 21  # of a product that repays oneDNN's longer call
_aten = torch.ops.aten


def onednn_is_quicker() -> bool:
    cpu = torch.cpu.get_capabilities()
    both = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
    return bool(both and "AMD" in cpu.get("cpu_name", "") and cpu.get("avx512_f"))


def onednn_matmul(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute a [M, K] @ b [K, N] + bias [N] with oneDNN."""
    if not (b.is_contiguous() or b.T.is_contiguous()):  # other strides get a far slower kernel
        b = b.contiguous()
    bias = None if bias is None else bias.contiguous()
    out: Tensor = torch.ops.mkldnn._linear_pointwise(a, b.T, bias, "none", [], "")
    return out


_library = torch.library.Library("stillhouse", "FRAGMENT")
_library.define("product(Tensor a, Tensor b, Tensor? bias) -> Tensor")
_library.impl("product", onednn_matmul, "CPU")
_library.impl("product", lambda a, b, bias: a.new_empty(len(a), b.shape[1]), "Meta")


class OneDNNMatmulPass(CustomGraphPass):
    def __call__(self, graph: fx.Graph) -> None:
        for node in list(graph.nodes):
            if node.target not in (_aten.mm.default, _aten.addmm.default) or node.kwargs:
                continue
            *biases, a, b = cast("tuple[fx.Node, ...]", node.args)
            bias = biases[0] if biases else None
            left, out = a.meta["val"], node.meta["val"]
            if not (out.is_cpu and out.dtype == torch.float32):
                continue
            if left.numel() * out.shape[1] < _FEWEST_TERMS:
                continue
            if bias is not None and bias.meta["val"].shape != out.shape[1:]:
                continue
            if not left.is_contiguous():
                with graph.inserting_before(node):
                    a = graph.call_function(
                        _aten.clone.default, (a,), {"memory_format": torch.contiguous_format}
                    )
                a.meta["val"] = left.contiguous()
            node.target, node.args = torch.ops.stillhouse.product.default, (a, b, bias)

    def uuid(self) -> Any:
        return get_hash_for_files((__file__,))
