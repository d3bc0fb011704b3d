from graphlib import TopologicalSorter

import grimp


def test_benchmarks_have_no_import_cycle():
    """The graph includes imports inside functions and under `TYPE_CHECKING`."""
    graph = grimp.build_graph("benchmarks", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "benchmarks.races" in imports["benchmarks.speed"]
    TopologicalSorter(imports).prepare()  # raises CycleError, which lists the modules
