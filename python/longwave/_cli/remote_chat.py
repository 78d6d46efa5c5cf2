"""`longwave chat --url`: asks a running server."""

import argparse
import json
import os
from collections.abc import Iterator
from typing import Any

from .._chat_template import Message
from .._notes import note
from .._options import ENGINE_OPTIONS
from . import arguments as flags
from .console import print_pieces

_SENT = ("temperature", "top_k", "top_p", "min_p", "seed", "max_tokens", "stop", "ignore_eos")
_THE_SERVERS = (
    *(option.name for option in ENGINE_OPTIONS),
    *("revision", "chat_template", "parse_special_tokens", "tool_call_parser", "reasoning_parser"),
    *("generation_config", "override_generation_config"),
)


class RemoteChat:
    def __init__(self, arguments: argparse.Namespace) -> None:
        if not arguments.url.startswith(("http://", "https://")):
            raise ValueError(
                f"--url is {arguments.url!r}; it must be like http://localhost:8000/v1"
            )
        if given := [
            name for name in _THE_SERVERS if getattr(arguments, name) not in (None, False)
        ]:
            named = ", ".join(f"--{name.replace('_', '-')}" for name in given)
            raise ValueError(f"{named} cannot be used with --url; give that to the server")
        self._url = arguments.url.rstrip("/").removesuffix("/v1") + "/v1"
        key = (arguments.api_key or os.getenv("LONGWAVE_API_KEY") or "").strip()
        self._headers = {"Content-Type": "application/json"}
        self._headers |= {"Authorization": f"Bearer {key}"} if key else {}

        params = flags.answer_params_of(arguments)
        settings = {name: getattr(params, name) for name in _SENT}
        settings["structured_outputs"] = params.structured_outputs and vars(
            params.structured_outputs
        )
        variables = dict(flags.text_options_of(arguments).default_chat_template_kwargs)
        settings["chat_template_kwargs"] = (
            variables | flags.template_variables_of(arguments) or None
        )
        settings["model"] = arguments.model_first or arguments.model or self._first_model()
        self._settings = {k: v for k, v in settings.items() if v is not None and v is not False}

    def answer(self, messages: list[Message]) -> str:
        said: list[str] = []
        finish_reasons: list[object] = []

        def pieces() -> Iterator[tuple[str, str]]:
            body = self._settings | {"messages": messages, "stream": True}
            for line in self._lines("chat/completions", body):
                if not line.startswith(b"data: {"):
                    continue
                event = json.loads(line.removeprefix(b"data: "))
                if "error" in event:
                    raise RuntimeError(f"the server failed: {event['error'].get('message')}")
                for choice in event.get("choices", ()):
                    said.append(choice["delta"].get("content") or "")
                    finish_reasons.append(choice.get("finish_reason"))
                    yield choice["delta"].get("reasoning") or "", said[-1]

        print_pieces(pieces())
        if "length" in finish_reasons:
            note("the answer was cut by --max-new-tokens, or by the end of the context")
        return "".join(said)

    def _first_model(self) -> str:
        listing = b"".join(self._lines("models", None))
        try:
            return str(json.loads(listing)["data"][0]["id"])
        except (ValueError, LookupError, TypeError):
            raise ValueError(f"{self._url}/models lists no models; check --url") from None

    def _lines(self, path: str, body: dict[str, Any] | None) -> Iterator[bytes]:
        from http.client import HTTPException
        from urllib.error import HTTPError
        from urllib.request import Request, urlopen

        data = None if body is None else json.dumps(body).encode()
        try:
            with urlopen(Request(f"{self._url}/{path}", data, self._headers)) as response:
                yield from response
        except HTTPError as error:
            try:
                reason = json.load(error)["error"]["message"]
            except (ValueError, LookupError, TypeError):
                reason = error.reason
            advice = " (--api-key does that)" if error.code == 401 else ""
            raise ValueError(f"{self._url} answered HTTP {error.code}: {reason}{advice}") from None
        except (OSError, HTTPException) as error:
            reason = getattr(error, "reason", error)
            raise RuntimeError(f"cannot reach {self._url} ({reason}); check --url") from None
