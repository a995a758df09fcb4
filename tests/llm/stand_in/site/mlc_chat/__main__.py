from mlc_llm.commands import main

main()
