"""Loads a full export where megastyle and DeepSpeed cannot be imported, saves it, and loads that copy.

Prints the copy's log-probabilities for a text and a reference.
"""

import json
import sys
import tempfile

sys.modules["megastyle"] = sys.modules["deepspeed"] = None

from transformers import AutoModelForCausalLM, AutoTokenizer  # noqa: E402

folder, text, reference = sys.argv[1:]
tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
with tempfile.TemporaryDirectory() as copy:
    AutoModelForCausalLM.from_pretrained(folder, trust_remote_code=True).save_pretrained(copy)
    model = AutoModelForCausalLM.from_pretrained(copy, trust_remote_code=True)
reference_ids = tokenizer(reference, return_tensors="pt").input_ids
logits = model(**tokenizer(text, return_tensors="pt"), reference_ids=reference_ids).logits
print(json.dumps(logits[0].log_softmax(-1).tolist()))
