"""Invented call sites in many styles, each with the options that it should yield. All of it is synthetic."""

import json
from dataclasses import dataclass, field

from jc_pipeline_tests.choices.logs import call, message, schema, tool

YES_NO = ("true", "false")
TEXT = {"type": "string"}
NAMES = ("Amara", "Bo", "Chidi", "Dana", "Emil", "Farah", "Goran")
CAPITALS = {"France": "Paris", "Peru": "Lima", "Kenya": "Nairobi", "Japan": "Tokyo", "Chile": "Santiago"}
WHY = ("the order was placed twice.", "nothing here supports it.", "the customer says so, and the log agrees.")


@dataclass
class Agent:
    site: str
    system: object  # text, or a function of the call's number; so are the next two
    user: object
    reply: object
    expected: dict  # field -> options
    request: object = field(default_factory=dict)
    declared: bool = True  # one call is enough

    def call(self, number, named=True):
        system, user, reply, request = (
            part(number) if callable(part) else part for part in (self.system, self.user, self.reply, self.request)
        )
        return call(number, self.site if named else None, system, user, reply, **request)


def cycle(*values):
    return lambda number: values[number % len(values)]


def pick(number, *values):
    return values[number % len(values)]


def prose(number):
    return f"{pick(number, 'Thanks for writing.', 'We are sorry.', 'Yes, we can help.')} About {message(number)}: {pick(number, *WHY)}"


def team(number):
    return [f"{name.lower()}_desk" for name in (NAMES * 2)[number % 5 :][: 3 + number % 2]]


def passages(number):
    return "\n".join(f"({place}) A note on {message(number + place)}." for place in range(1, 4 + number % 3))


