"""Rewrites expressions that mean something else in Python 3, as calls that look at the types."""

from __future__ import annotations

import ast
import copy
from typing import Any

from pycaffe_lite.legacy.python2.methods import ATTRIBUTES
from pycaffe_lite.legacy.python2.operations import ASSIGNED

MODULE = "__python2__"
"""The built-in name of operations.NAMESPACE."""
OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "div",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.BitAnd: "and_",
    ast.BitOr: "or_",
    ast.BitXor: "xor",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
}


def rewritten(tree: ast.Module, futures: frozenset[str] = frozenset()) -> ast.Module:
    """`futures` are those in force besides the tree's own."""
    imports = [s for s in tree.body if isinstance(s, ast.ImportFrom) and s.module == "__future__"]
    # In `eval`, a `:=` would set the caller's globals.
    if len(tree.body) > 1 or not all(isinstance(each, ast.Expr) for each in tree.body):
        _Leaker().visit(tree)
    _Rewriter(futures | {alias.name for each in imports for alias in each.names}).visit(tree)
    return ast.fix_missing_locations(tree)


def _name(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _operation(name: str) -> ast.Attribute:
    return ast.Attribute(_name(MODULE), name, ast.Load())


def _call(name: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(_operation(name), list(arguments), [])


def _assignment(name: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([ast.Name(name, ast.Store())], value)


def _key(node: ast.expr) -> ast.expr:
    """Slices can be written only in brackets."""
    if any(isinstance(each, ast.Slice) for each in getattr(node, "elts", [node])):
        return ast.Subscript(_operation("INDEX"), node, ast.Load())
    return node


class _Leaker(ast.NodeVisitor):
    """A list comprehension sets its variables in the scope around it, wherever `:=` is allowed."""

    def visit_ListComp(self, node: ast.ListComp) -> None:
        for loop in node.generators:
            names = [each for each in ast.walk(loop.target) if isinstance(each, ast.Name)]
            copies: list[ast.expr] = []
            for name in (each for each in names if isinstance(each.ctx, ast.Store)):
                outer = ast.Name(name.id, ast.Store())
                name.id = f"__{name.id}_in_list__"
                copies.append(ast.NamedExpr(outer, _name(name.id)))
            if copies:
                loop.ifs.insert(0, ast.List(copies, ast.Load()))
        self.visit(node.elt)

    def visit_ClassDef(self, node: ast.ClassDef) -> None:
        for each in node.body:
            if isinstance(each, (ast.FunctionDef, ast.ClassDef)):
                self.visit(each)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> None:
        for each in node.body:
            self.visit(each)

    def _skip(self, node: ast.AST) -> None:
        pass

    visit_GeneratorExp = visit_SetComp = visit_DictComp = _skip


class _Rewriter(ast.NodeTransformer):
    def __init__(self, futures: frozenset[str]) -> None:
        self._futures = futures

    def visit(self, node: ast.AST) -> Any:
        result = super().visit(node)
        for each in result if isinstance(result, list) else [result]:
            ast.copy_location(each, node)
        return result

    def _operate(self, op: ast.AST, a: ast.expr, b: ast.expr, in_place: bool = False) -> ast.expr:
        name = OPERATORS[type(op)]
        if name == "div" and "division" in self._futures:
            name = "truediv"
        pair = _call("operands", a, b, ast.Constant(name), ast.Constant(in_place))
        function = _operation("i" + name if in_place else name)
        return ast.Call(function, [ast.Starred(pair, ast.Load())], [])

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        return self._operate(node.op, node.left, node.right)

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.ops[0], (ast.In, ast.NotIn)):
            node.left = _call("widened", node.left)
        if any(type(op) not in OPERATORS for op in node.ops):
            return node
        if len(node.ops) == 1:
            return self._operate(node.ops[0], node.left, node.comparators[0])
        first, *rest = (_call("widened", each) for each in (node.left, *node.comparators))
        return ast.Compare(first, node.ops, list(rest))

    def visit_AugAssign(self, node: ast.AugAssign) -> list[ast.stmt]:
        """In `a[i] /= b`, `a` and `i` are each computed once."""
        target = node.target
        node.value = self.visit(node.value)
        before = {}
        if not isinstance(target, ast.Name):
            before["__owner__"] = self.visit(target.value)
            target.value = _name("__owner__")
        if isinstance(target, ast.Subscript):
            before["__key__"] = _key(self.visit(target.slice))
            target.slice = _name("__key__")
        old = copy.copy(target)
        old.ctx = ast.Load()
        new = self._operate(node.op, self.visit(old), node.value, in_place=True)
        assignment = ast.Assign([self.visit(target)], new)
        if isinstance(target, ast.Name) and isinstance(node.op, ast.Add):
            # Python appends to a string without a copy only if it sees the statement itself.
            return [ast.If(_call("is_string", old), [node], [assignment])]
        statements = [_assignment(name, value) for name, value in before.items()]
        return [*statements, assignment, *(ast.Delete([ast.Name(n, ast.Del())]) for n in before)]

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load):
            return _call("item", node.value, _key(node.slice))
        if isinstance(node.ctx, ast.Store):
            node.value = _call("target", node.value)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load) and node.attr in ATTRIBUTES:
            return _call("attribute", node.value, ast.Constant(node.attr))
        if isinstance(node.ctx, ast.Store) and node.attr in ASSIGNED:
            node.value = _call("target", node.value)
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        if getattr(node.func, "id", None) == "print" and "print_function" not in self._futures:
            node.func = _operation("print_statement")
            return node
        node.func = _call("adapted", node.func)
        return _call("received", node)

    def visit_For(self, node: ast.For | ast.comprehension) -> ast.AST:
        self.generic_visit(node)
        node.iter = _call("iterated", node.iter)
        return node

    visit_comprehension = visit_For

    def visit_Starred(self, node: ast.Starred) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load):
            node.value = _call("iterated", node.value)
        return node

    def visit_Assign(self, node: ast.Assign) -> ast.stmt:
        self.generic_visit(node)
        unpacks = len(node.targets) == 1 and isinstance(node.targets[0], (ast.Tuple, ast.List))
        if unpacks and not isinstance(node.value, ast.Tuple):
            node.value = _call("iterated", node.value)
        return node

    def visit_Dict(self, node: ast.Dict) -> ast.expr:
        self.generic_visit(node)
        return _call("with_room", node, ast.Constant(len(node.keys)))

    def visit_Set(self, node: ast.Set) -> ast.expr:
        self.generic_visit(node)
        return _call("Set", ast.List(node.elts, ast.Load()))

    def visit_SetComp(self, node: ast.SetComp) -> ast.expr:
        self.generic_visit(node)
        return _call("Set", ast.GeneratorExp(node.elt, node.generators))

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.ClassDef:
        self.generic_visit(node)
        node.decorator_list.append(_operation("old_class"))
        return node
