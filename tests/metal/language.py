"""Holds a kernel to the rules of the Metal Shading Language, and a few of ours.

C++ for OpenCL has Metal's address spaces, so clang type-checks the kernel as
that. A walk of its syntax tree then finds what OpenCL allows and Metal does not.
"""

import functools
import graphlib
import json
import re

from .toolchain import STAND_IN, KernelFault, cached, clang, saved

_OPENCL = [
    *("-cc1", "-triple", "spir64", "-x", "clcpp", "-cl-std=clc++2021"),
    "-cl-ext=-all,+cl_khr_fp16,+__opencl_c_generic_address_space",
    *("-Werror", "-Wall", "-Wvla", "-Wpre-c++17-compat", "-Wc++20-extensions"),
    *("-Wno-unused", "-Wno-unknown-attributes", "-Wno-unknown-pragmas"),
    *STAND_IN,
]
_RESERVED = {"vertex", "fragment", "threadgroup_imageblock", "ray_data", "object_data"}
_FORBIDDEN = {
    "GotoStmt": "goto",
    "LambdaExpr": "lambda",
    "CXXNewExpr": "new",
    "CXXDeleteExpr": "delete",
    "CXXNoexceptExpr": "noexcept",
    "GCCAsmStmt": "asm",
}
_FUNCTIONS = {"FunctionDecl", "CXXMethodDecl", "CXXConstructorDecl"}


@functools.cache
def check(kernel):
    """Raises KernelFault with the rules that the kernel breaks."""

    def check_once(verdict):
        if not kernel.source.isascii():
            raise KernelFault("MLX reads a kernel's source as ASCII.")
        text = _as_opencl(kernel)
        path = saved(text, "clcpp")
        tree = json.loads(clang(*_OPENCL, "-ast-dump=json", path))
        if faults := _Lint(kernel, text).faults_of(tree):
            raise KernelFault("\n".join([f"{path}:", *faults]))
        verdict.touch()

    cached(kernel.source, "checked", check_once)


def _as_opencl(kernel):
    """OpenCL kernels cannot be templates, so the arguments become constants."""
    header, template, function = kernel.split()
    constants = [
        f"using {name} = {value};"
        if kind == "typename"
        else f"constant constexpr {kind} {name} = {value};"
        for kind, name, value in template
    ]
    function = function.replace("[[kernel]]", "__kernel")
    return f"{header}{' '.join(constants)}\n{function}"


def _type_of(node, key="type"):
    spellings = node.get(key, {})
    return spellings.get("desugaredQualType", spellings.get("qualType", ""))


def _lacks_address_space(type_):
    """clang makes such a pointer, reference or `this` generic, but leaves it
    unmarked in a template."""
    pointee = re.match(r"([\w: ]+)(<.*>)? [*&]", type_)
    unmarked = pointee and "__" not in pointee[1]
    return unmarked or "__generic" in type_


class _Lint:
    def __init__(self, kernel, text):
        self._text = text
        template_names = [name for _, name, _ in kernel.split()[1]]
        self._global_names = {"j2k", kernel.name, *template_names}
        self._faults = {}  # Ordered and without repeats.
        self._calls = {}

    def faults_of(self, tree):
        nodes = [node for node in tree["inner"] if not node.get("isImplicit")]
        start = [node["kind"] for node in nodes].index("UsingDirectiveDecl") + 1
        for node in nodes[start:]:
            # On a Mac, MLX's own global names come first.
            if node.get("name") not in self._global_names:
                self._faults[f"{node.get('name')}: outside namespace j2k"] = None
            self._walk(node, {})
        try:
            graphlib.TopologicalSorter(self._calls).prepare()
        except graphlib.CycleError:
            self._faults["recursion"] = None
        return list(self._faults)

    def _walk(self, node, function):
        if node.get("isImplicit") or "kind" not in node:
            return
        if node["kind"] in _FUNCTIONS:
            function = node
            # A call may name the first of a function's declarations.
            self._calls.setdefault(node.get("previousDecl"), []).append(node["id"])
        callee = node.get("referencedDecl", {}).get("id")
        if function and (callee := callee or node.get("referencedMemberDecl")):
            self._calls.setdefault(function["id"], []).append(callee)
        for fault in self._broken_rules(node, function):
            self._faults[f"{function.get('name', 'program scope')}: {fault}"] = None
        for child in node.get("inner", []):
            self._walk(child, function)

    def _broken_rules(self, node, function):
        kind, name, type_ = node["kind"], node.get("name"), _type_of(node)
        if kind in _FORBIDDEN:
            yield _FORBIDDEN[kind]
        if name in _RESERVED:
            yield f"reserved word `{name}`"
        if node.get("bases"):
            yield f"derived class `{name}`"
        if wide := re.search(r"\b(long long|double)\b", type_):
            yield f"type `{wide[0]}`"
        if function and kind == "VarDecl" and node.get("storageClass") == "static":
            yield f"static local `{name}`"

        written = kind.endswith(("Decl", "CastExpr")) and kind != "ImplicitCastExpr"
        if written and _lacks_address_space(type_):
            yield f"no address space in `{name or kind}`: {type_}"
        if function and kind == "ParmVarDecl":
            if name is None:
                # Also what `int thread` parses as.
                yield "unnamed parameter"
            elif self._is_array(node["loc"]):
                yield f"no address space in array parameter `{name}`"

        # Undefined for negative operands. A template is judged by its instances.
        if node.get("opcode") in ("%", "%="):
            operands = _type_of(node, "computeResultType") or type_
            if re.fullmatch(r"(const |__\w+ )*(int|long)", operands):
                yield "signed %"

    def _is_array(self, location):
        if "offset" not in location:
            return False
        rest = location["offset"] + location["tokLen"]
        return re.compile(r"\s*\[(?!\[)").match(self._text, rest)
