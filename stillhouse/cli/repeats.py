"""Notices an option that is given twice, of which the parser would silently keep the last."""

import sys
from copy import copy
from typing import Any

from typer.core import TyperCommand, TyperOption

from ..base.errors import UserError

# A repeat of these asks for more. Scripts repeat other options to override their own defaults.
_REFUSED = {
    "seed": "For several seeds, use --count, or a seed column in --prompts-file.",
    "prompts_file": "Join the lists.",
}


class NoRepeats(TyperCommand):
    """A command that warns of an option with two values, or refuses it."""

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
                said = f"{option.opts[0]} takes one value, and was given "
                said += f"{' and '.join(map(repr, values))}."
                if hint := _REFUSED.get(str(option.name)):
                    raise UserError(f"{said} {hint}")
                print(f"Warning: {said} The last is used.", file=sys.stderr)
        return super().parse_args(ctx, args)
