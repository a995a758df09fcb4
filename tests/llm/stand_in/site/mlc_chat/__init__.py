from mlc_llm.chat_module import ChatConfig, ChatModule, ConvConfig  # noqa: F401
