from crannog.cli.main import main

main()
