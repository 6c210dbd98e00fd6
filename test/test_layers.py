"""Imports point from higher layers to lower ones, and never back."""

import ast
import graphlib
import importlib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = [
    {'cli'},
    {'benchmarks'},
    {'nodes', 'studies'},
    {'training'},
    {'evaluation'},
    {'detector', 'detector_result', 'recordings', 'drawing'},
    {'turns', 'model', 'cues'},
    {'tracking'},
    {'faces'},
    {'inputs'},
    {'utils'},
    {'core'},
]
DEPTH_BY_SUBPACKAGE = {name: depth for depth, names in enumerate(LAYERS) for name in names}
PATH_BY_MODULE = {
    '.'.join(path.relative_to(ROOT).with_suffix('').parts).removesuffix('.__init__'): path
    for path in (ROOT / 'vad_ros').rglob('*.py')
}


def find_imports(path):
    """Yield the modules that a file imports, including those imported inside functions."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f'{path} has a relative import'
            for alias in node.names:
                submodule = f'{node.module}.{alias.name}'
                yield submodule if submodule in PATH_BY_MODULE else node.module


IMPORTS_BY_MODULE = {
    module: set(find_imports(path))
    for module, path in PATH_BY_MODULE.items()
    if module != 'vad_ros'
}
INTERNAL_IMPORTS = [
    (importer, imported)
    for importer, imports in IMPORTS_BY_MODULE.items()
    for imported in imports & PATH_BY_MODULE.keys()
]


def get_subpackage(module):
    return module.split('.')[1]


def get_depth(module):
    return DEPTH_BY_SUBPACKAGE[get_subpackage(module)]


def is_inside(module, package):
    return f'{module}.'.startswith(f'{package}.')


def test_no_layer_imports_a_higher_layer():
    assert {get_subpackage(module) for module in IMPORTS_BY_MODULE} == DEPTH_BY_SUBPACKAGE.keys()
    upward_imports = [
        (importer, imported)
        for importer, imported in INTERNAL_IMPORTS
        if get_depth(importer) > get_depth(imported)
    ]
    assert upward_imports == []


@pytest.mark.parametrize('get_graph_node', [str, get_subpackage], ids=['modules', 'subpackages'])
def test_import_graph_has_no_cycle(get_graph_node):
    graph = graphlib.TopologicalSorter()
    for importer, imported in INTERNAL_IMPORTS:
        if get_graph_node(importer) != get_graph_node(imported):
            graph.add(get_graph_node(importer), get_graph_node(imported))
    # `static_order` raises `CycleError` for a cycle, and otherwise lists dependencies first.
    ordered_nodes = [node.removeprefix('vad_ros.') for node in graph.static_order()]
    assert ordered_nodes.index(get_graph_node('vad_ros.core').removeprefix('vad_ros.')) < (
        ordered_nodes.index('detector')
    )


def test_subpackages_are_imported_only_through_their_all():
    packages = [name for name in IMPORTS_BY_MODULE if PATH_BY_MODULE[name].name == '__init__.py']
    for package in packages:
        package_module = importlib.import_module(package)
        attribute_names = {
            name for name in package_module.__all__ if f'{package}.{name}' not in PATH_BY_MODULE
        }
        assert attribute_names <= set(dir(package_module)), package
        for importer, imported in INTERNAL_IMPORTS:
            if imported.startswith(f'{package}.') and not is_inside(importer, package):
                submodule_name = imported.removeprefix(f'{package}.').split('.')[0]
                assert submodule_name in package_module.__all__, (importer, imported)


@pytest.mark.parametrize(
    ('library', 'allowed_prefixes'),
    [
        ('torch', ('training', 'studies', 'benchmarks', 'cues.body.resnet', 'cues.body.backends')),
        ('rclpy', ('nodes', 'benchmarks')),
    ],
)
def test_heavy_library_is_imported_only_where_allowed(library, allowed_prefixes):
    importers = [
        module.removeprefix('vad_ros.')
        for module, imports in IMPORTS_BY_MODULE.items()
        if any(is_inside(imported, library) for imported in imports)
    ]
    assert importers
    assert [module for module in importers if not module.startswith(allowed_prefixes)] == []


@pytest.mark.parametrize(
    'module', ['detector', 'model.bundle', 'model.ensemble', 'model.fusion', 'turns.state_machine']
)
def test_generic_stage_imports_no_specific_cue(module):
    cue_packages = ('vad_ros.cues.body', 'vad_ros.cues.mouth', 'vad_ros.cues.voice')
    imports = IMPORTS_BY_MODULE[f'vad_ros.{module}']
    assert [imported for imported in imports if imported.startswith(cue_packages)] == []


def test_only_tracking_imports_the_mutable_track():
    importers = [
        importer for importer, imported in INTERNAL_IMPORTS if imported == 'vad_ros.tracking.track'
    ]
    assert {get_subpackage(importer) for importer in importers} == {'tracking'}
