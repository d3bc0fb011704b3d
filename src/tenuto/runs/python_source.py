"""Static analysis of Python source for fingerprints. Nothing here executes user code."""

import ast
import hashlib
from collections.abc import Iterable, Iterator, Sequence
from types import CodeType

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_API_FUNCTIONS = {"train", "resume", "evaluate", "export", "compare", "tradeoff", "study"}


def hash_nodes(nodes: Sequence[ast.AST]) -> str:
    """A hash that ignores comments, docstrings, formatting and the Python version."""
    return hashlib.sha256(repr(_normalize_node(nodes)).encode()).hexdigest()[:16]


def _normalize_node(node: object) -> object:
    # `ast.dump` differs between Python versions, which add fields that default to None, 0 or [].
    if isinstance(node, list):
        return [_normalize_node(item) for item in node if not _is_docstring(item)]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if not isinstance(node, ast.AST):
        return node
    fields = {name: _normalize_node(value) for name, value in ast.iter_fields(node)}
    return type(node).__name__, sorted(item for item in fields.items() if item[1])


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _is_main_guard(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'"


def get_import_time_statements(module: ast.Module) -> list[ast.stmt]:
    """The top-level statements, without the body of `if __name__ == "__main__":`."""
    statements: list[ast.stmt] = []
    for statement in module.body:
        is_guard = isinstance(statement, ast.If) and _is_main_guard(statement)
        statements += getattr(statement, "orelse", []) if is_guard else [statement]
    return statements


def is_training_script(module: ast.Module) -> bool:
    """Whether `module` imports Tenuto and calls one of its commands, such as `train`."""
    packages = {name.partition(".")[0] for name in find_imported_modules([module])}
    return "tenuto" in packages and _calls_api(module)


def _calls_api(node: ast.AST) -> bool:
    return any(_get_called_name(child) in _API_FUNCTIONS for child in ast.walk(node))


def _get_called_name(node: ast.AST) -> str | None:
    return ast.unparse(node.func).rpartition(".")[2] if isinstance(node, ast.Call) else None


def find_definitions(module: ast.Module, name: str) -> list[ast.AST]:
    """The functions and classes called `name`, at any depth."""
    return [n for n in ast.walk(module) if isinstance(n, _DEFINITIONS) and n.name == name]


def find_lambda(module: ast.Module, code: CodeType) -> list[ast.AST]:
    """The lambda that was compiled to `code`. Empty if the file has changed since."""
    positions = {(line, column) for line, _, column, _ in code.co_positions()}
    lambdas = (
        node
        for node in ast.walk(module)
        if isinstance(node, ast.Lambda) and node.lineno == code.co_firstlineno
    )
    for node in lambdas:
        expressions = (child for child in ast.walk(node.body) if isinstance(child, ast.expr))
        if any((child.lineno, child.col_offset) in positions for child in expressions):
            return [node]
    return []


def find_dependencies(module: ast.Module, names: set[str]) -> list[ast.stmt]:
    """The top-level statements that `names` depend on, including those under the main guard."""
    statements = [*_flatten_statements(module.body)]
    written_names: list[set[str]] = []
    selected: set[int] = set()
    training_started = False
    for index, statement in enumerate(statements):
        written = _get_global_writes(statement)
        if not isinstance(statement, _DEFINITIONS):
            calls_api = _calls_api(statement)
            training_started |= calls_api
            if calls_api or (training_started and isinstance(statement, ast.Expr)):
                written = set()
            elif any(_get_called_name(node) == "register" for node in ast.walk(statement)):
                selected.add(index)
        written_names.append(written)
    while True:
        required = names.union(*(get_global_reads(statements[index]) for index in selected))
        found = {index for index, written in enumerate(written_names) if written & required}
        if found <= selected:
            return [statements[index] for index in sorted(selected)]
        selected |= found


def find_side_effect_imports(module: ast.Module) -> list[ast.stmt]:
    """Imports of names that are never read: `import *`, or a module that registers an env."""
    used_names = get_global_reads(module)
    return [
        statement
        for statement in _flatten_statements(module.body)
        if isinstance(statement, ast.Import | ast.ImportFrom)
        and not _get_global_writes(statement) & used_names
    ]


def _flatten_statements(statements: Iterable[ast.stmt]) -> Iterator[ast.stmt]:
    """Inline the main guard, and split imports into one statement per name."""
    for statement in statements:
        match statement:
            case ast.If(body=body, orelse=orelse) if _is_main_guard(statement):
                yield from _flatten_statements([*body, *orelse])
            case ast.Import(names=aliases):
                yield from (ast.Import([alias]) for alias in aliases)
            case ast.ImportFrom(module=module, names=aliases, level=level):
                yield from (ast.ImportFrom(module, [alias], level) for alias in aliases)
            case _:
                yield statement


def get_global_reads(node: ast.AST) -> set[str]:
    """The names that `node` reads, except the local variables of its functions."""
    if isinstance(node, ast.Name):
        return {node.id} if isinstance(node.ctx, ast.Load) else set()
    names: set[str] = set().union(*map(get_global_reads, ast.iter_child_nodes(node)))
    if not isinstance(node, _FUNCTIONS):
        return names
    local_names, declared_global = set[str](), set[str]()
    for child in ast.walk(node):
        match child:
            case ast.arg(arg=name) | ast.Name(id=name, ctx=ast.Store()):
                local_names.add(name)
            case ast.Global(names=declared):
                declared_global.update(declared)
    return (names - (local_names - declared_global)) | get_global_reads(node.args)


def _get_global_writes(node: ast.AST) -> set[str]:
    """The names that `node` binds, or mutates through an attribute, item or method call."""
    match node:
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
            return {name}
        case ast.alias(name=name, asname=alias):
            return {alias or name.partition(".")[0]}
        case ast.Name(id=name, ctx=ast.Store()):
            return {name}
        case (
            ast.Attribute(value=target, ctx=ast.Store())
            | ast.Subscript(value=target, ctx=ast.Store())
            | ast.Expr(value=ast.Call(func=ast.Attribute(value=target)))
        ):
            return get_global_reads(target)
    return set().union(*map(_get_global_writes, ast.iter_child_nodes(node)))


def find_imported_modules(nodes: Iterable[ast.AST]) -> Iterator[str]:
    """The dotted names that `nodes` may import. A relative one starts with its dots."""
    for node in (child for root in nodes for child in ast.walk(root)):
        match node:
            case ast.Import(names=aliases):
                yield from (alias.name for alias in aliases)
            case ast.ImportFrom(module=module, names=aliases, level=level):
                prefix = "." * level + (f"{module}." if module else "")
                yield from (prefix + alias.name for alias in aliases)
            case ast.Call(args=[ast.Constant(value=str(name)), *_]) if (
                _get_called_name(node) == "import_module"
            ):
                yield name
            case ast.Constant(value=str(text)) if ":" in text and " " not in text:
                # Gymnasium's entry points and ids: "package.module:Class", "package:Task-v0".
                yield text.partition(":")[0]
