"""The C++ headers that come from formulas: one for each family, and each module of stages or mathematics."""

import inspect
import math
import sys
from collections.abc import Iterable
from types import ModuleType
from typing import TYPE_CHECKING

from fusednll.formulas.expression import Expression, Record, reachable
from fusednll.formulas.functions import Function
from fusednll.formulas.stages import Stage
from fusednll.formulas.writers.cpp_expressions import Writer, enumerator, type_name
from fusednll.formulas.writers.cpp_statements import Body, comment_lines
from fusednll.formulas.writers.hoisting import find_terms

if TYPE_CHECKING:
    from fusednll.families import Family


def family_header(family: "Family") -> str:
    """Defines `fusednll::families::<name>`. csrc/core/family.h describes it."""
    outputs = family.trace()
    terms = find_terms(outputs)
    results = zip(outputs, ("loss", *[f"{name}_gradient" for name in family.inputs]), strict=True)
    fallback_names = dict.fromkeys(terms) | {node: name for node, name in results if node.operands}
    arguments = (*family.parameters, "y")
    writer = Writer(outputs, arguments, family.options, fallback_names)
    body = Body(writer, terms).lines(outputs)
    loss, *gradients = map(writer.text, outputs)

    used = sorted({node.detail.slot for node in reachable(outputs) if node.operation == "member"})
    lines = [
        *comment_lines(inspect.getdoc(family.formula)),
        f"struct {family.name} : Family</*parameters=*/{len(family.parameters)}> {{",
        *[
            f"enum {{ {', '.join(map(enumerator, names))} }};"
            for names in (arguments, family.options)
            if names
        ],
        *_traits(family, outputs),
        "",
        "template <class V, class Detours>",
        "static FUSEDNLL_INLINE Terms<V, kInputs> terms(",
        "const Parameter<V>* parameters, V y, const Formula& formula, Detours& detours) {",
        *[
            f"const Parameter<V>& {arguments[slot]} = parameters[{enumerator(arguments[slot])}];"
            for slot in used
        ],
        *body,
        f"return {{{loss}, {{{', '.join(gradients)}}}}};",
        "}",
        "};",
    ]
    includes = {"core/family.h", *_includes(outputs)}
    return _header(sys.modules[family.formula.__module__], includes, "fusednll::families", lines)


def _traits(family: "Family", outputs: list[Expression]) -> list[str]:
    lines = [f'static constexpr const char* kName = "{family.name}";']
    if family.optional == family.parameters[-1:]:
        lines.append("static constexpr bool kLastIsOptional = true;")
    if not family.finite_inputs:
        lines.append("static constexpr bool kFiniteInputs = false;")
    if family.cheap_at_zero:
        lines.append("static constexpr bool kIsCheapAtZero = true;")
    if family.is_part:
        lines.append("static constexpr bool kIsPart = true;")
        masks = {
            "kFromSteps": [name in family.from_steps for name in family.inputs],
            "kFlat": [x.operation == "number" and x.detail == 0 for x in outputs[1:]],
        }
        for name, bits in masks.items():
            digits = "".join("01"[bit] for bit in reversed(bits))
            lines.append(f"static constexpr uint32_t {name} = 0b{digits};")
    if family.drop_in:
        (full,) = {node.detail for node in reachable(outputs) if node.operation == "constant_is"}
        lines.append("static constexpr bool kDropIn = true;")
        lines.append(f"static constexpr Constant kFull = Constant::k{full.title()};")

    lines += ["", "static FUSEDNLL_INLINE constexpr Domain domain(int input) {", "switch (input) {"]
    for name in family.inputs:
        numbers = (*family.domains.get(name, (-math.inf, math.inf)), family.stand_ins[name])
        text = ", ".join(repr(x).removesuffix(".0").replace("inf", "kUnbounded") for x in numbers)
        label = "default" if name == "target" else f"case {enumerator(name)}"
        lines.append(f"{label}: return {{{text}}};")
    return [*lines, "}", "}"]


def stages_header(module: ModuleType) -> str:
    """Defines `fusednll::stages::<name>` for each of its stages. csrc/core/stage.h describes them."""
    traced = {x: x.trace() for x in vars(module).values() if isinstance(x, Stage)}
    lines = [line for stage, outputs in traced.items() for line in _stage(stage, outputs)]
    includes = {"core/stage.h"}.union(*map(_includes, traced.values()))
    return _header(module, includes, "fusednll::stages", lines[:-1])


