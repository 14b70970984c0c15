from delid.cli.app import main

main()
