"""The template instances that host code launches. Removing that code would otherwise leave them uncompiled."""

import re
from collections.abc import Iterator, Mapping

from delid.sass.names import base_name, split_arguments
from delid.sass.source.declarations import IDENTIFIER, Declaration, declarations
from delid.sass.source.kernels import KernelDeclaration
from delid.sass.source.masking import closing_brackets, code_only

_ARGUMENTS = r"(?:<((?:[^<>;]++|<[^<>;]*+>)++)>)"
_LAUNCH = re.compile(rf"(?<![\w:])([\w:]++)\s*+{_ARGUMENTS}?\s*+<<<(?:[^;>]++|>(?!>>))*+>>>\s*+\(")
_LOCAL_CONSTANT = re.compile(r"\b(?:const|constexpr|using)\s[\w\s]*?(\w++)\s*+=([^;,{}]++)[;,]")
_TEMPLATE_HEAD = re.compile(rf"template\s*+{_ARGUMENTS}")
_DEDUCIBLE = re.compile(r"(?:const )?(\w+)\*?")
_NOT_A_TYPE = r"(?!return\b|delete\b|else\b|const\b)"


def launched_instances(text: str, templates: Mapping[str, KernelDeclaration]) -> list[str]:
    """Guesses, of which the compiler keeps those that it can make sense of."""
    if not templates or "<<<" not in text:
        return []
    code = code_only(text)
    launchers = (declaration for declaration in declarations(code) if "<<<" in declaration.text)
    return list(dict.fromkeys(name for launcher in launchers for name in _instances(launcher, templates, code)))


def template_parameters(head: str) -> list[str]:
    match = _TEMPLATE_HEAD.search(head)
    pieces = split_arguments(match[1]) if match else []
    return [names[-1] for piece in pieces if (names := IDENTIFIER.findall(piece.partition("=")[0]))]


def _instances(launcher: Declaration, templates: Mapping[str, KernelDeclaration], code: str) -> Iterator[str]:
    closing = closing_brackets(launcher.text)
    for launch in _LAUNCH.finditer(launcher.text):
        if (kernel := templates.get(base_name(launch[1]))) is None:
            continue
        before = launcher.text[: launch.start()]
        passed = split_arguments(launcher.text[launch.end() : closing.get(launch.end() - 1)])
        arguments = ", ".join(_completed(split_arguments(launch[2] or ""), kernel, passed, before))
        for name, value in reversed(_LOCAL_CONSTANT.findall(before)):
            arguments = _substituted(arguments, {name: value.strip()})
        for binding in _bindings(launcher, code):
            yield f"{launch[1]}<{' '.join(_substituted(arguments, binding).split())}>"


def _completed(written: list[str], kernel: KernelDeclaration, passed: list[str], before: str) -> list[str]:
    """With the types that follow from the variables that are passed."""
    deduced = {}
    for parameter, variable in zip(kernel.parameters, passed, strict=False):
        pattern = _DEDUCIBLE.fullmatch(parameter.type)
        if pattern and (type_name := _type_of(variable, before)):
            deduced[pattern[1]] = type_name
    for name in template_parameters(kernel.head)[len(written) :]:
        if name not in deduced:
            break
        written.append(deduced[name])
    return written


def _type_of(variable: str, before: str) -> str | None:
    if not IDENTIFIER.fullmatch(variable):
        return None
    others = r"(?:\w++\s*+(?:=[^,;()]*+)?,[\s*]*+)*?"
    pattern = rf"\b{_NOT_A_TYPE}((?:unsigned |long )*\w++)[\s*]++{others}{variable}\s*+[=,;)\[]"
    found = re.findall(pattern, before)
    return found[-1] if found else None


def _bindings(launcher: Declaration, code: str) -> list[dict[str, str]]:
    """The template arguments that a launching function is itself called with."""
    names = template_parameters(launcher.head)
    if not names or not launcher.function_name:
        return [{}]
    calls = re.findall(rf"\b{launcher.function_name}\s*+{_ARGUMENTS}\s*+\(", code)
    return [dict(zip(names, split_arguments(call), strict=False)) for call in calls] or [{}]


def _substituted(text: str, values: Mapping[str, str]) -> str:
    def value(word: re.Match[str]) -> str:
        new = values.get(word[0], word[0])
        return f"({new})" if re.search(r"[-+*/%?|&]|<<|>>", new.rstrip("* ")) else new

    return IDENTIFIER.sub(value, text)
