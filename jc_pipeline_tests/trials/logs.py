"""A synthetic support agent's call log: two choices and a written reply for each task."""

TOPICS = {"billing": "I was charged twice for order", "shipping": "Where is the parcel with order"}


def topic_of(text):
    return "billing" if "charged" in text else "shipping"


def support_log(numbers):
    for number in numbers:
        topic = list(TOPICS)[number % 2]
        text = f"{TOPICS[topic]} {number}?"
        calls = {
            "route": ("Pick the desk. Reply with one of: billing, shipping", topic),
            "urgent": ("Is this urgent? Answer yes or no.", "yes" if number % 3 else "no"),
            "write": (
                "Write a reply.",
                f"Dear customer, we are looking into order {number} and will be in touch soon.",
            ),
        }
        for site, (system, reply) in calls.items():
            yield {
                "task_id": f"task-{number}",
                "site": site,
                "messages": [{"role": "system", "content": system}, {"role": "user", "content": text}],
                "output": reply,
                "prompt_tokens": 100,
                "completion_tokens": 10,
                "latency_ms": 500,
            }
