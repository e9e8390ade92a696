"""Our GPT-2 against transformers'."""

import pytest
import torch
from torch.testing import assert_close
from transformers import AutoModelForCausalLM, AutoTokenizer, GPT2Config, GPT2LMHeadModel

import megastyle
from megastyle.data.tokenizer import Tokenizer
from megastyle.kernels.packing import Packing
from tests.helpers import randomize

TEXT = "The ferry left at 6:40, and nobody waved.\n\n“Is it far?” she asked."


def save_gpt2(folder, tokenizer_folder, **config):
    torch.manual_seed(0)
    sizes = {"vocab_size": 421, "n_embd": 24, "n_layer": 3, "n_head": 4, "n_positions": 64}
    theirs = GPT2LMHeadModel(GPT2Config(**sizes | config, bos_token_id=0, eos_token_id=0)).eval()
    randomize(theirs)
    theirs.save_pretrained(folder, max_shard_size="40KB")
    Tokenizer(tokenizer_folder).save(folder)
    return theirs


@pytest.mark.parametrize(
    "config",
    [
        {},
        {"n_inner": 40, "activation_function": "relu", "layer_norm_epsilon": 1e-2},
        {"scale_attn_by_inverse_layer_idx": True, "activation_function": "gelu"},
        {"scale_attn_weights": False, "tie_word_embeddings": False},
    ],
)
@torch.no_grad()
def test_any_gpt2_gives_transformers_log_probabilities_when_packed(config, tmp_path, tokenizer_folder):
    theirs = save_gpt2(tmp_path, tokenizer_folder, **config)
    ours = megastyle.load(tmp_path, precision="fp32", device="cpu").decoder
    sequences = [torch.randint(421, (length,)) for length in (7, 1, 64, 7, 7)]
    logits = ours.output(ours.trunk(*Packing.pack(sequences, torch.device("cpu"))))
    wanted = torch.cat([theirs(sequence[None]).logits[0] for sequence in sequences])
    assert_close(logits.log_softmax(-1), wanted.log_softmax(-1), atol=1e-4, rtol=0)


@torch.no_grad()
def test_distilgpt2_from_the_hub():
    name = "distilbert/distilgpt2"
    theirs, inputs = (
        AutoModelForCausalLM.from_pretrained(name),
        AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt"),
    )
    wanted = theirs(**inputs).logits[0].log_softmax(-1)
    ours = megastyle.load(name, precision="fp32")
    assert_close(ours.log_probabilities(TEXT), wanted, atol=1e-3, rtol=0)

    greedy = theirs.generate(**inputs, do_sample=False, max_new_tokens=12)[0, inputs.input_ids.shape[1] :]
    assert ours.generate(TEXT, temperature=0, max_new_tokens=12) == ours.tokenizer.decode(greedy.tolist())

    rounded = megastyle.load(name, precision="bf16").log_probabilities(TEXT)
    assert (wanted.exp() * (wanted - rounded)).sum(-1).mean() < 0.003  # Uncentred logits give about 0.018.


def test_pickled_weights_are_refused(tmp_path, tokenizer_folder):
    save_gpt2(tmp_path, tokenizer_folder)
    for path in tmp_path.glob("*.safetensors"):
        path.rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(megastyle.UsageError, match="never opens pickled"):
        megastyle.load(tmp_path)


def test_a_mistyped_folder_is_not_looked_up_on_the_hub(tmp_path, monkeypatch):
    (tmp_path / "runs" / "mine").mkdir(parents=True)
    (tmp_path / "runs" / "mine" / "run.json").touch()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(megastyle.UsageError, match="Did you mean 'runs/mine'"):
        megastyle.load("runs/mien")


def test_another_architecture_is_refused(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    with pytest.raises(megastyle.UsageError, match="is a bert model"):
        megastyle.load(tmp_path)
