from rxdsl.cli import main

main()
