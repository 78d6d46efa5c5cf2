"""The decoder in plain NumPy, for checkpoints too large to commit with Transformers' logits.

test_logits.py holds it to those logits, and holds its bf16 error to Transformers' own.
"""

from dataclasses import dataclass

import numpy as np

from checkpoints import DATA, read_checkpoint, read_tensors, to_bf16, to_f32


def rms(values):
    return float(np.sqrt(np.mean(np.square(values, dtype=np.float64))))


@dataclass
class Reference:
    tokens: list[int]
    logits: np.ndarray
    bf16_error: float

    @classmethod
    def committed(cls, family):
        stored = read_tensors(DATA / family / "reference.safetensors")
        return cls(stored["tokens"].tolist(), stored["logits"], float(stored["bf16_error"][0]))

    @classmethod
    def computed(cls, folder, tokens):
        config, weights = read_checkpoint(folder)
        exact = Decoder(config, weights, lambda x: x).logits(tokens)
        rounded = Decoder(config, weights, lambda x: to_f32(to_bf16(x))).logits(tokens)
        return cls(tokens, exact, rms(rounded - exact))

    @property
    def tolerance(self):
        return 1.5 * self.bf16_error

    def error_of(self, logits):
        """For the logits of the first tokens, or of all."""
        assert logits.shape[1:] == self.logits.shape[1:]
        return rms(logits - self.logits[: len(logits)])


def rope_tables(config, head, length):
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    kind = rope.get("rope_type", rope.get("type"))
    base, factor = rope.get("rope_theta", config.get("rope_theta", 1e4)), rope.get("factor", 1)
    feature = np.arange(head // 2)
    frequency = base ** (-2.0 * feature / head)
    trained = rope.get("original_max_position_embeddings")
    slowed, gain = 1, 1
    if kind == "llama3":
        limits = rope["low_freq_factor"], rope["high_freq_factor"]
        slowed = np.interp(trained * frequency / (2 * np.pi), limits, [1, 0])
    elif kind == "yarn":
        fast, slow = head * np.log(trained / (2 * np.pi * np.array([32, 1]))) / (2 * np.log(base))
        slowed = np.interp(feature, [max(np.floor(fast), 0), np.ceil(slow)], [0, 1])
        gain = 1 + 0.1 * np.log(factor)
    angles = np.arange(length)[:, None] * frequency * (1 - slowed + slowed / factor)
    return [np.tile(gain * wave(angles), 2).astype(np.float32) for wave in (np.cos, np.sin)]


class Decoder:
    """`keep` is applied wherever Transformers stores a result in the model's type."""

    def __init__(self, config, weights, keep):
        self.config, self.weights, self.keep = config, weights, keep

    def linear(self, name, x):
        bias = to_f32(self.weights.get(f"{name}.bias", np.zeros(1)))
        return self.keep(x @ to_f32(self.weights[f"{name}.weight"]).T + bias)

    def norm(self, name, x):
        scale = np.sqrt(np.mean(x * x, -1, keepdims=True) + self.config.get("rms_norm_eps", 1e-6))
        return self.keep(self.keep(x / scale) * to_f32(self.weights[f"{name}.weight"]))

    def heads(self, name, x, count):
        """[heads, tokens, head size]"""
        return self.linear(name, x).reshape(len(x), count, -1).swapaxes(0, 1)

    def rotate(self, norm, x):
        if f"{norm}.weight" in self.weights:
            x = self.norm(norm, x)
        cos, sin = map(self.keep, rope_tables(self.config, x.shape[2], x.shape[1]))
        first, second = np.split(x, 2, -1)
        turned = np.concatenate([-second, first], -1)
        return self.keep(self.keep(x * cos) + self.keep(turned * sin))

    def attention(self, name, x):
        heads, kv_heads = self.config["num_attention_heads"], self.config["num_key_value_heads"]
        query = self.rotate(f"{name}.q_norm", self.heads(f"{name}.q_proj", x, heads))
        key = self.rotate(f"{name}.k_norm", self.heads(f"{name}.k_proj", x, kv_heads))
        value = self.heads(f"{name}.v_proj", x, kv_heads)
        key, value = (np.repeat(each, heads // kv_heads, 0) for each in (key, value))
        scores = query @ key.swapaxes(1, 2) * query.shape[2] ** -0.5
        scores = np.where(np.tri(len(x), dtype=bool), scores, -np.inf)
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        mixed = self.keep(self.keep(shares) @ value / shares.sum(-1, keepdims=True))
        return self.linear(f"{name}.o_proj", mixed.swapaxes(0, 1).reshape(len(x), -1))

    def mlp(self, name, x):
        gate = self.linear(f"{name}.gate_proj", x)
        silu = self.keep(gate * (1 + np.tanh(gate / 2)) / 2)
        return self.linear(f"{name}.down_proj", self.keep(silu * self.linear(f"{name}.up_proj", x)))

    def logits(self, tokens):
        x = self.keep(to_f32(self.weights["model.embed_tokens.weight"][tokens]))
        for index in range(self.config["num_hidden_layers"]):
            layer = f"model.layers.{index}"
            normed = self.norm(f"{layer}.input_layernorm", x)
            x = self.keep(x + self.attention(f"{layer}.self_attn", normed))
            normed = self.norm(f"{layer}.post_attention_layernorm", x)
            x = self.keep(x + self.mlp(f"{layer}.mlp", normed))
        head = "lm_head" if "lm_head.weight" in self.weights else "model.embed_tokens"
        return self.linear(head, self.norm("model.norm", x))
