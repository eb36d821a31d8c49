"""Options for the kernels that sit in the innermost loops."""

from typing import Any, cast

from hierx.core.compiler import Function


def inner(function: Function) -> Function:
    """Mark a kernel that only other kernels call, and that makes no array.

    It then counts no references to its arrays, which would take half of an ODE solve, and needs no Python wrapper.
    """
    cast(Any, function).targetoptions.update(_nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)
    return function


def inlined(function: Function) -> Function:
    """An `inner` kernel that is copied into its callers, where its flags become constants."""
    cast(Any, function).targetoptions.update(forceinline=True)
    return inner(function)
