from allotd.daemon.entry.start import main

main()
