"""How each stage of ingest and infer grows from a tenth of a generated network to all of it."""

from __future__ import annotations

from leakgauge.attributes.audit import audit
from leakgauge.attributes.settings import InferSettings
from leakgauge.graph.generator import NetworkSize, write_network
from leakgauge.graph.ingest import build_store, parquet_sources
from leakgauge.runs.memory import MemoryWatch
from leakgauge.runs.workspace import Record, Workspace


def time_stages(size: NetworkSize, seed: int, workspace: Workspace) -> dict[str, Record]:
    results = {}
    # The full size goes first: if the tenth paid for warming the JVM, the growth would look less.
    for name, users in [("full", size.users), ("tenth", size.users // 10)]:
        scratch = Workspace(workspace / name, workspace.progress)
        network = Workspace(scratch / "network", workspace.progress)
        write_network(size.resized(users=users), seed, network.root, network)
        with MemoryWatch(workspace.spark) as memory:
            store = build_store(parquet_sources(network.root), scratch / "store", scratch)
            settings = InferSettings(attribute="city", methods=("attriinfer",), seed=seed)
            findings = audit(store, None, settings, scratch / "predictions", scratch)
            peaks = memory.peaks_mb
        results[name] = {
            "graph": store.shape.describe(),
            "steps": len(findings.propagation["attriinfer"].errors),
            "seconds": {**scratch.seconds, "all stages": round(sum(scratch.seconds.values()), 3)},
            "peak_memory_mb": peaks,
        }
        scratch.root.delete()
    return results
