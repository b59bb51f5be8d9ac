from freqcore.cli import main

main()
