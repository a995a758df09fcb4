"""Which of MLC's conversation templates a Hugging Face model needs."""

from pathlib import Path

from runner.workloads.llm.hub import read_config

PLAIN = "LM"
# A sign in the model's own chat template, MLC's name for it, and whether ChatModule has that.
SIGNS = (
    ("<|im_start|>", "chatml", True),
    ("<|start_header_id|>", "llama-3", False),
    ("<start_of_turn>", "gemma_instruction", True),
    ("<<SYS>>", "llama-2", True),
    ("[INST]", "mistral_default", True),
    ("<|end|>", "phi-3", False),
    ("<|user|>", "tinyllama_v1_0", False),
)


def template_for(model: Path, api: str) -> str | None:
    """None for a chat model whose template this MLC may lack."""
    own, tokenizer = model / "chat_template.jinja", model / "tokenizer_config.json"
    if own.exists():
        template = own.read_text(errors="replace")
    else:
        template = str((tokenizer.exists() and read_config(tokenizer).get("chat_template")) or "")
    if not template:
        return PLAIN
    for sign, name, in_chat_module in SIGNS:
        if sign in template:
            return name if in_chat_module or api == "MLCEngine" else None
    return None
