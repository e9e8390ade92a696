"""A trained model of sentences, at the level of texts."""

import secrets
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from megastyle.config.decoding import Decoding
from megastyle.data.tokenizer import Tokenizer
from megastyle.decoding.loop import Prompt, collect, decode
from megastyle.errors import UsageError
from megastyle.kernels.packing import Packing
from megastyle.kernels.text_loss import Projection, token_losses
from megastyle.models.autoencoder import Autoencoder, on_sphere
from megastyle.models.latent_gan import Prior
from megastyle.models.portable import Steering
from megastyle.reading.cleaning import clean_text, tidy

_AT_ONCE = 256


class SentenceModel:
    """Made by `megastyle.load_sentences`. A `temperature` of None is greedy from a code, and 1 without one."""

    def __init__(self, autoencoder: Autoencoder, prior: Prior, tokenizer: Tokenizer, fingerprint: str = ""):
        self.autoencoder, self.prior, self.tokenizer, self.fingerprint = autoencoder, prior, tokenizer, fingerprint
        self.longest = autoencoder.decoder.shape.positions - 1

    @torch.no_grad()
    def sample(self, count: int = 1, *, temperature: float | None = None, seed: int | None = None) -> list[str]:
        """With a seed, asking for more leaves the first ones as they are."""
        if count < 1:
            raise UsageError(f"count is {count}; it must be 1 or more.")
        options = self._options(temperature, seed)
        if not self.autoencoder.has_code:
            return self._write(None, count, options)
        noise = np.random.default_rng(options.seed).standard_normal((count, self.prior.noise_width), np.float32)
        codes = [self.prior(part.to(self.autoencoder.device)) for part in torch.from_numpy(noise).split(_AT_ONCE)]
        return self._write(torch.cat(codes), count, options)

    @torch.no_grad()
    def encode(self, sentences: str | Sequence[str]) -> Tensor:
        """(sentences, code steps, code width). Each code has length 1."""
        self._require_code()
        tokens = [self._tokens(sentence) for sentence in ([sentences] if isinstance(sentences, str) else sentences)]
        if not tokens:
            raise UsageError("There is no sentence. Give at least one.")
        batches = (tokens[start : start + _AT_ONCE] for start in range(0, len(tokens), _AT_ONCE))
        return torch.cat([self.autoencoder.encode(batch) for batch in batches]).cpu()

    def decode(self, codes: Tensor, *, temperature: float | None = None, seed: int | None = None) -> list[str]:
        self._require_code()
        if codes.shape[1:] != self.prior.code_shape:
            raise UsageError(f"The codes have shape {list(codes.shape)}. Each must be {list(self.prior.code_shape)}.")
        return self._write(codes.to(self.autoencoder.device), len(codes), self._options(temperature, seed))

    def reconstruct(
        self, sentences: str | Sequence[str], *, temperature: float | None = None, seed: int | None = None
    ) -> list[str]:
        return self.decode(self.encode(sentences), temperature=temperature, seed=seed)

    def interpolate(
        self, first: str, last: str, count: int = 5, *, temperature: float | None = None, seed: int | None = None
    ) -> list[str]:
        """Sentences at even steps on the great circle between two codes, both ends included."""
        if count < 2:
            raise UsageError(f"count is {count}; with both ends it must be 2 or more.")
        start, end = self.encode([first, last])
        angle, shares = (
            (start * end).sum().clamp(-1, 1).acos().clamp(min=1e-3),
            torch.linspace(0, 1, count)[:, None, None],
        )
        codes = on_sphere(((1 - shares) * angle).sin() * start + (shares * angle).sin() * end)
        return self.decode(codes, temperature=temperature, seed=seed)

    @torch.no_grad()
    def losses(self, sentences: Sequence[str]) -> list[tuple[float, int]]:
        """A plain language model's summed loss on each sentence and its end, and the count of those tokens."""
        decoder, end, found = self.autoencoder.decoder, self.autoencoder.end, []
        for start in range(0, len(sentences), _AT_ONCE):
            tokens = [self.tokenizer.encode(each)[: self.longest] for each in sentences[start : start + _AT_ONCE]]
            ids, packing = Packing.pack([[end, *each] for each in tokens], self.autoencoder.device)
            logits = Projection(decoder.trunk(ids, packing), decoder.output.weight[: decoder.shape.vocabulary])
            found += [(float(own.sum()), len(own)) for own in token_losses(logits, ids.roll(-1)).split(packing.lengths)]
        return found

    @torch.no_grad()
    def _write(self, codes: Tensor | None, count: int, options: Decoding) -> list[str]:
        autoencoder, end, texts = self.autoencoder, self.autoencoder.end, []
        for start in range(0, count, _AT_ONCE):
            prompts = [Prompt([end], [end], [options.seed or 0, n]) for n in range(start, min(count, start + _AT_ONCE))]
            steering = Steering(memory=None if codes is None else autoencoder.memory(codes[start : start + _AT_ONCE]))
            written = collect(decode(autoencoder.decoder, prompts, steering, options, end), len(prompts))
            texts += [" ".join(self.tokenizer.decode(tokens).split()) for tokens in written]
        return texts

    def _options(self, temperature: float | None, seed: int | None) -> Decoding:
        temperature = float(not self.autoencoder.has_code) if temperature is None else temperature
        seed = secrets.randbits(63) if seed is None else seed
        return Decoding(self.longest, min_new_tokens=1, temperature=temperature, top_k=0, seed=seed, code_only=True)

    def _require_code(self) -> None:
        if not self.autoencoder.has_code:
            raise UsageError("This is a plain language model, which has no codes. It can only sample.")

    def _tokens(self, sentence: object) -> list[int]:
        if not (isinstance(sentence, str) and sentence.strip()):
            raise UsageError(f"{sentence!r} is no sentence. Give a few words.")
        # No token is anywhere near 100 characters, so a whole book is refused at once.
        tokens = self.tokenizer.encode(tidy(clean_text(sentence[: 100 * self.longest], "The sentence")))
        if len(tokens) > self.longest:
            raise UsageError(f"'{sentence[:40]}...' has more than the model's {self.longest} tokens. Shorten it.")
        return tokens
