"""The body of a C++ function: its steps, nested in the conditions that they share."""

import itertools
from collections.abc import Iterator

from fusednll.formulas import origins
from fusednll.formulas.expression import Expression, Mask
from fusednll.formulas.writers.cpp_expressions import Writer, type_name
from fusednll.formulas.writers.hoisting import Term
from fusednll.formulas.writers.needs import Need
from fusednll.formulas.writers.schedule import Scheduler, Step, written_out


class Body:
    def __init__(self, writer: Writer, terms: dict[Expression, Term]) -> None:
        self.writer, self.terms = writer, terms
        self.said: set[origins.Comment] = set()

    def lines(self, outputs: list[Expression]) -> list[str]:
        """Leaves each output ready for `writer.text`."""
        roots = [(node, Need(frozenset([output]))) for output, node in enumerate(outputs)]
        steps = Scheduler(roots, self.writer.variables, self.terms).steps()
        kept = set(written_out(outputs, self.writer.variables))
        lines = list(self._block(steps, Need(frozenset(range(len(outputs)))), kept))
        return lines + [line for node in outputs for line in self._comments(node)]

    def _block(self, steps: list[Step], known: Need, kept: set[Expression]) -> Iterator[str]:
        """`known` holds here, and `kept` are read after these steps."""
        while steps:
            need, run = _longest_run(steps, known)
            steps = steps[len(run) :]
            if need is None:
                yield from self._step(run[0], known)
                continue
            read_later = kept.union(*[step.reads for step in steps])
            yield from self._declare([node for step in run for node in step.nodes if node in read_later])
            yield f"if ({self._condition(need, known)}) {{"
            yield from self._scope(run, need)
            yield "}"

    def _scope(self, steps: list[Step], known: Need, is_careful: bool = False) -> list[str]:
        with self.writer.scope(is_careful):
            return list(self._block(steps, known, set()))

    def _side(self, choice: Step, steps: list[Step], known: Need) -> list[str]:
        """A variable of the side's own that is only copied to a result is that result from the start."""
        own, copies = {node for step in steps for node in step.nodes}, []
        with self.writer.scope():
            for step in steps:
                is_result = step.kind == "copy" and step.nodes[0] in set(choice.nodes)
                if is_result and step.source in own and step.source not in self.writer.names:
                    self.writer.names[step.source] = self.writer.names[step.nodes[0]]
                    copies.append(step)
            return list(self._block([step for step in steps if step not in copies], known, set()))

    def _declare(self, nodes: list[Expression]) -> Iterator[str]:
        fresh = [node for node in dict.fromkeys(nodes) if node not in self.writer.names]
        for kind, group in itertools.groupby(sorted(fresh, key=lambda node: type(node).__name__), type):
            yield f"{type_name(kind)} {', '.join([self.writer.christen(node) + '{}' for node in group])};"

    def _condition(self, need: Need, known: Need) -> str:
        for flag, value in need.flags - known.flags:
            return self.writer.condition(flag, value)
        return " || ".join(map(self.writer.wants, sorted(need.outputs)))

    def _step(self, step: Step, known: Need) -> Iterator[str]:
        writer, node, source = self.writer, step.nodes[0], step.source
        if step.kind == "term":
            yield self._set(node, self._term(step, known))
        elif step.kind == "mend":
            condition, careful, _ = node.operands
            yield from self._comments(careful)
            yield self._set(node, f"select({', '.join(map(writer.text, (condition, careful, node)))})")
        elif source is None:
            yield from self._comments(*node.operands, of=node)
            yield self._set(node, writer.definition(node))
        elif step.kind == "copy":
            yield from self._comments(source, of=node)
            yield self._set(node, writer.text(source))
        elif step.kind == "choose":
            yield from self._comments(of=node)
            yield from self._declare(step.nodes)
            yield f"if ({writer.condition(source, True)}) {{"
            yield from self._side(step, step.bodies[0], known.assuming(source, True))
            yield "} else {"
            yield from self._side(step, step.bodies[1], known.assuming(source, False))
            yield "}"
        else:
            yield from self._comments(source)
            test = "FUSEDNLL_RARELY(detours.take({}))" if node.detail.is_rare else "any({})"
            yield f"if ({test.format(writer.text(source))}) {{"
            yield from self._scope(step.bodies[0], known, is_careful=True)
            yield "}"

    def _set(self, node: Expression, value: str) -> str:
        """Nothing is declared const: GCC would keep such a pack in memory, and not in registers."""
        if node in self.writer.names:
            return f"{self.writer.text(node)} = {value};"
        kind = "auto" if isinstance(node, Mask) else type_name(type(node))
        return f"{kind} {self.writer.christen(node)} = {value};"

    def _term(self, step: Step, known: Need) -> str:
        (node,), (body,), writer = step.nodes, step.bodies, self.writer
        with writer.scope():
            writer.names.pop(node, None)
            if body[-1].kind == "define":
                lines = [
                    *self._block(body[:-1], known, body[-1].reads),
                    *self._comments(*node.operands, of=node),
                ]
                result = writer.definition(node)
            else:
                lines, result = list(self._block(body, known, {node})), writer.text(node)
        compute = "\n".join(["[&]() FUSEDNLL_INLINE_LAMBDA {", *lines, f"return {result};", "}"])
        slot, number = self.terms[node]
        return f"{writer.arguments[slot]}.once({number}, {compute if lines else f'FUSEDNLL_LAZY({result})'})"

    def _comments(self, *parts: Expression, of: Expression | None = None) -> Iterator[str]:
        """What the source says of a statement's variable, and of its parts. Each comment is given once."""
        variables = self.writer.variables
        inner = [node for node in written_out(parts, variables) if node not in variables]
        for node in inner if of is None else [of, *inner]:
            for comment in origins.comments_on(node.origin):
                if node.operands and comment not in self.said:
                    self.said.add(comment)
                    yield from comment_lines(comment.text)


def comment_lines(text: str | None) -> list[str]:
    return [f"// {line}".rstrip() for line in text.splitlines()] if text else []


def _longest_run(steps: list[Step], known: Need) -> tuple[Need | None, list[Step]]:
    """Of the first step's further conditions, the one that most of the next steps share, and those steps."""
    first = steps[0].need
    stricter = [] if known.outputs <= first.outputs else [Need(first.outputs & known.outputs, known.flags)]
    stricter += [
        known.assuming(*pair) for pair in sorted(first.flags - known.flags, key=lambda x: x[0].serial)
    ]

    def run(need: Need) -> list[Step]:
        def needs_it(step: Step) -> bool:
            return Need(step.need.outputs & known.outputs, step.need.flags | known.flags).implies(need)

        return list(itertools.takewhile(needs_it, steps))

    best = max(stricter, key=lambda need: len(run(need)), default=None)
    return best, steps[:1] if best is None else run(best)
