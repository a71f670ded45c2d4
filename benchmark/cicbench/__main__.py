from cicbench.cli.main import main

main(prog_name="cicbench")
