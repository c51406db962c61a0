"""Invented call sites that make choices, each with the options that it should yield."""

import json

from jc_pipeline_tests.choices.agents import (
    NAMES,
    TEXT,
    WHY,
    YES_NO,
    Agent,
    cycle,
    passages,
    pick,
    prose,
    team,
)
from jc_pipeline_tests.choices.logs import message, schema, tool

CHOOSERS = [
    Agent(
        "sentiment",
        None,
        lambda n: (
            f"Classify the sentiment of this review as positive, negative or neutral.\n\nReview: {message(n)}\n"
            f"Sentiment:"
        ),
        cycle("Negative", "positive.", " neutral\n"),
        {"text": ("positive", "negative", "neutral")},
    ),
    Agent(
        "suffix",
        None,
        lambda n: f"{message(n)}\n\nIs the text above spam? Answer yes or no.",
        cycle("Yes", "No.", "no"),
        {"text": YES_NO},
    ),
    Agent(
        "moderation",
        "Look at the message. Output SAFE if it breaks no rule, and UNSAFE otherwise.",
        message,
        cycle("SAFE", "UNSAFE", "SAFE"),
        {"text": ("SAFE", "UNSAFE")},
    ),
    Agent(
        "supervisor",
        "You manage these workers: ['Researcher', 'Coder']. Say who acts next, or FINISH when done.",
        lambda n: [
            {"role": "user", "content": message(n)},
            {"role": "system", "content": "Who should act next? Select one of: ['FINISH', 'Researcher', 'Coder']"},
        ],
        cycle("Coder", "FINISH", "Researcher"),
        {"text": ("FINISH", "Researcher", "Coder")},
    ),
    Agent(
        "defined",
        "Sort the ticket into one of these queues:\n\n**Card payments**: anything charged\n"
        "**Late delivery**: parcels\n**Account access**: log-ins\n\nGive the queue's name and nothing else.",
        message,
        cycle("Late delivery", "**Card payments**", "Account Access"),
        {"text": ("Card payments", "Late delivery", "Account access")},
    ),
    Agent(
        "numbered-names",
        "You triage mail. The categories are:\n1. Complaint - the sender is unhappy\n2. Question - wants to know\n"
        "3. Praise - is happy\nReturn only the category.",
        message,
        cycle("Complaint", "Question"),
        {"text": ("Complaint", "Question", "Praise")},
    ),
    Agent(
        "lettered",
        "Decide what to do.\nA) Look it up\nB) Ask the customer\nC) Hand over to a person\nReply with the letter only.",
        message,
        cycle("B", "A", "(C)"),
        {"text": ("A", "B", "C")},
    ),
    Agent(
        "stars",
        "Rate how urgent the message is on a scale of 1 (not at all) to 5 (very). Output the number.",
        message,
        cycle("3", "5", "1", "4/5"),
        {"text": ("1", "2", "3", "4", "5")},
    ),
    Agent(
        "pairwise",
        'Compare the two answers. After your reasoning, give your final verdict: "[[A]]" if A is better, "[[B]]" if '
        'B is better, and "[[C]]" for a tie.',
        message,
        lambda n: f"A is brief. B is fuller, but {pick(n, *WHY)}\n\nFinal verdict: [[{pick(n, 'A', 'B', 'C')}]]",
        {"line:final verdict": ("A", "B", "C")},
    ),
    Agent(
        "think-first",
        "Reason step by step, then end your reply with either CORRECT or INCORRECT.",
        message,
        lambda n: f"Let me check. It seems {pick(n, *WHY)} So this is {pick(n, 'CORRECT', 'INCORRECT')}",
        {"last": ("CORRECT", "INCORRECT")},
    ),
    Agent(
        "verdict-first",
        "Check the draft. Begin with APPROVE, REVISE or REJECT, then say why.",
        message,
        lambda n: f"**{pick(n, 'APPROVE', 'REVISE')}**\n\nI find that {pick(n, *WHY)}",
        {"first": ("APPROVE", "REVISE", "REJECT")},
    ),
    Agent(
        "thinking-model",
        "Pick the next step: search, ask_user or finish.",
        message,
        lambda n: f"<think>Should I search or finish? {pick(n, *WHY)}</think>\n{pick(n, 'search', 'finish')}",
        {"text": ("search", "ask_user", "finish")},
    ),
    Agent(
        "tagged",
        "Put your reasoning in <why> tags and the intent in <intent> tags. The intent must be one of: order_status, "
        "returns, other.",
        message,
        lambda n: f"<why>{pick(n, *WHY)}</why>\n<intent>{pick(n, 'returns', 'other')}</intent>",
        {"tag:intent": ("order_status", "returns", "other")},
    ),
    Agent(
        "react",
        None,
        lambda n: (
            f"Work out the answer. Use this form:\n\nThought: what to do\n"
            f"Action: the tool to use, one of [lookup, calculator]\nAction Input: its input\n"
            f"Final Answer: when you know\n\nQuestion: {message(n)}"
        ),
        lambda n: (
            f"Thought: {pick(n, *WHY)}\n"
            + pick(
                n,
                f"Action: lookup\nAction Input: ref {n}",
                f"Action: calculator\nAction Input: {n}*3",
                f"Final Answer: {prose(n)}",
            )
        ),
        {"line:action": ("lookup", "calculator", "reply")},
    ),
    Agent(
        "keyed",
        "Assess the ticket in this format:\nPriority: <low/medium/high>\nEscalate: <yes/no>\nNote: <one sentence>",
        message,
        lambda n: f"Priority: {pick(n, 'low', 'high', 'medium')}\nEscalate: {pick(n, 'yes', 'no')}\nNote: {prose(n)}",
        {"line:priority": ("low", "medium", "high"), "line:escalate": YES_NO},
    ),
    Agent(
        "fenced",
        'Return JSON like:\n{"route": "docs" | "web" | "none", "tone": "calm" | "angry", "query": "<search words>"}',
        message,
        lambda n: (
            "Here you go:\n```json\n"
            + json.dumps({"route": pick(n, "web", "docs"), "tone": pick(n // 2, "calm", "angry"), "query": message(n)})
            + "\n```"
        ),
        {"json:route": ("docs", "web", "none"), "json:tone": ("calm", "angry")},
    ),
    Agent(
        "grader",
        "You judge whether a document bears on a question. Give a binary score 'yes' or 'no', as JSON with the "
        "single key 'score'.",
        message,
        lambda n: {"score": pick(n, "yes", "no")},
        {"json:score": YES_NO},
    ),
    Agent(
        "piped",
        'Answer as {"decision": {"kind": "refund|credit|deny", "sure": true/false}, "reason": "..."}',
        message,
        lambda n: {"decision": {"kind": pick(n, "deny", "credit"), "sure": n % 3 == 0}, "reason": prose(n)},
        {"json:decision.kind": ("refund", "credit", "deny"), "json:decision.sure": YES_NO},
    ),
    Agent(
        "referenced",
        "Assess the claim.",
        message,
        lambda n: {"risk": pick(n, "low", "high"), "stars": 1 + n % 3, "name": pick(n, *NAMES)},
        {"json:risk": ("low", "mid", "high"), "json:stars": ("1", "2", "3")},
        {
            "response_format": {
                "type": "json_schema",
                "json_schema": {
                    "name": "out",
                    "schema": {
                        "$defs": {"Risk": {"enum": ["low", "mid", "high"]}},
                        "properties": {
                            "risk": {"anyOf": [{"$ref": "#/$defs/Risk"}, {"type": "null"}]},
                            "stars": {"type": "integer", "minimum": 1, "maximum": 3},
                            "name": TEXT,
                        },
                    },
                },
            }
        },
    ),
    Agent(
        "described",
        "Route the question.",
        message,
        lambda n: {"source": pick(n, "wiki", "tickets")},
        {"json:source": ("wiki", "tickets", "web")},
        {"response_format": schema(source={"type": "string", "description": "'wiki', 'tickets' or 'web'"})},
    ),
    Agent(
        "forced-tool",
        "File the ticket.",
        message,
        lambda n: [("File", {"desk": pick(n, "it", "hr"), "title": message(n)})],
        {"argument:File.desk": ("it", "hr", "legal")},
        {
            "tools": [tool("File", desk={"enum": ["it", "hr", "legal"]}, title=TEXT)],
            "tool_choice": {"type": "function", "function": {"name": "File"}},
        },
    ),
    Agent(
        "handoff",
        "Send the customer to the right colleague.",
        message,
        lambda n: [(pick(n, "transfer_to_sales", "transfer_to_support"), {})],
        {"tool": ("transfer_to_sales", "transfer_to_support")},
        {"tools": [tool("transfer_to_sales"), tool("transfer_to_support")], "tool_choice": "required"},
    ),
    Agent(
        "multi-label",
        "Tag the message. Return a JSON list with all that apply from: money, damage, delay, praise.",
        message,
        lambda n: json.dumps(pick(n, ["money"], ["delay"], ["damage"])),
        {"json:": ("money", "damage", "delay", "praise")},
    ),
    Agent(
        "python-literal",
        "Return a dict with key 'next', which is one of: plan, act, stop.",
        message,
        lambda n: repr({"next": pick(n, "plan", "stop")}),
        {"json:next": ("plan", "act", "stop")},
    ),
    Agent(
        "german",
        "Ordne die Nachricht zu. Antworte nur mit: Rechnung, Versand oder Sonstiges.",
        message,
        cycle("Rechnung", "Versand"),
        {"text": ("Rechnung", "Versand", "Sonstiges")},
    ),
    Agent(
        "chinese",
        "请把消息分类为以下之一\uff1a退款、物流、其他。",
        message,
        cycle("退款", "物流。"),
        {"text": ("退款", "物流", "其他")},
    ),
    Agent(
        "versions",
        "Which format is this file in? Reply with exactly one of: 1.0, 1.10, 007, no",
        message,
        cycle("1.0", "007", "no", "1.10"),
        {"text": ("1.0", "1.10", "007", "no")},
    ),
    Agent(
        "personal",
        lambda n: (
            f"You are talking to {pick(n, *NAMES)} {n}, on day {n}. Decide whether the talk should go on. Answer "
            f"with continue or stop, and nothing more."
        ),
        message,
        cycle("continue", "stop"),
        {"text": ("continue", "stop")},
    ),
    Agent(
        "few-shot",
        "Name the desk: hardware, software or network.",
        lambda n: [
            {"role": "user", "content": "The fan is loud"},
            {"role": "assistant", "content": "hardware"},
            {"role": "user", "content": message(n)},
        ],
        cycle("software", "network"),
        {"text": ("hardware", "software", "network")},
    ),
    Agent(
        "asks-then-orders",
        None,
        lambda n: f"Read this note: {message(n)}\nIs the writer happy, upset or indifferent? Reply with one word.",
        cycle("Upset", "Happy"),
        {"text": ("happy", "upset", "indifferent")},
    ),
    Agent(
        "sentences",
        'If you can answer from the notes, reply "enough". If another search would help, reply "search_again". If '
        'the question makes no sense, reply "give_up".',
        message,
        cycle("enough", "search_again"),
        {"text": ("enough", "search_again", "give_up")},
    ),
    Agent(
        "zero-one",
        "Return 1 if the message asks for money back, otherwise return 0.",
        message,
        cycle("1", "0"),
        {"text": ("1", "0")},
    ),
    Agent(
        "arrows",
        "Choose a model for the request.\nsmall -> greetings\nlarge -> hard problems\nvision -> pictures",
        message,
        cycle("large", "small"),
        {"text": ("small", "large", "vision")},
    ),
    Agent(
        "map",
        'Pick the intent from this table: {"track": "where is it", "swap": "exchange it", "talk": "anything else"}. '
        "Give only its key.",
        message,
        cycle("track", "talk"),
        {"text": ("track", "swap", "talk")},
    ),
    Agent(
        "judge-json",
        'Score the reply from 0 to 10 for helpfulness. Output {"score": <int>, "feedback": "<text>"}',
        message,
        lambda n: {"score": 4 + n % 5, "feedback": prose(n)},
        {"json:score": tuple(map(str, range(11)))},
    ),
    Agent(
        "fine-tuned",
        None,
        message,
        cycle("card_lost", "top_up", "pin_blocked", "top_up"),
        {"text": ("card_lost", "pin_blocked", "top_up")},
        declared=False,
    ),
    Agent(
        "unlisted-key",
        "Work out what the customer wants, as JSON.",
        message,
        lambda n: {"intent": pick(n, "Cancel", "Renew", "Ask"), "order_id": f"A{n % 4}001"},
        {"json:intent": ("Ask", "Cancel", "Renew")},
        declared=False,
    ),
    Agent(
        "plain-question",
        "Does the customer sound annoyed?",
        message,
        cycle("Yes.", "No."),
        {"text": YES_NO},
    ),
]

VARYING = [
    Agent(
        "speaker",
        "You run a group chat.",
        lambda n: f"{message(n)}\n\nSelect the next role from {team(n)} to play. Only return the role.",
        lambda n: team(n)[1],
        {"text": team},
    ),
    Agent(
        "rerank",
        "You pick the best passage.",
        lambda n: f"Question: {message(n)}\n\nPassages:\n{passages(n)}\n\nReply with the number of the best passage.",
        lambda n: str(1 + n % 3),
        {"text": lambda n: [str(place) for place in range(1, 4 + n % 3)]},
    ),
    Agent(
        "toolbox",
        "Use the tools to help.",
        message,
        lambda n: [(team(n)[0], {"note": message(n)})],
        {"tool": lambda n: [*team(n), "reply"]},
        lambda n: {"tools": [tool(name, note=TEXT) for name in team(n)]},
    ),
    Agent(
        "live-enum",
        "Say who owns it.",
        message,
        lambda n: {"owner": team(n)[2]},
        {"json:owner": team},
        lambda n: {"response_format": schema(owner={"enum": team(n)})},
    ),
]
