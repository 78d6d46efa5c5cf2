"""The OpenAI-compatible server. Only `longwave serve` imports it, since aiohttp loads slowly."""
