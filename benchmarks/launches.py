"""Compiles the GPU workloads for an H100 and counts their kernels. It needs no GPU.

It does need JAX's CUDA plugin: `pip install -e ".[benchmark,cuda]"`.
"""

import argparse
import functools
import os
import re
from collections.abc import Callable
from typing import Any
from unittest import mock

import jax
from jax._src.pallas.triton import gpu_info
from jax.experimental import topologies

import jaxac
from benchmarks import sides
from benchmarks.speed import row
from benchmarks.workloads import GPU, WORKLOADS, Workload
from jaxac.gpu import tactics

_H100 = """
platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3"
runtime_version { major: 13 } dnn_version_info { major: 9 minor: 22 }
gpu_device_info {
  cuda_compute_capability { major: 9 feature_extension: ACCELERATED_FEATURES }
  core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98 threads_per_warp: 32
  threads_per_block_limit: 1024 threads_per_core_limit: 2048
  registers_per_block_limit: 65536 registers_per_core_limit: 65536
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472 l2_cache_size: 52428800
  device_memory_size: 85000000000 memory_bandwidth: 3350000000000
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
}
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(GPU))
    names = parser.parse_args().workloads
    jax.config.update("jax_platforms", "cpu")
    # Pallas asks the default device which GPU it compiles for.
    gpu_info.registry["cpu"] = lambda: gpu_info.get_gpu_info_from_version(gpu_info.GpuVersion.H100)
    columns = ["Workload", "rejax", "jaxac", "jaxac with the tactics"]
    print(row(columns), row(["---"] * len(columns)), sep="\n")
    for name in names:
        print(row([name, *(f"{count:,.0f}" for count in _counts(WORKLOADS[name]))]), flush=True)


def _counts(work: Workload) -> list[float]:
    """In one update."""
    peer = sides.rejax_algorithm(work).replace(eval_callback=lambda *_: ())
    train = functools.partial(jaxac.train, work.jaxac_agent())
    programs = [_compiled(work, peer.train), _compiled(work, train)]
    with (
        mock.patch.object(tactics, "is_present", return_value=True),
        mock.patch.dict(os.environ, {tactics.SWITCH: "1"}),
    ):
        programs.append(_compiled(work, train))
    return [launches(program) / work.updates for program in programs]


def _compiled(work: Workload, train: Callable[[Any], Any]) -> str:
    jax.clear_caches()
    topology = topologies.get_topology_desc("h100", "cuda", target_config=_H100, topology="1x1x1")
    keys, h100 = sides.seed_keys(work), jax.sharding.SingleDeviceSharding(topology.devices[0])
    like = jax.ShapeDtypeStruct(keys.shape, keys.dtype, sharding=h100)
    lowered = sides.over_seeds(work, train).lower(like)
    # Some of XLA's own fused products cannot be compiled without trying them on a GPU.
    options = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}
    return lowered.compile(options).as_text()


def launches(hlo: str) -> int:
    """Of a compiled program. A branch counts as its longer side, and a library call as one."""
    bodies = dict(re.findall(r"^(?:ENTRY )?%(\S+) [^\n]*\{\n(.*?)^\}", hlo, re.S | re.M))

    def of_line(line: str) -> int:
        if " while(" in line:
            trips = re.search(r'known_trip_count":\{"n":"(\d+)', line)
            return int(trips[1]) * of_body(re.search(r"body=%([\w.-]+)", line)[1])
        if " conditional(" in line:
            branches = " ".join(re.findall(r"_computations?=(\{.*?\}|\S+)", line))
            return max(map(of_body, re.findall(r"%([\w.-]+)", branches)))
        starts = re.search(r" (fusion|fusion-start|custom-call|copy|sort|async-start)\(", line)
        return bool(starts) and "AllocateBuffer" not in line

    def of_body(name: str) -> int:
        return sum(map(of_line, bodies[name].splitlines()))

    return of_body(re.search(r"^ENTRY %(\S+)", hlo, re.M)[1])


if __name__ == "__main__":
    main()