def _stage(stage: Stage, outputs: list[Expression]) -> list[str]:
    named = zip(outputs, stage.outputs, strict=True)
    # A lone output is always wanted, and needs no name.
    names = {node: name for node, name in named if node.operands and len(outputs) > 1}
    writer = Writer(outputs, stage.inputs, fallback_names=names, outputs=stage.outputs)
    body = Body(writer, {}).lines(outputs)
    linked = {node.detail.slot for node in reachable(outputs) if node.operation == "member"}
    output_names = ", ".join(map(enumerator, stage.outputs))
    memo = ", Memo<typename V::Scalar> memo = {}" if 0 in linked else ""
    memos = ["memo", *["{}"] * len(stage.inputs)]
    only_at = stage.inputs.index(stage.only_at) if stage.only_at else "kAtStart"
    return [
        *comment_lines(inspect.getdoc(stage.formula)),
        f"struct {stage.name} : Stage</*inputs=*/{len(stage.inputs)}, /*outputs=*/{len(outputs)}> {{",
        *([f"enum Output {{ {output_names} }};"] if len(outputs) > 1 else []),
        f'static constexpr const char* kName = "{stage.name}";',
        *([] if stage.only_at is None else [f"static constexpr int kOnlyAt = {only_at};"]),
        *(
            [f"static constexpr int kAddedTo = {stage.inputs.index(stage.added_to)};"]
            if stage.added_to
            else []
        ),
        *(["static constexpr bool kIsUsuallyZero = true;"] if stage.is_usually_zero else []),
        *(["static constexpr bool kTakesMemo = true;"] if memo else []),
        "",
        "template <class V, class Detours>",
        "static FUSEDNLL_INLINE Yield<V, kOutputs> apply(",
        f"const V* inputs, const Formula& formula, Detours& detours{memo}) {{",
        *[
            f"auto {name} = link_parameter<Stage>(formula, {slot}, inputs[{slot}], {memos[slot]});"
            if slot in linked
            else f"V {name} = inputs[{slot}];"
            for slot, name in enumerate(stage.inputs)
        ],
        *body,
        f"return {{{', '.join(map(writer.text, outputs))}}};",
        "}",
        "};",
        "",
    ]


def stage_list(package: ModuleType, stages: Iterable[Stage]) -> str:
    ordered = sorted(stages, key=lambda stage: stage.name)
    includes = {"core/family_list.h", *[stage_header(stage) for stage in ordered]}
    members = ", ".join(f"stages::{stage.name}" for stage in ordered)
    return _header(package, includes, "fusednll", [f"using Stages = FamilyList<{members}>;"])


def stage_header(stage: Stage) -> str:
    return f"stages/{stage.formula.__module__.rpartition('.')[2]}.h"


def mathematics_header(module: ModuleType) -> str:
    """Its records and functions, in the order of its source."""
    own = [x for x in vars(module).values() if callable(x) and x.__module__ == module.__name__]
    lines, results, records = [], [], set()
    for member in own:
        if isinstance(member, type) and issubclass(member, Record):
            fields = [f"{type_name(kind)} {name};" for name, kind in member.fields().items()]
            lines += [
                *comment_lines(member.__doc__),
                "template <class V>",
                f"struct {member.__name__} {{",
                *fields,
            ]
            lines += ["};", ""]
        elif hasattr(member, "declared"):
            arguments, result = member.declared.trace()
            lines += [*_function(member.declared, arguments, result), ""]
            results.append(result)
            records |= {header_of(type(x).__module__) for x in arguments if isinstance(x, Record)}
    includes = {"math/elementary.h", *records, *_includes(results)} - {header_of(module.__name__)}
    return _header(module, includes, "fusednll", lines[:-1])


def _function(function: Function, arguments: list[Expression], result: Expression) -> list[str]:
    writer = Writer([result], [argument.detail for argument in arguments])
    writer.wishes[result] = writer.wishes[result] or "result"
    body = Body(writer, {}).lines([result])
    qualifier = "FUSEDNLL_SELDOM" if function.is_seldom_called else "FUSEDNLL_INLINE"
    name = f"operator{function.symbol}" if function.symbol else function.body.__name__
    signature = ", ".join(f"{type_name(type(argument))} {argument.detail}" for argument in arguments)
    return [
        *comment_lines(inspect.getdoc(function.body)),
        "template <class V>",
        f"{qualifier} {type_name(type(result))} {name}({signature}) {{",
        *body,
        f"return {writer.text(result)};",
        "}",
    ]


def family_list(families: Iterable["Family"]) -> str:
    names = sorted(family.name for family in families)
    members = ", ".join(f"families::{name}" for name in names)
    includes = ["core/family_list.h", *[f"families/{name}.h" for name in names]]
    return _header(
        sys.modules["fusednll.families"], includes, "fusednll", [f"using Families = FamilyList<{members}>;"]
    )


def header_of(module_name: str) -> str:
    return f"math/{module_name.rpartition('.')[2]}.h"


def _includes(roots: list[Expression]) -> set[str]:
    return {header_of(node.detail.body.__module__) for node in reachable(roots) if node.operation == "call"}


def _header(module: ModuleType, includes: Iterable[str], namespace: str, lines: list[str]) -> str:
    source = module.__name__.replace(".", "/") + ("" if hasattr(module, "__path__") else ".py")
    return "\n".join(
        [
            f"// Written by tools/write_headers.py from {source}. Edit that, not this.",
            "//",
            *comment_lines(module.__doc__),
            "#pragma once",
            "",
            *[f'#include "{path}"' for path in sorted(includes)],
            "",
            f"namespace {namespace} {{",
            "",
            *lines,
            "",
            f"}}  // namespace {namespace}",
            "",
        ]
    )
