# Starts the program.
python stored_program.py "$@"
