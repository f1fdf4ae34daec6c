"""Cuts device code, unchanged and under its own file and lines, out of files whose host code hiprtc cannot compile."""

import re


class File:
    def __init__(self, path):
        self.path, self.text = path, path.read_text(encoding="utf-8")
        # Of the same length as the text, so that their positions agree.
        self._code = re.sub(r"//.*|/\*(?s:.*?)\*/", lambda comment: re.sub(".", " ", comment[0]), self.text)

    def definitions(self, *names):
        """The first function, class or macro of each name."""
        return "".join(self._excerpt(*self._extent(name)) for name in names)

    def span(self, first, last):
        """From one definition to the end of another."""
        return self._excerpt(self._extent(first)[0], self._extent(last)[1])

    def macro_argument(self, variable):
        """What the macro that initialises `variable` is given."""
        start = re.search(rf"\b{variable} = \w+\(", self._code).end()
        return self._excerpt(start, self._closing(start - 1, "()") - 1)

    def _extent(self, name):
        if macro := re.search(rf"^#define {name}\b(.*\\\n)*.*", self._code, re.MULTILINE):
            return macro.span()
        at = re.search(rf"\b{name}\s*[({{]", self._code).start()
        start = max(end.end() for end in re.finditer(r"[;{}]|^#.*|\n\n", self._code[:at], re.MULTILINE))
        end = self._closing(self._code.index("{", at), "{}")
        return start, end + self._code.startswith(";", end)

    def _closing(self, start, pair):
        depth = 0
        for bracket in re.compile(f"[{pair}]").finditer(self._code, start):
            depth += 1 if bracket[0] == pair[0] else -1
            if not depth:
                return bracket.end()
        raise ValueError(f"{self.path} has an open {pair[0]}")

    def _excerpt(self, start, end):
        line = self.text.count("\n", 0, start) + 1
        return f'\n#line {line} "{self.path}"\n{self.text[start:end]}\n#line 1 "<glue>"\n'