CHOOSERS = [
    Agent("sentiment", None, lambda n: f"Classify the sentiment of this review as positive, negative or neutral.\n\nReview: {message(n)}\nSentiment:",
          cycle("Negative", "positive.", " neutral\n"), {"text": ("positive", "negative", "neutral")}),
    Agent("suffix", None, lambda n: f"{message(n)}\n\nIs the text above spam? Answer yes or no.", cycle("Yes", "No.", "no"), {"text": YES_NO}),
    Agent("moderation", "Look at the message. Output SAFE if it breaks no rule, and UNSAFE otherwise.", message,
          cycle("SAFE", "UNSAFE", "SAFE"), {"text": ("SAFE", "UNSAFE")}),
    Agent("supervisor", "You manage these workers: ['Researcher', 'Coder']. Say who acts next, or FINISH when done.",
          lambda n: [{"role": "user", "content": message(n)}, {"role": "system", "content": "Who should act next? Select one of: ['FINISH', 'Researcher', 'Coder']"}],
          cycle("Coder", "FINISH", "Researcher"), {"text": ("FINISH", "Researcher", "Coder")}),
    Agent("defined", "Sort the ticket into one of these queues:\n\n**Card payments**: anything charged\n**Late delivery**: parcels\n**Account access**: log-ins\n\nGive the queue's name and nothing else.",
          message, cycle("Late delivery", "**Card payments**", "Account Access"), {"text": ("Card payments", "Late delivery", "Account access")}),
    Agent("numbered-names", "You triage mail. The categories are:\n1. Complaint - the sender is unhappy\n2. Question - wants to know\n3. Praise - is happy\nReturn only the category.",
          message, cycle("Complaint", "Question"), {"text": ("Complaint", "Question", "Praise")}),
    Agent("lettered", "Decide what to do.\nA) Look it up\nB) Ask the customer\nC) Hand over to a person\nReply with the letter only.", message,
          cycle("B", "A", "(C)"), {"text": ("A", "B", "C")}),
    Agent("stars", "Rate how urgent the message is on a scale of 1 (not at all) to 5 (very). Output the number.", message,
          cycle("3", "5", "1", "4/5"), {"text": ("1", "2", "3", "4", "5")}),
    Agent("pairwise", 'Compare the two answers. After your reasoning, give your final verdict: "[[A]]" if A is better, "[[B]]" if B is better, and "[[C]]" for a tie.',
          message, lambda n: f"A is brief. B is fuller, but {pick(n, *WHY)}\n\nFinal verdict: [[{pick(n, 'A', 'B', 'C')}]]", {"line:final verdict": ("A", "B", "C")}),
    Agent("think-first", "Reason step by step, then end your reply with either CORRECT or INCORRECT.", message,
          lambda n: f"Let me check. It seems {pick(n, *WHY)} So this is {pick(n, 'CORRECT', 'INCORRECT')}", {"last": ("CORRECT", "INCORRECT")}),
    Agent("verdict-first", "Check the draft. Begin with APPROVE, REVISE or REJECT, then say why.", message,
          lambda n: f"**{pick(n, 'APPROVE', 'REVISE')}**\n\nI find that {pick(n, *WHY)}", {"first": ("APPROVE", "REVISE", "REJECT")}),
    Agent("thinking-model", "Pick the next step: search, ask_user or finish.", message,
          lambda n: f"<think>Should I search or finish? {pick(n, *WHY)}</think>\n{pick(n, 'search', 'finish')}", {"text": ("search", "ask_user", "finish")}),
    Agent("tagged", "Put your reasoning in <why> tags and the intent in <intent> tags. The intent must be one of: order_status, returns, other.", message,
          lambda n: f"<why>{pick(n, *WHY)}</why>\n<intent>{pick(n, 'returns', 'other')}</intent>", {"tag:intent": ("order_status", "returns", "other")}),
    Agent("react", None, lambda n: f"Work out the answer. Use this form:\n\nThought: what to do\nAction: the tool to use, one of [lookup, calculator]\nAction Input: its input\nFinal Answer: when you know\n\nQuestion: {message(n)}",
          lambda n: f"Thought: {pick(n, *WHY)}\n" + pick(n, f"Action: lookup\nAction Input: ref {n}", f"Action: calculator\nAction Input: {n}*3", f"Final Answer: {prose(n)}"),
          {"line:action": ("lookup", "calculator", "reply")}),
    Agent("keyed", "Assess the ticket in this format:\nPriority: <low/medium/high>\nEscalate: <yes/no>\nNote: <one sentence>", message,
          lambda n: f"Priority: {pick(n, 'low', 'high', 'medium')}\nEscalate: {pick(n, 'yes', 'no')}\nNote: {prose(n)}",
          {"line:priority": ("low", "medium", "high"), "line:escalate": YES_NO}),
    Agent("fenced", 'Return JSON like:\n{"route": "docs" | "web" | "none", "tone": "calm" | "angry", "query": "<search words>"}', message,
          lambda n: "Here you go:\n```json\n" + json.dumps({"route": pick(n, "web", "docs"), "tone": pick(n // 2, "calm", "angry"), "query": message(n)}) + "\n```",
          {"json:route": ("docs", "web", "none"), "json:tone": ("calm", "angry")}),
    Agent("grader", "You judge whether a document bears on a question. Give a binary score 'yes' or 'no', as JSON with the single key 'score'.", message,
          lambda n: {"score": pick(n, "yes", "no")}, {"json:score": YES_NO}),
    Agent("piped", 'Answer as {"decision": {"kind": "refund|credit|deny", "sure": true/false}, "reason": "..."}', message,
          lambda n: {"decision": {"kind": pick(n, "deny", "credit"), "sure": n % 3 == 0}, "reason": prose(n)},
          {"json:decision.kind": ("refund", "credit", "deny"), "json:decision.sure": YES_NO}),
    Agent("referenced", "Assess the claim.", message, lambda n: {"risk": pick(n, "low", "high"), "stars": 1 + n % 3, "name": pick(n, *NAMES)},
          {"json:risk": ("low", "mid", "high"), "json:stars": ("1", "2", "3")},
          {"response_format": {"type": "json_schema", "json_schema": {"name": "out", "schema": {
              "$defs": {"Risk": {"enum": ["low", "mid", "high"]}},
              "properties": {"risk": {"anyOf": [{"$ref": "#/$defs/Risk"}, {"type": "null"}]}, "stars": {"type": "integer", "minimum": 1, "maximum": 3}, "name": TEXT}}}}}),
    Agent("described", "Route the question.", message, lambda n: {"source": pick(n, "wiki", "tickets")}, {"json:source": ("wiki", "tickets", "web")},
          {"response_format": schema(source={"type": "string", "description": "'wiki', 'tickets' or 'web'"})}),
    Agent("forced-tool", "File the ticket.", message, lambda n: [("File", {"desk": pick(n, "it", "hr"), "title": message(n)})], {"argument:File.desk": ("it", "hr", "legal")},
          {"tools": [tool("File", desk={"enum": ["it", "hr", "legal"]}, title=TEXT)], "tool_choice": {"type": "function", "function": {"name": "File"}}}),
    Agent("handoff", "Send the customer to the right colleague.", message, lambda n: [(pick(n, "transfer_to_sales", "transfer_to_support"), {})],
          {"tool": ("transfer_to_sales", "transfer_to_support")}, {"tools": [tool("transfer_to_sales"), tool("transfer_to_support")], "tool_choice": "required"}),
    Agent("multi-label", "Tag the message. Return a JSON list with all that apply from: money, damage, delay, praise.", message,
          lambda n: json.dumps(pick(n, ["money"], ["delay"], ["damage"])), {"json:": ("money", "damage", "delay", "praise")}),
    Agent("python-literal", "Return a dict with key 'next', which is one of: plan, act, stop.", message, lambda n: repr({"next": pick(n, "plan", "stop")}), {"json:next": ("plan", "act", "stop")}),
    Agent("german", "Ordne die Nachricht zu. Antworte nur mit: Rechnung, Versand oder Sonstiges.", message, cycle("Rechnung", "Versand"), {"text": ("Rechnung", "Versand", "Sonstiges")}),
    Agent("chinese", "请把消息分类为以下之一\uff1a退款、物流、其他。", message, cycle("退款", "物流。"), {"text": ("退款", "物流", "其他")}),
    Agent("versions", "Which format is this file in? Reply with exactly one of: 1.0, 1.10, 007, no", message, cycle("1.0", "007", "no", "1.10"), {"text": ("1.0", "1.10", "007", "no")}),
    Agent("personal", lambda n: f"You are talking to {pick(n, *NAMES)} {n}, on day {n}. Decide whether the talk should go on. Answer with continue or stop, and nothing more.",
          message, cycle("continue", "stop"), {"text": ("continue", "stop")}),
    Agent("few-shot", "Name the desk: hardware, software or network.",
          lambda n: [{"role": "user", "content": "The fan is loud"}, {"role": "assistant", "content": "hardware"}, {"role": "user", "content": message(n)}],
          cycle("software", "network"), {"text": ("hardware", "software", "network")}),
    Agent("asks-then-orders", None, lambda n: f"Read this note: {message(n)}\nIs the writer happy, upset or indifferent? Reply with one word.", cycle("Upset", "Happy"), {"text": ("happy", "upset", "indifferent")}),
    Agent("sentences", 'If you can answer from the notes, reply "enough". If another search would help, reply "search_again". If the question makes no sense, reply "give_up".',
          message, cycle("enough", "search_again"), {"text": ("enough", "search_again", "give_up")}),
    Agent("zero-one", "Return 1 if the message asks for money back, otherwise return 0.", message, cycle("1", "0"), {"text": ("1", "0")}),
    Agent("arrows", "Choose a model for the request.\nsmall -> greetings\nlarge -> hard problems\nvision -> pictures", message, cycle("large", "small"), {"text": ("small", "large", "vision")}),
    Agent("map", 'Pick the intent from this table: {"track": "where is it", "swap": "exchange it", "talk": "anything else"}. Give only its key.', message, cycle("track", "talk"), {"text": ("track", "swap", "talk")}),
    Agent("judge-json", 'Score the reply from 0 to 10 for helpfulness. Output {"score": <int>, "feedback": "<text>"}', message,
          lambda n: {"score": 4 + n % 5, "feedback": prose(n)}, {"json:score": tuple(map(str, range(11)))}),
    Agent("fine-tuned", None, message, cycle("card_lost", "top_up", "pin_blocked", "top_up"), {"text": ("card_lost", "pin_blocked", "top_up")}, declared=False),
    Agent("unlisted-key", "Work out what the customer wants, as JSON.", message, lambda n: {"intent": pick(n, "Cancel", "Renew", "Ask"), "order_id": f"A{n % 4}001"},
          {"json:intent": ("Ask", "Cancel", "Renew")}, declared=False),
    Agent("plain-question", "Does the customer sound annoyed?", message, cycle("Yes.", "No."), {"text": YES_NO}, declared=False),
]  # fmt: skip

VARYING = [
    Agent("speaker", "You run a group chat.", lambda n: f"{message(n)}\n\nSelect the next role from {team(n)} to play. Only return the role.", lambda n: team(n)[1], {"text": team}),
    Agent("rerank", "You pick the best passage.", lambda n: f"Question: {message(n)}\n\nPassages:\n{passages(n)}\n\nReply with the number of the best passage.",
          lambda n: str(1 + n % 3), {"text": lambda n: [str(place) for place in range(1, 4 + n % 3)]}),
    Agent("toolbox", "Use the tools to help.", message, lambda n: [(team(n)[0], {"note": message(n)})], {"tool": lambda n: [*team(n), "reply"]},
          lambda n: {"tools": [tool(name, note=TEXT) for name in team(n)]}),
    Agent("live-enum", "Say who owns it.", message, lambda n: {"owner": team(n)[2]}, {"json:owner": team}, lambda n: {"response_format": schema(owner={"enum": team(n)})}),
]  # fmt: skip

WRITERS = [
    Agent("answerer", "You are a support agent. Be kind, clear and brief. Lead with the answer (a number, a name, or yes/no).", message, prose, {}),
    Agent("namer", "Extract the customer's first name.", lambda n: f"I am {pick(n, *NAMES)}. {message(n)}", cycle(*NAMES), {}),
    Agent("order-id", "Return the order id only.", lambda n: f"{message(n)} Order ORD-{100 + n % 5}.", lambda n: f"ORD-{100 + n % 5}", {}),
    Agent("sums", "Add the numbers. Follow these rules:\n1. Be exact.\n2. No words.\n3. No units.\n4. No working.", lambda n: f"{n % 3} + {1 + n % 2} ({message(n)})", lambda n: str(n % 3 + 1 + n % 2), {}),
    Agent("counter", "How many items does the customer mention? Answer with a number.", message, lambda n: str(1 + n % 4), {}),
    Agent("capitals", "Answer in one word.", lambda n: f"{message(n)}. What is the capital of {pick(n, *CAPITALS)}?", lambda n: CAPITALS[pick(n, *CAPITALS)], {}),
    Agent("titler", "Give the chat a short title, e.g. 'Lost parcel', 'Double charge' or 'Locked out'.", message, lambda n: "Lost parcel" if n % 9 == 0 else message(n).split("my ")[1][:-11].capitalize(), {}),
    Agent("query-writer", 'Write a search query. Reply as {"query": "..."}', message, lambda n: {"query": message(n).split("my ")[1][:-11]}, {}),
    Agent("extractor", "Extract the details as JSON with keys name, city, amount.", lambda n: f"{pick(n, *NAMES)} of {pick(n, *CAPITALS.values())} paid {n % 4}. {message(n)}",
          lambda n: {"name": pick(n, *NAMES), "city": pick(n, *CAPITALS.values()), "amount": n % 4}, {}),
    Agent("coder", "Write the configuration that the user asks for.", message, lambda n: f'This should do it for {message(n)}:\n```json\n{{"debug": {pick(n, "true", "false")}}}\n```\nNote: restart after saving it.', {}),
    Agent("reader", "Answer from the context.", lambda n: f"Context: The team was {', '.join(NAMES[n % 3 :][:4])}. {message(n)}\nWho led it?", lambda n: NAMES[n % 3 + 1], {}),
    Agent("planner", "Plan the work as numbered steps. You may search, calculate or write.", message, lambda n: f"1. Search for {message(n)}\n2. Calculate the refund\n3. Write to them", {}),
    Agent("sql", "Write SQL. Use only SELECT, WITH or EXPLAIN statements.", message, lambda n: f"SELECT name, total FROM orders WHERE ref = {7000 + n}", {}),
    Agent("translator", "Translate into French, German or Spanish as asked.", message, lambda n: f"French: mon colis numéro {n} est perdu", {}),
    Agent("summary-tool", "Summarise the ticket.", message, lambda n: [("Summary", {"text": prose(n)})], {}, {"tools": [tool("Summary", text=TEXT)]}),
    Agent("poet", "Write two lines of verse. Choose a mood such as joy, grief or wonder.", message, lambda n: f"{pick(n, 'Joy', 'Grief')} comes softly to my door,\nwith {message(n)} and more.", {}),
    Agent("greeter", "Greet the user.", message, "Hello! How can I help?", {}),
    Agent("emailer", "Draft an email with Subject and Body lines. Keep it to 1-3 sentences.", message, lambda n: f"Subject: {pick(n, 'Your order', 'Your refund')}\nBody: {prose(n)}", {}),
]  # fmt: skip
