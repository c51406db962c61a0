"""A baseline after AutoTool (Jia and Li, arXiv 2511.14650), written from its idea and not its code.

The next tool is the one that most often followed the last two, or the last one. An argument is the first unused value
at the place in an earlier result or call where it was most often found.
"""

from collections import Counter, defaultdict

from jc_pipeline.core.agreement import JSON, TEXT, calls_in
from jc_pipeline.core.calls import Message, ToolCall
from jc_pipeline.student.replies.turns import View


class ToolCounts:
    def __init__(self, examples, free):
        self.free, self.next, self.places = free, defaultdict(Counter), defaultdict(Counter)
        self.arguments = defaultdict(Counter)
        for example in examples:
            view, call = View(example.request, frozenset()), calls_in(example.reply)[0]
            for history in histories(view):
                self.next[history][call.name] += 1
            arguments = call.arguments if type(call.arguments) is dict else {"": call.arguments}
            self.arguments[call.name][tuple(arguments)] += 1
            for key, value in arguments.items():
                self.places[call.name, key].update({place: 1 for place, found in leaves(view) if found == value})

    def reply(self, request):
        view = View(request, frozenset())
        counts = next((self.next[history] for history in histories(view) if self.next[history].total() >= 5), None)
        if not counts:
            return None, float("nan")
        name, count = counts.most_common(1)[0]
        keys = self.arguments[name].most_common(1)[0][0]
        if name in (TEXT, JSON) or (keys and name not in self.free):
            return None, float("nan")
        confidence, arguments = count / (counts.total() + 1), {}
        for key in keys:
            for place, hits in self.places[name, key].most_common():
                if values := [value for at, value in leaves(view) if at == place]:
                    unused = (value for value in values if (name, (key,)) not in view.used.get(value, ()))
                    arguments[key] = next(unused, values[0])
                    confidence *= hits / self.arguments[name].total()
                    break
            else:
                return None, float("nan")
        return Message("assistant", tool_calls=[ToolCall(name, arguments)]), confidence


def histories(view):
    steps = tuple(turn.origin for turn in view.turns if turn.origin.startswith(("result", "user")))
    return dict.fromkeys((steps[-2:], steps[-1:]))


def leaves(view):
    for turn in reversed(view.turns):
        if turn.body is None and turn.origin.startswith("result"):
            yield (turn.origin, ""), turn.text
        for path, finds in turn.finds("leaf").items():
            yield from (((turn.origin, path), found.value) for found in finds)
