"""The language check refuses kernels that break a rule, and passes sound ones."""

import mlx.core as mx
import pytest

from . import language
from .toolchain import KernelFault
from .tracing import trace

PAIR = "struct S { int v, w; };"
SPACE = "no address space"
NO_MATCH = "no matching"

# (what the report says, the header, the body), with `a` in and `o` out.
BROKEN = [
    (SPACE, "int f(int* q) { return *q; }", ""),
    (SPACE, "void f(int& q) { q = 1; }", ""),
    (SPACE, "int f(int q[2]) { return q[0]; }", ""),
    (SPACE, "int* f() { return nullptr; }", ""),
    (SPACE, "struct R { const int* q; };", ""),
    (SPACE, "struct R { int v; int get() const { return v; } };", ""),
    (SPACE, "template <class U> void f(U& q) { q = 1; }", "int x; f(x);"),
    (SPACE, "", "const int* q = a;"),
    (SPACE, "", "o[0] = *(const short*)a;"),
    (NO_MATCH, "void f(thread int& q) { q = 1; }", "f(o[0]);"),
    (NO_MATCH, "constant int t[1] = {1}; void f(device const int* q);", "f(t);"),
    ("address space", "", "threadgroup int t[4]; o[0] = *(device int*)t;"),
    ("object parameter", "struct R { void f() thread {} };", "((device R*)o)->f();"),
    ("read-only", "constant int t[1] = {1};", "t[0] = 2;"),
    ("constant address space", "int g = 0;", ""),
    ("constant address space", "constexpr int g = 0;", ""),
    ("constant address space", "struct C { static constexpr int g = 1; };", ""),
    ("static local", "int f() { static int n = 0; return ++n; }", ""),
    ("non-kernel function", "void f() { threadgroup int t[4]; }", ""),
    ("cannot have an initializer", "", "threadgroup int t = 0;"),
    ("double", "", "double d = a[0];"),
    ("double", "", "o[0] = a[0] * 0.5;"),
    ("long long", "", "o[0] = 1ull << a[0];"),
    ("goto", "", "goto end; end: o[0] = 1;"),
    ("lambda", "", "auto f = [](int x) { return x; };"),
    ("derived class", PAIR + "struct D : S {};", ""),
    ("recursion", "int f(int n) { return n ? f(n - 1) : 0; }", ""),
    ("recursion", "void g(); void f() { g(); } void g() { f(); }", ""),
    ("recursion", "struct R { void f() thread { f(); } };", ""),
    ("virtual", "struct V { virtual int f() thread; };", ""),
    ("new' is not", "", "o[0] = *new int(1);"),
    ("'throw'", "", "throw 1;"),
    ("file not found", "\n#include <cstdint>\n", ""),
    ("constexpr if", "", "if constexpr (N > 1) o[0] = 1;"),
    (r"C\+\+17", PAIR, "auto [x, y] = S{1, 2};"),
    (r"C\+\+20", PAIR, "S s{.v = 1, .w = 2};"),
    ("not a constant", "", "int t[a[0]];"),
    ("error", "", "int half = 1;"),
    ("error", "", "int constant = 1;"),
    ("reserved word", "", "int fragment = 1;"),
    ("unnamed parameter", "void f(int thread) {}", ""),
    ("ambiguous", "", "o[0] = min(a[0], 1u);"),
    ("ambiguous", "", "o[0] = simd_shuffle(ulong(a[0]), 0);"),
    ("deleted", "", "o[0] = clz(ushort(a[0]));"),
    ("signed %", "", "o[0] = a[0] % 2;"),
    ("signed %", "", "o[0] %= 2;"),
    ("signed %", "template <class U> U f(U x) { return x % 2; }", "o[0] = f(a[0]);"),
    ("outside namespace j2k", "} struct Limits {}; namespace j2k {", ""),
    ("ASCII", "// \N{MULTIPLICATION SIGN}\n", ""),
]

SOUND = [
    (PAIR, "S s = *(device const S*)a; s.v = N; *(device S*)o = s;"),
    (PAIR, "threadgroup S t[N]; t[0] = S{1, 2}; S s = t[0]; o[0] = s.w;"),
    ("struct R { int n; int next() thread { return n++; } };", "R r{0}; r.next();"),
    ("template <class U> void f(thread U& q) { q %= 3; }", "uint x = 4; f(x);"),
    ("int f(int x) { return x; } int f(uint x) { return f(int(x)); }", "f(1u);"),
    ("constant constexpr int K = 2; constant uchar t[K] = {1, 2};", "T y = t[a[0]];"),
    ("", "int local = 1, global = 2; o[0] = as_type<ushort>(half(1.5f)) + local;"),
]


def check(header, body):
    header, body = f"namespace j2k {{ {header} }}\n", f"using namespace j2k; {body}"
    kernel = trace(
        mx.fast.metal_kernel("k", ["a"], ["o"], body, header),
        [mx.zeros(8, mx.int32)],
        template=[("T", mx.uint16), ("N", 3)],
        grid=(32, 1, 1),
        threadgroup=(32, 1, 1),
        output_shapes=[(32,)],
        output_dtypes=[mx.int32],
    )
    language.check(kernel)


@pytest.mark.parametrize(("report", "header", "body"), BROKEN)
def test_refuses(report, header, body):
    with pytest.raises(KernelFault, match=report):
        check(header, body)


@pytest.mark.parametrize(("header", "body"), SOUND)
def test_passes(header, body):
    check(header, body)
