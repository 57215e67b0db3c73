"""Rewrites expressions that mean something else in Python 3, as calls that look at the types."""

from __future__ import annotations

import ast
import copy

from pycaffe_lite.legacy.python2.operations import ATTRIBUTES

MODULE = "__python2__"
"""The built-in name of operations.py."""
RENAMED_METHODS = {"next": "__next__", "__nonzero__": "__bool__"}


def rewritten(tree: ast.Module) -> ast.Module:
    futures = [s for s in tree.body if isinstance(s, ast.ImportFrom) and s.module == "__future__"]
    divides_truly = any(alias.name == "division" for each in futures for alias in each.names)
    _Rewriter(divides_truly).visit(tree)
    return ast.fix_missing_locations(tree)


def _operation(name: str) -> ast.Attribute:
    return ast.Attribute(ast.Name(MODULE, ast.Load()), name, ast.Load())


def _call(name: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(_operation(name), list(arguments), [])


def _assignment(name: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([ast.Name(name, ast.Store())], value)


class _Rewriter(ast.NodeTransformer):
    def __init__(self, divides_truly: bool) -> None:
        self._divides_truly = divides_truly

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        if self._divides_truly or not isinstance(node.op, ast.Div):
            return node
        return ast.copy_location(_call("divide", node.left, node.right), node)

    def visit_AugAssign(self, node: ast.AugAssign) -> list[ast.stmt]:
        """In `a[i] /= b`, `a` and `i` are each computed once."""
        self.generic_visit(node)
        if self._divides_truly or not isinstance(node.op, ast.Div):
            return [node]
        target = node.target
        before = {}
        if not isinstance(target, ast.Name):
            before["__owner__"] = target.value
            target.value = ast.Name("__owner__", ast.Load())
        if isinstance(target, ast.Subscript):
            before["__key__"] = ast.Subscript(_operation("INDEX"), target.slice, ast.Load())
            target.slice = ast.Name("__key__", ast.Load())
        dividend = copy.copy(target)
        dividend.ctx = ast.Load()
        statements = [_assignment(name, value) for name, value in before.items()]
        statements.append(ast.Assign([target], _call("divide_in_place", dividend, node.value)))
        statements += [ast.Delete([ast.Name(name, ast.Del())]) for name in before]
        return [ast.copy_location(statement, node) for statement in statements]

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        self.generic_visit(node)
        if node.attr not in ATTRIBUTES or not isinstance(node.ctx, ast.Load):
            return node
        return ast.copy_location(_call("attribute", node.value, ast.Constant(node.attr)), node)

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.ClassDef:
        self.generic_visit(node)
        methods = {each.name: each for each in node.body if isinstance(each, ast.FunctionDef)}
        for old, new in RENAMED_METHODS.items():
            if old in methods and new not in methods:
                alias = _assignment(new, ast.Name(old, ast.Load()))
                node.body.append(ast.copy_location(alias, methods[old]))
        return node
