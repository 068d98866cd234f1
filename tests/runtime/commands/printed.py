"""The lines that Claude Code and Codex print, as their SDKs' types describe them. Neither is ever run."""

import json

SONNET = "claude-sonnet-4-5-20250929"
"""$3 for a million tokens in, $0.30 from the cache, $3.75 into it, and $15 out."""


def init(session="one"):
    return {"type": "system", "subtype": "init", "session_id": session, "model": SONNET, "tools": ["Bash"]}


def assistant(id, fresh=1000, out=100, read=0, written=0, model=SONNET, content=()):
    usage = {"input_tokens": fresh, "output_tokens": out}
    usage |= {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
    return {"type": "assistant", "message": {"id": id, "model": model, "usage": usage, "content": [*content]}}


def result(*models, subtype="success", **fields):
    """Each model is its tokens in, its tokens out and its dollars."""
    by_model = {
        f"model-{n}": {"inputTokens": fresh, "outputTokens": out, "costUSD": dollars}
        | {"cacheReadInputTokens": 0, "cacheCreationInputTokens": 0}
        for n, (fresh, out, dollars) in enumerate(models)
    }
    fresh, out, _ = models[0] if models else (0, 0, 0)
    return {
        "type": "result",
        "subtype": subtype,
        "is_error": subtype != "success",
        **({"result": "Fixed."} if subtype == "success" else {"errors": []}),
        "total_cost_usd": sum(each[2] for each in models),
        "usage": {"input_tokens": fresh, "output_tokens": out},
        "modelUsage": by_model,
        **fields,
    }


def thread(id="one"):
    return {"type": "thread.started", "thread_id": id}


def item(type, **fields):
    return {"type": "item.completed", "item": {"id": "item_0", "type": type, **fields}}


def turn(tokens_in=1000, cached=0, out=100, text="Fixed."):
    usage = {"input_tokens": tokens_in, "cached_input_tokens": cached, "cache_write_input_tokens": 0}
    usage |= {"output_tokens": out, "reasoning_output_tokens": out // 2}
    return [
        {"type": "turn.started"},
        item("agent_message", text=text),
        {"type": "turn.completed", "usage": usage},
    ]


def stand_in(*steps):
    """A shell script that prints each object, and runs each text."""
    return "\n".join(
        step if isinstance(step, str) else f"cat <<'LINE'\n{json.dumps(step)}\nLINE" for step in steps
    )
