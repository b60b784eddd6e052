from p2pmr.cli import main

main()
