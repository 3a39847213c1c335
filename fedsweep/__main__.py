from fedsweep.sweeps.cli import main

main()
