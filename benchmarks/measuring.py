"""Time, arithmetic and memory of any piece of work."""

import gc
import itertools
import re
import time

import torch
from torch.profiler import ProfilerActivity, profile
from torch.utils._python_dispatch import TorchDispatchMode

from stillhouse.base.rng import CPU
from stillhouse.engine.onednn import onednn_matmul
from stillhouse.planning.flops import flops_of

_PRODUCTS = re.compile(r"aten::(mm|addmm|bmm|_scaled_dot_product_\w+)|mkldnn::_linear_pointwise")


def seconds(work, device):
    wait = torch.cuda.synchronize if device.type == "cuda" else lambda: None
    wait()
    began = time.perf_counter()
    work()
    wait()
    return time.perf_counter() - began


class FlopCount(TorchDispatchMode):
    supports_higher_order_operators = True
    total = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        out = operator(*args, **(kwargs or {}))
        self.total += flops_of(operator, args, kwargs or {}, out)
        return out


def flops(work):
    with torch.compiler.set_stance("force_eager"), FlopCount() as count:
        work()
    return count.total


def share_in_products(work):
    """The share of a CPU's time that `work` spends in matrix products and attention."""
    with profile(activities=[ProfilerActivity.CPU]) as record:
        took_s = seconds(work, CPU)
    own = (e for e in record.key_averages() if _PRODUCTS.fullmatch(e.key))
    return sum(event.self_cpu_time_total for event in own) / 1e6 / took_s


def peak_bytes(work, device):
    """Peak bytes of all the tensors that `work` makes, as torch's allocator reports them."""
    gc.collect()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        work()
        return torch.cuda.max_memory_allocated(device) - before
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as record:
        work()
        gc.collect()
    events = (e for e in record.profiler.kineto_results.events() if e.name() == "[memory]")
    changes = sorted(events, key=lambda event: event.start_ns())
    return max(itertools.accumulate((event.nbytes() for event in changes), initial=0))


def product_peak(device):
    """The best FLOP/s of some large matrix products, in the benchmarks' precision."""
    side, dtype = (8192, torch.bfloat16) if device.type == "cuda" else (1536, torch.float32)
    x, out = torch.randn(2, side, side, device=device, dtype=dtype)
    ways = [lambda: torch.mm(x, x, out=out)]
    if device.type == "cpu" and torch.backends.mkldnn.is_available():
        ways.append(lambda: onednn_matmul(x, x))
    took_s = min(seconds(way, device) for way in ways * 12)
    return 2 * side**3 / took_s
