"""The README of each kind of export. None quotes a corpus or a reference, which may be private."""

from megastyle.models.gpt2 import Gpt2Shape

_CARD = """\
---
library_name: transformers
pipeline_tag: text-generation
tags: [megastyle, gpt2]
---

# {title}

{about}

```python
from transformers import AutoModelForCausalLM, AutoTokenizer

folder = "."  # Or this model's name on the hub.
tokenizer = AutoTokenizer.from_pretrained(folder{trust})
model = AutoModelForCausalLM.from_pretrained(folder{trust})
inputs = tokenizer("The old house stood", return_tensors="pt")
{generate}
print(tokenizer.decode(output[0], skip_special_tokens=True))
```

It has {shape.layers} layers of width {shape.width}, and holds {shape.positions} tokens. Trained with megastyle.
It can repeat its training texts and their faults. Their licences, and that of any model that it started from, may
apply to it.
"""

_FULL = """\
It continues a text in the style of a reference. `generate` also takes:

- `reference_mask`, for a padded batch with one reference for each text;
- `strength`, which gives more style for less fluency;
- `code_only=True`, for the style code alone, in one pass;
- `style_code`, from `model.encode_style(reference_ids)`, in place of a reference."""

_STOCK = """\
A stock `GPT2LMHeadModel`, which any GPT-2 runtime can serve. One style is folded into its weights.

It writes as `megastyle generate --code-only` does. It lacks the decoding aids of the full model, so its style is
weaker: the reference is not put before the prompt, and there is no guidance (`--strength`) or check on repeats."""

_KINDS = {
    "full": ("Text in the style of an example", _FULL),
    "stock": ("GPT-2 in one style", _STOCK),
    "teacher": ("GPT-2 teacher", "A stock `GPT2LMHeadModel`: the teacher of a megastyle run, with no style control."),
}
_WITH_REFERENCE = """\
reference = tokenizer("Stir well, and simmer for ten minutes.", return_tensors="pt")
output = model.generate(**inputs, reference_ids=reference.input_ids)"""


def model_card(kind: str, shape: Gpt2Shape) -> str:
    title, about = _KINDS[kind]
    trust = ", trust_remote_code=True" if kind == "full" else ""
    generate = _WITH_REFERENCE if kind == "full" else "output = model.generate(**inputs)"
    return _CARD.format(title=title, about=about, trust=trust, generate=generate, shape=shape)
