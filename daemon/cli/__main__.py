from allotd.daemon.cli.main import main

main()
