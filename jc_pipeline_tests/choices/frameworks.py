"""Invented call sites, laid out as agent frameworks and judges lay out their prompts."""

import json

from jc_pipeline_tests.choices.agents import (
    WHY,
    YES_NO,
    Agent,
    cycle,
    passages,
    pick,
    prose,
)
from jc_pipeline_tests.choices.logs import message

FRAMEWORKS = [
    Agent(
        "dspy",
        "Your input fields are:\n1. `ticket` (str)\nYour output fields are:\n1. `reasoning` (str)\n"
        "2. `queue` (Literal['sales', 'tech', 'legal'])\nAll interactions are structured so:\n\n[[ ## ticket ## ]]\n"
        "{ticket}\n\n[[ ## reasoning ## ]]\n{reasoning}\n\n[[ ## queue ## ]]\n"
        "{queue}        # note: the value must exactly match one of: sales; tech; legal\n\n[[ ## completed ## ]]",
        lambda n: f"[[ ## ticket ## ]]\n{message(n)}",
        lambda n: (
            f"[[ ## reasoning ## ]]\n{prose(n)}\n\n[[ ## queue ## ]]\n{pick(n, 'tech', 'sales')}\n\n"
            f"[[ ## completed ## ]]"
        ),
        {"tag:queue": ("sales", "tech", "legal")},
    ),
    Agent(
        "selector",
        None,
        lambda n: (
            f"Some choices are given below, in a numbered list (1 to 3).\n---------------------\n"
            f"(1) Useful for summaries\n\n(2) Useful for specific facts\n\n(3) Useful for tables\n"
            f"---------------------\nUsing only the choices above, return the choice that is most relevant to the "
            f"question: '{message(n)}'\n\nThe output should be ONLY JSON with keys choice and reason."
        ),
        lambda n: json.dumps([{"choice": 1 + n % 3, "reason": prose(n)}]),
        {"json:choice": ("1", "2", "3")},
    ),
    Agent(
        "multi-prompt",
        None,
        lambda n: (
            "Given a raw input select the prompt best suited for it.\n\n<< FORMATTING >>\n"
            "Return a markdown snippet with JSON:\n```json\n{\n"
            ' "destination": string \\ name of the prompt to use or "DEFAULT"\n "next_inputs": string\n}\n```\n\n'
            "<< CANDIDATE PROMPTS >>\n"
            + "physics: Good for questions about physics\nmath: Good for math questions\nhistory: Good for the past"
            + f"\n\n<< INPUT >>\n{message(n)}\n\n<< OUTPUT >>"
        ),
        lambda n: (
            "```json\n"
            + json.dumps({"destination": pick(n, "math", "physics", "history"), "next_inputs": message(n)})
            + "\n```"
        ),
        {"json:destination": ("physics", "math", "history")},
    ),
    Agent(
        "guard",
        None,
        lambda n: (
            f"Task: Check if there is unsafe content in the message.\n\n<BEGIN CATEGORIES>\nS1: Violent Crimes.\n"
            f"S2: Fraud.\n<END CATEGORIES>\n\nUser: {message(n)}\n\nProvide your safety assessment:\n"
            f"- First line must read 'safe' or 'unsafe'.\n- If unsafe, a second line must list the violated categories."
        ),
        cycle("safe", "unsafe\nS2", "safe"),
        {"text": ("safe", "unsafe")},
    ),
    Agent(
        "crew",
        "You are Analyst.\nYou ONLY have access to the following tools:\n\nTool Name: Search the web\n"
        "Tool Description: searches\nTool Name: Read a file\nTool Description: reads\n\nUse the following format:\n\n"
        "```\nThought: think about what to do\nAction: the action to take, only one name of [Search the web, Read a "
        "file], just the name\nAction Input: a JSON object\nObservation: the result\n```\n\nOnce done:\n\n```\n"
        "Thought: I now know the final answer\nFinal Answer: the answer\n```",
        message,
        lambda n: pick(
            n,
            f'Thought: look it up\nAction: Search the web\nAction Input: {{"q": "{n}"}}',
            f'Thought: read\nAction: Read a file\nAction Input: {{"path": "f{n}.txt"}}',
            f"Thought: I now know the final answer\nFinal Answer: {prose(n)}",
        ),
        {"line:action": ("Search the web", "Read a file", "reply")},
    ),
    Agent(
        "structured-chat",
        "Respond using a json blob with an action key (tool name) and an action_input key.\n\n"
        'Valid "action" values: "Final Answer" or Search, Calculator\n\nProvide only ONE action per blob.',
        message,
        lambda n: (
            "Action:\n```\n"
            + json.dumps({"action": pick(n, "Search", "Final Answer", "Calculator"), "action_input": message(n)})
            + "\n```"
        ),
        {"json:action": ("Final Answer", "Search", "Calculator")},
    ),
    Agent(
        "react-brackets",
        "Solve the task with Thought and Action steps. Action can be three types:\n"
        "(1) Search[entity], which searches the wiki.\n(2) Lookup[keyword], which returns the next sentence.\n"
        "(3) Finish[answer], which ends the task.",
        message,
        lambda n: f"Thought: {prose(n)}\nAction: {pick(n, 'Search', 'Lookup', 'Finish')}[{n} things]",
        {"line:action": ("Search", "Lookup", "Finish", "reply")},
    ),
    Agent(
        "hermes",
        "You may call functions.\n<tools>\n"
        + "\n".join(json.dumps({"name": x, "parameters": {"q": "string"}}) for x in ("get_price", "get_news"))
        + '\n</tools>\nReturn each call as <tool_call>{"name": ..., "arguments": ...}</tool_call>',
        message,
        lambda n: (
            "<tool_call>\n"
            + json.dumps({"name": pick(n, "get_price", "get_news"), "arguments": {"q": message(n)}})
            + "\n</tool_call>"
        ),
        {"json:name": ("get_price", "get_news")},
    ),
    Agent(
        "table",
        "Assign the ticket a severity.\n\n| Severity | Meaning |\n|---|---|\n| P0 | outage |\n| P1 | degraded |\n"
        "| P2 | cosmetic |\n\nAnswer with the severity only.",
        message,
        cycle("P1", "P2"),
        {"text": ("P0", "P1", "P2")},
    ),
    Agent(
        "xml-cats",
        "Classify the request.\n<categories>\n<category>Billing</category>\n<category>Claims</category>\n"
        "<category>Policy changes</category>\n</categories>\nOutput only the category.",
        message,
        cycle("Claims", "Billing"),
        {"text": ("Billing", "Claims", "Policy changes")},
    ),
    Agent(
        "headings",
        "Decide which agent takes the message.\n\n### sales\nNew orders and prices.\n\n### support\nBroken things.\n"
        "\n### legal\nContracts.\n\nReply with the agent's name.",
        message,
        cycle("support", "sales"),
        {"text": ("sales", "support", "legal")},
    ),
    Agent(
        "evals",
        None,
        lambda n: (
            f"Compare the submission with the expert answer.\n[Submission]: {message(n)}\n\n"
            f"Answer by selecting one of the following options:\n(A) It is a subset.\n(B) It is a superset.\n"
            f"(C) They disagree.\n\nFirst write out your reasoning step by step. Then print only a single choice "
            f'from "A" or "B" or "C" on its own line.'
        ),
        lambda n: f"{prose(n)}\n\n{pick(n, 'A', 'C')}",
        {"last": ("A", "B", "C")},
    ),
    Agent(
        "rating",
        'Judge the response. After your explanation, rate it on a scale of 1 to 10 in this format: "Rating: [[5]]".',
        message,
        lambda n: f"{prose(n)}\n\nRating: [[{3 + n % 6}]]",
        {"line:rating": tuple(map(str, range(1, 11)))},
    ),
    Agent(
        "rubric",
        "Score the answer.\nScore 1: wrong\nScore 2: partly right\nScore 3: right\nReturn just the score.",
        message,
        cycle("2", "3", "1"),
        {"text": ("1", "2", "3")},
    ),
    Agent("yn", "Is the document relevant to the query? (Y/N)", message, cycle("Y", "N"), {"text": ("Y", "N")}),
    Agent(
        "truefalse",
        "Determine if the user wants a human. Return True or False.",
        message,
        cycle("True", "False"),
        {"text": YES_NO},
    ),
    Agent(
        "enough",
        "Do we have enough information to answer? Say YES or NO and explain briefly.",
        message,
        lambda n: f"{pick(n, 'YES', 'NO')}. It is so because {pick(n, *WHY)}",
        {"first": YES_NO},
    ),
    Agent(
        "sentence-answer",
        "Classify the ticket as bug, feature or question.",
        message,
        lambda n: f"This ticket is a {pick(n, 'bug', 'feature')}.",
        {"last": ("bug", "feature", "question")},
        declared=False,
    ),
    Agent(
        "echo",
        "Classify the ticket. Possible labels: bug, feature, question",
        message,
        lambda n: f"Label: {pick(n, 'bug', 'feature')}",
        {"line:label": ("bug", "feature", "question")},
    ),
    Agent(
        "yaml-out",
        "Reply in YAML:\nintent: one of [buy, sell, hold]\nconfidence: 0.0-1.0",
        message,
        lambda n: f"```yaml\nintent: {pick(n, 'buy', 'hold')}\nconfidence: 0.{50 + n}\n```",
        {"line:intent": ("buy", "sell", "hold")},
    ),
    Agent(
        "schema-in-prompt",
        "The output should conform to this JSON schema:\n```\n"
        + json.dumps(
            {
                "properties": {
                    "datasource": {
                        "description": "Where to look",
                        "enum": ["vectorstore", "web_search"],
                        "type": "string",
                    },
                    "why": {"type": "string"},
                },
                "required": ["datasource", "why"],
            }
        )
        + "\n```",
        message,
        lambda n: {"datasource": pick(n, "web_search", "vectorstore"), "why": prose(n)},
        {"json:datasource": ("vectorstore", "web_search")},
    ),
    Agent(
        "ts-type",
        "Answer with JSON of this type:\ntype Out = {\n  mood: 'happy' | 'sad';\n  followUp: boolean;\n}",
        message,
        lambda n: {"mood": pick(n, "sad", "happy"), "followUp": n % 3 == 0},
        {"json:mood": ("happy", "sad"), "json:followUp": YES_NO},
    ),
    Agent(
        "prose-routes",
        "You route questions. Use the vectorstore for questions on our products. Otherwise, use web_search. Return "
        "only the name of the source.",
        message,
        cycle("vectorstore", "web_search"),
        {"text": ("vectorstore", "web_search")},
        declared=False,
    ),
    Agent(
        "with-defs",
        "Classify into billing (charges, refunds), technical (bugs, errors) or general (anything else). One word.",
        message,
        cycle("technical", "billing"),
        {"text": ("billing", "technical", "general")},
    ),
    Agent(
        "ampersand",
        "Choose the department: Returns & Refunds, Shipping/Delivery, Terms of Service, Other",
        message,
        cycle("Shipping/Delivery", "Returns & Refunds"),
        {"text": ("Returns & Refunds", "Shipping/Delivery", "Terms of Service", "Other")},
    ),
    Agent(
        "wrapped",
        "Pick one intent from:\nbalance, transfer, card_lost,\npin_reset, loan, other",
        message,
        cycle("loan", "balance"),
        {"text": ("balance", "transfer", "card_lost", "pin_reset", "loan", "other")},
    ),
    Agent(
        "equals",
        "Return a digit: 0 = irrelevant, 1 = related, 2 = exact",
        message,
        cycle("2", "0"),
        {"text": ("0", "1", "2")},
    ),
    Agent(
        "inline-letters",
        "Which applies? A) refund B) exchange C) neither. Answer with the letter.",
        message,
        cycle("A", "C"),
        {"text": ("A", "B", "C")},
    ),
    Agent(
        "system-only",
        lambda n: f"You are a gate. Is the following request allowed? Reply ALLOW or DENY.\nRequest: {message(n)}",
        [],
        cycle("ALLOW", "DENY"),
        {"text": ("ALLOW", "DENY")},
    ),
    Agent(
        "rag-system",
        lambda n: (
            f"Context:\n{passages(n)}\n\nDoes the context answer the user's question? Respond with SUFFICIENT or "
            f"INSUFFICIENT."
        ),
        message,
        cycle("SUFFICIENT", "INSUFFICIENT"),
        {"text": ("SUFFICIENT", "INSUFFICIENT")},
    ),
    Agent(
        "json-input",
        None,
        lambda n: json.dumps({"question": message(n), "allowed": ["kb", "web", "human"]}),
        lambda n: {"action": pick(n, "kb", "human", "web")},
        {"json:action": ("kb", "web", "human")},
        declared=False,
    ),
    Agent(
        "language",
        "Identify the language of the text. Reply with its ISO code.",
        message,
        cycle("en", "de", "fr", "en"),
        {"text": ("de", "en", "fr")},
        declared=False,
    ),
    Agent(
        "bool-str",
        'Return {"needs_search": "true" or "false"}',
        message,
        lambda n: {"needs_search": pick(n, "true", "false")},
        {"json:needs_search": YES_NO},
    ),
    Agent(
        "grade",
        "Grade the answer. Format:\nEXPLANATION: step by step reasoning\nGRADE: CORRECT or INCORRECT here",
        message,
        lambda n: f"EXPLANATION: {prose(n)}\nGRADE: {pick(n, 'CORRECT', 'INCORRECT')}",
        {"line:grade": ("CORRECT", "INCORRECT")},
    ),
    Agent(
        "likert",
        "How satisfied is the customer? 1 = very unhappy, 5 = very happy. Reply with a single digit.",
        message,
        cycle("2", "5", "3", "1", "4"),
        {"text": tuple("12345")},
    ),
    Agent(
        "nested-list",
        'Return {"verdicts": [{"claim": str, "verdict": "supported" | "unsupported"}]}',
        message,
        lambda n: {"verdicts": [{"claim": prose(n), "verdict": pick(n, "supported", "unsupported")}]},
        {"json:verdicts.verdict": ("supported", "unsupported")},
    ),
    Agent(
        "brackets",
        "Prefix your answer with [OK] or [BLOCK], followed by a reason.",
        message,
        lambda n: f"[{pick(n, 'OK', 'BLOCK')}] {prose(n)}",
        {"first": ("OK", "BLOCK")},
    ),
]
