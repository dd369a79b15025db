"""No import circle, not even behind TYPE_CHECKING or inside a function."""

from graphlib import TopologicalSorter

import grimp


def test_the_modules_can_be_read_in_one_order():
    graph = grimp.build_graph("leakgauge", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    order = list(TopologicalSorter(imports).static_order())  # which names any circle in its error
    assert len(order) == len(graph.modules) > 50
