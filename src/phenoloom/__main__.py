from phenoloom.cli import main

main()
