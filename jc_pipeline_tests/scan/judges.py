"""Stand-in models that doubt any value with BAD in it."""

import json

PEOPLE = "id,name,city\n007,Ada,London\n008,Bo,BAD place\n009,Cy,Oslo\n010,BAD BAD name,BAD town\n"


def score_of(value):
    return {0: 0.1, 1: 0.8}.get(str(value).count("BAD"), 0.95)


def judge(_state, question):
    score = score_of(question.instructions["field_value"])
    return {"NORMAL": round(1 - score, 2), "ANOMALY": score}


class Client:
    def __init__(self, score=score_of):
        self.score = score
        self.requests = []

    def evaluate(self, request):
        self.requests.append(request)
        return {
            "model": "client-1",
            "answers": {name: self.answer(question) for name, question in request["questions"].items()},
            "usage": {"input_tokens": len(json.dumps(request)) // 4},
        }

    def answer(self, question):
        score = self.score(question["instructions"]["field_value"])
        probabilities = {"NORMAL": 1 - score, "ANOMALY": score}
        return {"type": "choice", "choice": max(probabilities, key=probabilities.get), "probabilities": probabilities}


def lines(text):
    return [json.loads(line) for line in text.split("\n") if line]


def write(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
