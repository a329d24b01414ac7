"""Refuses an option that is given twice, of which the parser would keep the last."""

from copy import copy
from typing import Any

from typer.core import TyperCommand, TyperOption

from ..base.errors import UserError

_HINTS = {"seed": " For several seeds, use --count, or a seed column in --prompts-file."}


class NoRepeats(TyperCommand):
    """A command whose single options each take one value, however often it is given."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        lenient = copy(self)
        lenient.params = list(map(copy, self.params))
        options = (each for each in lenient.params if isinstance(each, TyperOption))
        single = [option for option in options if not (option.multiple or option.is_flag)]
        for option in single:
            option.multiple = True
        given = lenient.make_parser(ctx).parse_args(list(args))[0]
        for option in single:
            if len(values := dict.fromkeys(given.get(str(option.name), ()))) > 1:
                raise UserError(
                    f"{option.opts[0]} takes one value, and was given "
                    f"{' and '.join(map(repr, values))}.{_HINTS.get(str(option.name), '')}"
                )
        return super().parse_args(ctx, args)
