"""Functions of the translator's own, for instructions whose code is too long to repeat at each use."""

from collections.abc import Callable, Sequence

from .ir import Body, V


class Subroutines:
    def __init__(self) -> None:
        self.definitions: list[str] = []
        self._results: dict[str, list[str]] = {}

    def call(self, name: str, compute: Callable[[Sequence[V]], Sequence[V]], arguments: Sequence[V]) -> list[V]:
        """The first call of a name defines it. The name needs a dot, which keeps it apart from those in the PTX."""
        if name not in self._results:
            self._define(name, compute, [argument.kind for argument in arguments])
        body, kinds = arguments[0].body, self._results[name]
        whole = body.emit(_struct(kinds), f'call {_struct(kinds)} @"{name}"({", ".join(map(str, arguments))})')
        return [body.emit(kind, f"extractvalue {whole}, {index}") for index, kind in enumerate(kinds)]

    def _define(self, name: str, compute: Callable[[Sequence[V]], Sequence[V]], kinds: Sequence[str]) -> None:
        body = Body()
        parameters = [V(body, kind, f"%arg{index}") for index, kind in enumerate(kinds)]
        results = compute(parameters)
        self._results[name] = [result.kind for result in results]
        whole = V(body, _struct(self._results[name]), "poison")
        for index, result in enumerate(results):
            whole = body.emit(whole.kind, f"insertvalue {whole}, {result}, {index}")
        body.leave(f"ret {whole}")
        # `optsize` keeps its loops rolled.
        head = f'{whole.kind} @"{name}"({", ".join(map(str, parameters))}) convergent nounwind noinline optsize'
        self.definitions.append(f"define internal {head} {{\n{body.text()}\n}}")


def _struct(kinds: Sequence[str]) -> str:
    return f"{{{', '.join(kinds)}}}"
