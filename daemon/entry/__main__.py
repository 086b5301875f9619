from allotd.daemon.entry.main import main

main()
