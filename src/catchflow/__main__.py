from catchflow.cli import main

main(prog_name="catchflow")
