from megastyle.cli.main import main

main()
