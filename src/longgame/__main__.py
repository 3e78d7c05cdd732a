from longgame.cli.app import main

main()
