"""What single services refuse, in their own words: each is a `demand` for the loopback server.

The words are those that the services' users have reported. None was recorded by this project.
"""

from tests.models.loopback import Raw, fails


def gpt_5_6(seen):
    body = seen.body
    if "max_tokens" in body:
        return (
            "Unsupported parameter: 'max_tokens' is not supported with this model. "
            "Use 'max_completion_tokens' instead."
        )
    if "temperature" in body:
        return "Unsupported parameter: 'temperature' is not supported with this model."
    if seen.dialect == "chat" and seen.tools and body.get("reasoning_effort") != "none":
        return (
            "Function tools with reasoning_effort are not supported for gpt-5.6 in "
            "/v1/chat/completions. To use function tools, use /v1/responses or set "
            "reasoning_effort to 'none'."
        )
    return None


def gemini(seen):
    if "seed" in seen.body:
        message = 'Invalid JSON payload received. Unknown name "seed": Cannot find field.'
        return Raw([{"error": {"code": 400, "message": message}}], 400)
    return None


def mistral(seen):
    extra = sorted(seen.body.keys() & {"seed", "stream_options"})
    detail = [{"type": "extra_forbidden", "loc": ["body", name]} for name in extra]
    return extra and Raw({"object": "error", "message": {"detail": detail}}, 422)


def deepseek(seen):
    if seen.schema:
        return "This response_format type is unavailable now"
    if seen.body.get("tool_choice") == "required":
        return "Thinking mode does not support this tool_choice"
    if any("tool_calls" in m and "reasoning_content" not in m for m in seen.body["messages"]):
        return "The `reasoning_content` in the thinking mode must be passed back to the API."
    return None


def groq_rejects(generation):
    message = "Tool call validation failed"
    return fails(400, message, code="tool_use_failed", failed_generation=generation)
