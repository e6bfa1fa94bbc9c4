"""Enforces the source's shape annotations in every call that a test makes. NumPy and JAX arrays pass for each other."""

import functools
import inspect
import typing

import jaxtyping

PACKAGES = ["jaxcil.encoders", "jaxcil.heads", "jaxcil.methods", "jaxcil.training"]


def enforce():
    jaxtyping.install_import_hook(PACKAGES, f"{__name__}.checked")


def checked(function):
    signature = inspect.signature(function)
    wanted = {name: array for name, hint in function.__annotations__.items() if (array := _array_type(hint))}

    def check(name, value):
        if name in wanted and value is not None and not isinstance(value, wanted[name]):
            raise TypeError(f"{name} is no {wanted[name].__name__}")
        return value

    @functools.wraps(function)
    def call(*arguments, **options):
        for name, value in signature.bind(*arguments, **options).arguments.items():
            check(name, value)
        return check("return", function(*arguments, **options))

    return call if wanted else function


def _array_type(hint):
    options = typing.get_args(hint) if typing.get_origin(hint) is typing.Union else [hint]
    array, *others = [option for option in options if option is not type(None)] or [None]
    is_array = not others and isinstance(array, type) and issubclass(array, jaxtyping.AbstractArray)
    return array.dtype[typing.Any, array.dim_str] if is_array and array is not jaxtyping.PRNGKeyArray else None
